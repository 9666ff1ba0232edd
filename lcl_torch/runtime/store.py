"""Named arrays under a key, in append-only, memory-mapped shards that processes can share.

Each writer owns one pair of files, so none needs a lock. `NAME.data` holds the records. `NAME.index`
holds a fixed-size row for each, written after it: a writer that dies leaves nothing half visible.
A record is a 4-byte length, a JSON header of that length, and the arrays' bytes.
"""

import json
import mmap
import os
import re
import uuid
import weakref
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from lcl_torch.runtime.files import writing

Arrays = dict[str, np.ndarray]

ROW = np.dtype([("key", "S32"), ("start", "<i8"), ("size", "<i8"), ("crc", "<u4")])
ALIGNMENT = 16
MOST_MAPS = 64  # in the whole process: each holds a file open, and macOS allows 256
SHARD_NAME = re.compile(r"[0-9a-f]{32}\.(data|index)")


_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class _Shard:
    """A data file. It is mapped if the process has a map to spare, and otherwise opened for each read."""

    def __init__(self, path: Path) -> None:
        self.path, self._map = path, memoryview(b"")

    def map(self) -> None:
        # The cache may be cleared at any moment, and an empty file cannot be mapped.
        with suppress(FileNotFoundError, ValueError):
            if len(_maps) < MOST_MAPS:
                with self.path.open("rb") as file:
                    _maps.add(mapped := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                self._map = memoryview(mapped)

    def read(self, start: int, size: int) -> memoryview:
        """Empty if the file does not hold these bytes."""
        if start + size <= len(self._map):
            return self._map[start : start + size]
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            if 0 <= start < start + size <= file.seek(0, os.SEEK_END):
                file.seek(start)
                return memoryview(file.read(size))
        return memoryview(b"")


class ArrayStore:
    """Keys are strings of up to 32 ASCII characters. New records show after `refresh`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._own = folder / uuid.uuid4().hex
        self.refresh()

    def refresh(self) -> None:
        """Take in what every writer has finished so far."""
        shards, tables = [], []
        for index in sorted(self.folder.glob("*.index")):
            with suppress(FileNotFoundError):
                raw, data = index.read_bytes(), index.with_suffix(".data")
                shards.append(_Shard(data))
                tables.append(np.frombuffer(raw, ROW, len(raw) // ROW.itemsize))
        rows = np.concatenate([np.empty(0, ROW), *tables])
        order = np.argsort(rows["key"], kind="stable")
        self._shards, self._rows, self._keys = shards, rows[order], rows["key"][order]
        self._shard_of = np.repeat(np.arange(len(tables)), [len(table) for table in tables])[order]
        self._checked = np.zeros(len(rows), bool)
        for at in np.argsort([-len(table) for table in tables]):  # the fullest are read most
            shards[at].map()

    def append(self, keys: Sequence[str], records: Sequence[Arrays]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        rows = np.empty(len(keys), ROW)
        with writing(self.folder), self._own.with_suffix(".data").open("ab") as file:
            for row, (key, arrays) in enumerate(zip(keys, records, strict=True)):
                blob = _pack(arrays)
                rows[row] = (key, file.tell(), len(blob), zlib.crc32(blob))
                file.write(blob)
        with writing(self.folder), self._own.with_suffix(".index").open("ab") as file:
            file.write(rows.tobytes())

    def __contains__(self, key: str) -> bool:
        return self._find(key) is not None

    def get(self, key: str, names: Collection[str] | None = None) -> Arrays | None:
        """Read-only views of a record's arrays, or None if it is absent or damaged."""
        blob = self._find(key)
        return None if blob is None else _unpack(blob, names)

    def _find(self, key: str) -> memoryview | None:
        wanted = key.encode()
        # A key has several rows if two runs wrote it at once, or if it was computed again after damage.
        for row in range(self._keys.searchsorted(wanted), self._keys.searchsorted(wanted, "right")):
            _, start, size, crc = self._rows[row].item()
            blob = self._shards[self._shard_of[row]].read(start, size)
            if len(blob) == size > 0 and (self._checked[row] or zlib.crc32(blob) == crc):
                self._checked[row] = True
                return blob
        return None


def _pack(arrays: Arrays) -> bytes:
    layout, body = {}, bytearray()
    for name, array in arrays.items():
        layout[name] = (array.dtype.str, array.shape, len(body))
        body += array.tobytes() + bytes(-array.nbytes % ALIGNMENT)
    header = json.dumps(layout).encode()
    header += b" " * (-(len(header) + 4) % ALIGNMENT)
    return len(header).to_bytes(4, "little") + header + body


def _unpack(blob: memoryview, names: Collection[str] | None) -> Arrays:
    body = 4 + int.from_bytes(blob[:4], "little")
    return {
        name: np.ndarray(shape, dtype, blob, body + start)
        for name, (dtype, shape, start) in json.loads(bytes(blob[4:body])).items()
        if names is None or name in names
    }
