"""What the survey found in each file of a large set, so that a run that starts again need not read them all again."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import PIL

from lcl_torch import __version__
from lcl_torch.data.images import Source
from lcl_torch.data.inspection import SCALING, Finding
from lcl_torch.runtime.cache import store_folder
from lcl_torch.runtime.store import Arrays, ArrayStore

FEWEST_FILES = 1000  # a smaller set is quickly read, and not worth two more files in the cache
FILES_AT_ONCE = 16  # for one thread: handing over a single file takes a good part of the time of reading it
SAVE_EVERY = 1024  # files
SETTLED_SECONDS = 3.0  # file times can be this coarse, so a younger file may yet change without showing it


class SurveyMemory:
    """A file counts as unchanged while its path, inode, size and times of change are the same."""

    def __init__(self, cache: Path | None, files: int) -> None:
        self.store = None
        if cache and files >= FEWEST_FILES:
            self.store = ArrayStore(store_folder(cache, "file digests", _key(__version__, PIL.__version__, SCALING)))

    def findings(self, inspect: Callable[[Source], Finding], sources: Sequence[Source]) -> Iterator[Finding]:
        def find(source: Source) -> tuple[Finding, str | None]:
            """With the key to keep it under, if it is new."""
            key = None if self.store is None else _stamp(source)
            if key and self.store is not None and (known := self.store.get(key)):
                return (known["digest"].item().decode(), tuple(known["size"].tolist())), None
            return inspect(source), key

        threads = min(8, os.cpu_count() or 1)
        size = min(max(1, len(sources) // (8 * threads)), FILES_AT_ONCE)
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(sources), SAVE_EVERY):
                block, new = sources[start : start + SAVE_EVERY], dict[str, Arrays]()
                runs = (block[first : first + size] for first in range(0, len(block), size))
                for finding, key in chain.from_iterable(pool.map(lambda run: list(map(find, run)), runs)):
                    if key and not isinstance(finding, str):
                        new[key] = {"digest": np.array(finding[0], "S32"), "size": np.array(finding[1])}
                    yield finding
                self._save(new)

    def _save(self, new: dict[str, Arrays]) -> None:
        if new and self.store is not None:
            with suppress(OSError):  # a cache that may only be read is still of use
                self.store.append(list(new), list(new.values()))


def _key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _stamp(source: Source) -> str | None:
    try:
        status = os.stat(str(source))  # noqa: PTH116
    except (OSError, ValueError):
        return None
    if time.time() - max(status.st_mtime, status.st_ctime) < SETTLED_SECONDS:
        return None
    return _key(source, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
