"""Metrics in the form that `metrics.json` holds them."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lcl_torch.data.boxes import Boxes, TrueBoxes
from lcl_torch.evaluation.average_precision import PROTOCOLS, average_precision
from lcl_torch.evaluation.corloc import PROTOCOL, corloc


def metric(per_class: Tensor, classes: Sequence[str], protocol: str) -> dict[str, Any]:
    """Percentages. Classes whose value is NaN are left out, of the mean too."""
    values = {
        name: 100 * value for name, value in zip(classes, per_class.tolist(), strict=True) if not math.isnan(value)
    }
    mean = round(sum(values.values()) / len(values), 4) if values else None
    return {"mean": mean, "protocol": protocol, "per_class": {name: round(value, 4) for name, value in values.items()}}


def corloc_metric(boxes: Boxes, truth: TrueBoxes, classes: Sequence[str]) -> dict[str, Any]:
    return metric(corloc(boxes, truth, len(classes)), classes, PROTOCOL)


def ap_metric(boxes: Boxes, truth: TrueBoxes, classes: Sequence[str], protocol: str) -> dict[str, Any]:
    return metric(average_precision(boxes, truth, len(classes), protocol == "voc07"), classes, PROTOCOLS[protocol])
