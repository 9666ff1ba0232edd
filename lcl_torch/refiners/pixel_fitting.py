"""Fit found objects to their pixels, part those that only a halo had joined, and rate each.

Pixels propose where an object might be cut in pieces. Attention, which stays within an instance, decides.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from lcl_torch.features.bank import FeatureBank
from lcl_torch.localizers.base import Localization
from lcl_torch.ops.outlines import Window, coherence, outline, split_at_necks
from lcl_torch.runtime.prefetch import in_chunks, prefetch
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.instances import Instances, StoredInstances
from lcl_torch.structures.tags import Tags

LEAST_SCORE = 0.15  # weaker objects stay as they are, unless they are their class's best
CUTS = ((0.5, 0.5), (0.7, 0.5), (0.8, 1.0))  # how sure a piece's core is, and the widest neck cut, in patches
LEAST_SHARE, LEAST_AREA = 0.1, 0.8  # of a piece: against the largest, and in patches
LENIENCY = 0.015  # smaller regions are less coherent anyway, so pieces may fall this far short of the whole
USUAL_COHERENCE = 0.75  # stands in where it is not measured
CHUNK = 16


class _Object(NamedTuple):
    xyxy: np.ndarray
    label: int
    score: float
    mask: np.ndarray
    coherence: float


@dataclass(frozen=True)
class PixelFitting:
    """Fits the masks of the classes that the localizer cut loosely, and gives all its masked objects a quality."""

    def refine(self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage) -> Sequence[Instances]:
        backbone, loose = features.backbone, found.loose
        if loose is None:
            return found.instances

        def fit(image: int) -> Arrays:
            objects = found.instances[image]
            if objects.masks is None:
                return objects.record()
            if not loose[objects.labels].any():
                return _with_quality(objects, USUAL_COHERENCE).record()
            tokens = features.read(backbone, np.array([image]), ["reach", "reach_scale"])[0]
            pixels = np.asarray(features.images.open(image, backbone.settings.size))
            pull = attention_pull(tokens["reach"] * tokens["reach_scale"])
            return fit_objects(objects, loose, pixels, pull, features.images.sizes[image]).record()

        compute = partial(in_chunks, partial(prefetch, fit, threads=stage.hardware.loaders, ahead=2 * CHUNK))
        return StoredInstances(stage.stream("pixel fitting", np.arange(len(tags)), compute, CHUNK), len(tags))


def attention_pull(reach: np.ndarray) -> np.ndarray:
    """The layer `reach` to each head's mean offset [rows, columns, heads, 2]. Without attention there is no head."""
    heads = reach.shape[-1] // 4
    # The earliest blocks look at their neighbours, whichever object those belong to.
    sides = np.expm1(reach[..., heads // 3 * 4 : heads * 4]).reshape(*reach.shape[:2], heads - heads // 3, 4)
    return sides[..., 2:] - sides[..., :2]


def fit_objects(
    found: Instances, classes: np.ndarray, pixels: np.ndarray, pull: np.ndarray, size: np.ndarray
) -> Instances:
    """Only the `classes` (bool) are fitted. `pixels` and `pull` span the image, whose width and height are `size`."""
    assert found.masks is not None
    objects: list[_Object] = []
    worth = classes[found.labels] & found.confident(LEAST_SCORE)
    for row, mask in enumerate(found.masks):
        whole = _Object(found.boxes[row], found.labels[row], found.scores[row], mask, USUAL_COHERENCE)
        objects += (worth[row] and list(_pieces(whole, outline(pixels, mask), pull, size))) or [whole]
    boxes, labels, scores, masks, coherent = map(np.array, zip(*objects, strict=True))
    return _with_quality(Instances(boxes, labels, scores, masks), coherent)


def _pieces(whole: _Object, window: Window, pull: np.ndarray, size: np.ndarray) -> Iterator[_Object]:
    inside, pull = window.inside > 0.5, pull[window.rows, window.columns]

    def judged(way: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        cover = np.stack([window.by_patch(inside & (way == piece)) for piece in range(way.max() + 1)])
        coherent = coherence(pull, cover) if pull.size else np.array([USUAL_COHERENCE])
        area = cover.sum(axis=(1, 2))
        return coherent @ area / max(area.sum(), 1e-9) + LENIENCY * (len(cover) > 1), way, cover, coherent

    cuts = (split_at_necks(window, *cut, LEAST_SHARE, LEAST_AREA) for cut in CUTS if pull.size)
    ways = [np.zeros(inside.shape, np.int32), *filter(np.any, cuts)]
    _, way, cover, coherent = max(map(judged, ways), key=lambda verdict: verdict[0])
    for piece, own in enumerate(cover):
        if (box := window.box(inside & (way == piece))) is None:
            continue
        mask = whole.mask
        if len(cover) > 1:  # a patch goes to the piece that covers most of it, and is a rim for the others
            mask, part = np.zeros_like(mask), np.where((own == cover.max(axis=0)) & (own > 0), 1, own.clip(0, 0.49))
            mask[window.rows, window.columns] = whole.mask[window.rows, window.columns] * part
        score = whole.score * (own.sum() / cover.sum()) ** 0.25
        yield _Object(box * np.tile(size / mask.shape[::-1], 2), whole.label, score, mask, coherent[piece])


def _with_quality(objects: Instances, coherent: np.ndarray | float) -> Instances:
    """The quality is roughly the chance that a box holds one whole object, not a fragment or a crowd.

    Such an object scores high, is coherent, has a mask that ends sharply, and no more of its class close by.
    """
    assert objects.masks is not None
    inside, label = objects.masks > 127, objects.labels
    rim = objects.masks * ~inside
    blur = rim.sum(axis=(1, 2)) / 255 / (rim > 0).sum(axis=(1, 2)).clip(1)
    of_class = np.tensordot(label[:, None] == label, inside, 1)
    around = ndimage.binary_dilation(inside, ndimage.generate_binary_structure(2, 1)[None], 2) & ~inside
    crowding = ((around & of_class).sum(axis=(1, 2)) / np.sqrt(inside.sum(axis=(1, 2)).clip(1))).clip(0, 2)
    return replace(
        objects, quality=special.expit(2.5 * objects.scores + 4.5 * coherent - 3.5 * blur - 0.9 * crowding - 3.7)
    )
