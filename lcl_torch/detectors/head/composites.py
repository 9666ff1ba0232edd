"""The backbone's tokens of composite images: copy-paste where the objects have masks, else mosaics."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from lcl_torch.detectors.head.copy_paste import Composer
from lcl_torch.detectors.head.examples import Examples
from lcl_torch.detectors.head.mosaics import Mosaics
from lcl_torch.features.bank import FeatureBank
from lcl_torch.runtime.cache import check_room
from lcl_torch.runtime.prefetch import in_chunks, prefetch
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays


def make_composites(features: FeatureBank, parts: Sequence[tuple[Examples, int]], window: int, stage: Stage) -> Records:
    """Each composite's tokens and scene: so many of each part's examples, in that order.

    They have the shape of the set's typical image, within reason, cut down to `window` patches a side.
    """
    backbone, images = features.backbone, features.images
    shape = np.array([np.median(images.sizes[:, 0] / images.sizes[:, 1]).clip(1 / 3, 3), 1])
    rows, columns = backbone.grids(shape).clip(max=window).tolist()
    composers: list[Composer | Mosaics] = []
    for examples, count in parts:
        given = images, examples, (rows, columns), backbone.stride
        composers += [Composer(*given) if examples.masked else Mosaics(*given, backbone.settings.size)] * count

    def compose(number: int) -> tuple[np.ndarray, Arrays]:
        return composers[number].compose(stage.rng("composite", int(number)))

    def compute(chunks: Sequence[np.ndarray]) -> Iterator[list[Arrays]]:
        needed = backbone.stored_bytes(shape[None]) * sum(map(len, chunks)) * stage.engine.world_size
        check_room(stage.path("composites"), needed, "composites", "choose another out, or fewer detector.composites")
        ahead = partial(prefetch, compose, threads=stage.hardware.loaders, ahead=2 * backbone.chunk_size)
        for made in in_chunks(ahead, chunks):
            pixels, scenes = zip(*made, strict=True)
            yield [tokens | scene for tokens, scene in zip(backbone.compute(pixels), scenes, strict=True)]

    return stage.stream("composites", np.arange(len(composers)), compute, backbone.chunk_size)
