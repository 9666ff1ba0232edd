"""One record per item, computed once: the sharded, resumable pass that every stage is built from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.progress import progress_bar
from lcl_torch.runtime.store import Arrays, ArrayStore

# Takes chunks of item indices and yields each chunk's records. It sees all chunks, so it can load ahead.
Compute = Callable[[Sequence[np.ndarray]], Iterable[Sequence[Arrays]]]


def chunked(items: np.ndarray, size: int) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]


@dataclass(frozen=True)
class Records:
    """The records of numbered items, in a folder that all ranks see."""

    store: ArrayStore
    key: Callable[[int], str] = str

    def get(self, item: int, names: Collection[str] | None = None) -> Arrays | None:
        return self.store.get(self.key(int(item)), names)

    def __getitem__(self, item: int) -> Arrays:
        record = self.get(item)
        if record is None:
            raise LookupError(f"record {item} is missing from {self.store.folder}")
        return record

    def each(self, items: Iterable[int]) -> Iterator[Arrays]:
        return (self[item] for item in items)

    def missing(self, items: np.ndarray, engine: Engine) -> np.ndarray:
        """Those of `items` that have no sound record, in their order. Each rank checks a share."""
        absent = [at for at in engine.share(range(len(items))) if self.key(int(items[at])) not in self.store]
        return items[np.array(sorted(chain.from_iterable(engine.gather(absent))), dtype=np.int64)]

    def fill(self, items: np.ndarray, compute: Compute, chunk_size: int, engine: Engine, title: str) -> None:
        """Compute and store `items`. Chunks are dealt out whole, so they do not depend on the ranks."""
        # Ranks on unlike hardware choose unlike sizes, and would then not agree on whose an item is.
        chunks = engine.share(chunked(items, min(engine.gather(chunk_size))))

        def work() -> None:
            with progress_bar(title, len(items), engine.progress) as bar:
                for chunk, records in zip(chunks, compute(chunks), strict=True):
                    self.store.append([self.key(int(item)) for item in chunk], records)
                    bar.update(min(len(chunk) * engine.world_size, len(items) - bar.n))

        engine.together(work)
        self.store.refresh()
