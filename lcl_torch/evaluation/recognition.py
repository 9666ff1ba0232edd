"""How well whole images are recognised. This needs tags only, no true box."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lcl_torch.evaluation.average_precision import Curve, area_under
from lcl_torch.evaluation.scores import metric
from lcl_torch.structures.tags import ABSENT, PRESENT, UNKNOWN, Tags


def recognition_metric(
    image: np.ndarray,
    label: np.ndarray,
    score: np.ndarray,
    tags: Tags,
    thresholds: float | Sequence[float] | np.ndarray,
    protocol: str,
) -> dict[str, Any]:
    """Scores [n] of (image, class) pairs against the tags, in the form that `metrics.json` holds.

    A pair that is listed several times has its highest score, so boxes can be passed as they are. One
    that is not listed is never found, and one whose tag is unknown does not count. `thresholds` is one
    for all classes or one for each, and `protocol` says where the scores come from.
    """
    classes = len(tags.classes)
    order = np.lexsort((-score, label))
    order = order[np.sort(np.unique(image[order] * classes + label[order], return_index=True)[1])]
    state = tags.state_of(image[order], label[order])
    order, hit = order[state != UNKNOWN], state[state != UNKNOWN] == PRESENT
    image, label, score = image[order], label[order], score[order]
    found = score >= np.broadcast_to(thresholds, classes)[label]

    tagged, ends = np.bincount(tags.pairs[:, 1], minlength=classes), np.searchsorted(label, np.arange(1, classes))
    ap = torch.tensor(
        list(map(_average_precision, np.split(score, ends), np.split(hit, ends), tagged)), dtype=torch.float64
    )
    hits, finds = (torch.from_numpy(np.bincount(label[some], minlength=classes)) for some in (found & hit, found))
    # Where no image is known to lack a class, any scores at all would be perfectly precise.
    testable = torch.where(torch.from_numpy(tags.absent_counts > 0), 1, torch.nan)
    empty = _empty_images(tags)
    alarms = int(empty[np.unique(image[found])].sum())
    return {
        "protocol": protocol,
        "ap": metric(ap * testable, tags.classes, "AP of whole images against their tags, all points"),
        "precision": metric(hits.double() / finds * testable, tags.classes, "share of the finds that are tagged"),
        "recall": metric(hits.double() / torch.from_numpy(tagged), tags.classes, "share of the tags that are found"),
        "false_alarms": {
            "share": round(100 * alarms / int(empty.sum()), 4) if empty.any() else None,
            "images": alarms,
            "empty_images": int(empty.sum()),
            "protocol": "images that show no class, in which one is found",
        },
    }


def _average_precision(score: np.ndarray, hit: np.ndarray, tagged: int) -> float:
    """Of scores in falling order. Tied scores are one point of the curve, so their order has no effect."""
    if not tagged:
        return np.nan
    last = np.flatnonzero(np.diff(score, append=-np.inf))
    hits = hit.cumsum()[last]
    return area_under(Curve(score[last], hits / (last + 1), hits / tagged), eleven_points=False)


def _empty_images(tags: Tags) -> np.ndarray:
    """[images] bool: every class is known to be absent."""
    unstated = len(tags.classes) - (tags.stated != 0).sum(axis=1)
    return (tags.stated == ABSENT).sum(axis=1) + unstated * (tags.rest == ABSENT) == len(tags.classes)
