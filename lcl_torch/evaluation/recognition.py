"""How well whole images are recognised. This needs tags only, no ground truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lcl_torch.evaluation.average_precision import Curve, average_precision
from lcl_torch.evaluation.scores import metric
from lcl_torch.structures.tags import PRESENT, UNKNOWN, Tags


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
    by_class = zip(np.split(score, ends), np.split(hit, ends), tagged, strict=True)
    ap = average_precision(Curve.of(s, h, count).without_ties() if count else None for s, h, count in by_class)
    hits, finds = (torch.from_numpy(np.bincount(label[some], minlength=classes)) for some in (found & hit, found))
    finds = torch.where(torch.from_numpy(tagged > 0), finds.clamp_min(1), finds)  # finding nothing has precision 0
    # Where no image is known to lack a class, any scores at all would be perfectly precise.
    testable = torch.where(torch.from_numpy(tags.absent_counts > 0), 1, torch.nan)
    empty = tags.empty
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
