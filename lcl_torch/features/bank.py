"""The features of a set of images: read from the cache where they are, computed where they are not."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from lcl_torch.data.images import Images
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.tokens import TokenBatch, array_names
from lcl_torch.runtime.cache import check_room, in_units, store_folder
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.prefetch import decode_ahead, in_chunks
from lcl_torch.runtime.progress import say
from lcl_torch.runtime.ranks import require_shared
from lcl_torch.runtime.records import Records, chunked
from lcl_torch.runtime.seeds import key_of
from lcl_torch.runtime.store import Arrays, ArrayStore

CACHE_FORMAT = 1  # raise it when an extractor's arrays change for the same key
LARGEST_CHUNK = 64
WAYS_OUT = (
    "pass cache=DIR on a larger disk, data.max_per_class=N to train on a sample, "
    "or cache=none to compute them whenever they are needed"
)


class Extractor(Protocol):
    """Computes named arrays from one image, knowing nothing of the data set."""

    title: str

    @property
    def cache_key(self) -> object:
        """JSON-like: everything but the image that the arrays depend on."""

    @property
    def chunk_size(self) -> int: ...

    def order(self, images: Images) -> np.ndarray:
        """All the images, in the order in which they are best chunked."""

    def stored_bytes(self, sizes: np.ndarray) -> int:
        """An estimate for images of these [N, 2] sizes."""

    def load(self, images: Images, image: int) -> Any:
        """The host's part of the work. It runs ahead, in threads."""

    def compute(self, inputs: Sequence[Any]) -> list[Arrays]: ...


class FeatureBank:
    def __init__(self, images: Images, backbone: Backbone, engine: Engine, cache: Path | None) -> None:
        self.images, self.backbone, self.engine, self.cache = images, backbone, engine, cache
        self.computed: dict[str, int] = {}  # by extractor: how many images `prepare` found missing
        self._stores: dict[Path, ArrayStore] = {}

    def select(self, images: np.ndarray) -> "FeatureBank":
        """The bank of some of the images, numbered anew."""
        part = copy(self)
        part.images = self.images.select(images)
        return part

    def resized(self, size: int) -> "FeatureBank":
        """The bank of the same images, with another long side for the backbone."""
        other = copy(self)
        other.backbone = self.backbone.resized(size)
        return other

    @property
    def most_patches(self) -> int:
        """Of a padded grid of tokens."""
        return (self.backbone.settings.size // self.backbone.stride + 1) ** 2

    def chunk_size(self, floats_per_patch: int = 0) -> int:
        """Images whose tokens fit on the device at once, with this many further values for each patch."""
        floats = 3 * self.backbone.widths["last"] + floats_per_patch  # the tokens, and two temporary copies
        return self.engine.hardware.chunk_size(4 * floats * self.most_patches, most=LARGEST_CHUNK)

    def _cached(self, extractor: Extractor) -> Records | None:
        if self.cache is None:
            return None
        folder = store_folder(self.cache, extractor.title, key_of(CACHE_FORMAT, extractor.cache_key))
        if folder not in self._stores:
            self._stores[folder] = ArrayStore(folder)
        return Records(self._stores[folder], self.images.digests.__getitem__)

    def prepare(self, extractors: Iterable[Extractor]) -> None:
        """Put every image's arrays in the cache. All ranks must call this together."""
        for extractor in {key_of(extractor.cache_key): extractor for extractor in extractors}.values():
            self._prepare(extractor)

    def _prepare(self, extractor: Extractor) -> None:
        records, engine = self._cached(extractor), self.engine
        if records is None:
            return
        missing = records.missing(extractor.order(self.images), engine)
        self.computed[extractor.title] = self.computed.get(extractor.title, 0) + len(missing)
        if not len(missing):
            return
        needed, cache = extractor.stored_bytes(self.images.sizes[missing]), records.store.folder.parent
        engine.decide(lambda: check_room(cache, needed, extractor.title, WAYS_OUT))
        require_shared(cache, "cache", engine)
        say(f"Caching {extractor.title} of {len(missing)} images: {in_units(needed)} in {cache}", engine.progress)
        records.fill(missing, partial(self._compute, extractor), extractor.chunk_size, engine, extractor.title)

    def _load(self, extractor: Extractor, chunks: Sequence[np.ndarray]) -> Iterator[list[Any]]:
        load, threads = partial(extractor.load, self.images), self.engine.hardware.loaders
        return in_chunks(
            partial(decode_ahead, load, threads=threads, ahead=2 * max(extractor.chunk_size, threads)), chunks
        )

    def _compute(self, extractor: Extractor, chunks: Sequence[np.ndarray]) -> Iterator[list[Arrays]]:
        return map(extractor.compute, self._load(extractor, chunks))

    def _look_up(
        self, extractor: Extractor, images: np.ndarray, names: Collection[str] | None
    ) -> tuple[dict[int, Arrays], list[np.ndarray]]:
        """What the cache has, and the other images in chunks. They keep their order, which may group their shapes."""
        records, distinct = self._cached(extractor), dict.fromkeys(map(int, images))
        found = {image: arrays for image in distinct if records and (arrays := records.get(image, names))}
        missing = [image for image in distinct if image not in found]
        return found, chunked(np.array(missing), extractor.chunk_size) if missing else []

    def read(self, extractor: Extractor, images: np.ndarray, names: Collection[str] | None = None) -> list[Arrays]:
        """Each image's arrays, at least those named. What the cache lacks is computed and not kept."""
        found, chunks = self._look_up(extractor, images, names)
        for chunk, records in zip(chunks, self._compute(extractor, chunks) if chunks else (), strict=True):
            found.update(zip(chunk.tolist(), records, strict=True))
        return [found[int(image)] for image in images]

    def tokens(self, images: np.ndarray, layers: Sequence[str] = ("last",)) -> TokenBatch:
        """The backbone's tokens of these images, on the device. Those that it computes never leave it."""
        backbone, hardware = self.backbone, self.engine.hardware
        found, chunks = self._look_up(backbone, images, array_names(layers))
        if not chunks:
            return TokenBatch.collate([found[int(image)] for image in images], layers, hardware)
        parts = [TokenBatch.collate(list(found.values()), layers, hardware)] if found else []
        held = list(found)
        for chunk, inputs in zip(chunks, self._load(backbone, chunks), strict=True):
            for members, tensors in backbone.passes(inputs):
                parts.append(TokenBatch.of_one_shape(tensors, layers, hardware))
                held += chunk[members].tolist()
        row_of = {image: row for row, image in enumerate(held)}
        return TokenBatch.joined(parts, hardware.put(torch.tensor([row_of[int(image)] for image in images])))
