"""How well the drawn boxes count the objects of each class in each image, wherever they lie."""

from typing import Any

import numpy as np
import torch

from lcl_torch.evaluation.scores import MATCHERS, metric
from lcl_torch.structures.boxes import Boxes, GroundTruth
from lcl_torch.structures.tags import Tags

WHERE = "in the images with an object or a drawn box of the class"


def count_metrics(boxes: Boxes, truth: GroundTruth, tags: Tags, protocol: str, iou: float) -> dict[str, Any]:
    """As for AP, neither a difficult object nor a box on it counts. A tag without ground truth has no known count."""
    classes = len(tags.classes)
    on_difficult = torch.cat([truth.difficult, torch.tensor([False])])[MATCHERS[protocol](boxes, truth, iou)]
    drawn, objects, annotated = (
        (own.image * classes + own.label).numpy() for own in (boxes[~on_difficult], truth[~truth.difficult], truth)
    )
    drawn = drawn[~np.isin(drawn, np.setdiff1d(tags.pairs[:, 0] * classes + tags.pairs[:, 1], annotated))]
    pairs, pair = np.unique(np.concatenate([drawn, objects]), return_inverse=True)
    excess = np.bincount(pair, np.repeat([1, -1], [len(drawn), len(objects)]), len(pairs))

    def class_means(values: np.ndarray) -> torch.Tensor:
        sums, images = (torch.from_numpy(np.bincount(pairs % classes, own, classes)) for own in (values, None))
        return sums.double() / images

    errors = torch.stack([class_means(np.abs(excess)), class_means(excess)], dim=1)
    scored = ~errors[:, 0].isnan()

    def named(row: torch.Tensor) -> dict[str, float | None]:
        values = [round(value, 4) if scored.any() else None for value in row.tolist()]
        return dict(zip(("mae", "bias"), values, strict=True))

    return {
        "exact_count": metric(class_means(excess == 0), tags.classes, f"share of counts that are right, {WHERE}"),
        "count_error": {
            **named(errors[scored].mean(dim=0)),
            "protocol": f"drawn boxes less objects, {WHERE}: the mean absolute error, and the mean error",
            "per_class": {tags.classes[label]: named(errors[label]) for label in np.flatnonzero(scored)},
        },
    }
