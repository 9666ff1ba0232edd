"""Precision-recall curves and their average precision. Protocols differ only in matching and in sampling."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lcl_torch.structures.boxes import Boxes, GroundTruth

# The recalls at which a protocol samples the curve. The others take its whole area.
RECALLS = {"voc07": np.arange(11) / 10, "coco": np.linspace(0, 1, 101)}


class Curve(NamedTuple):
    """One class's detections, from the highest score down."""

    score: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @classmethod
    def of(cls, score: np.ndarray, hit: np.ndarray, objects: int) -> "Curve":
        hits = hit.cumsum()
        return cls(score, hits / np.arange(1, len(hits) + 1), hits / objects)

    def without_ties(self) -> "Curve":
        """Tied scores become one point, so that their order has no effect."""
        last = np.flatnonzero(np.diff(self.score, append=-np.inf))
        return Curve(*(column[last] for column in self))

    def envelope(self) -> np.ndarray:
        """The interpolated precision: the best at each recall or a higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]


def precision_recall(boxes: Boxes, truth: GroundTruth, classes: int, matches: Tensor) -> list[Curve | None]:
    """Each class's curve; None where it has nothing to find. Tied scores keep their order.

    `matches` is each box's row in `truth`, or -1.
    """
    order = np.lexsort((-boxes.score.numpy(), boxes.label.numpy()))
    match = matches.numpy()[order]
    counted = ~np.append(truth.difficult.numpy(), False)[match]
    hit = np.zeros(len(match), bool)
    hit[np.unique(match, return_index=True)[1]] = True  # a second hit on an object is false
    hit, label, score = (
        (hit & (match >= 0))[counted],
        boxes.label.numpy()[order][counted],
        boxes.score.numpy()[order][counted],
    )
    objects = np.bincount(truth.label[~truth.difficult].numpy(), minlength=classes)
    ends = np.searchsorted(label, np.arange(1, classes))
    return [
        Curve.of(scores, hits, count) if count else None
        for scores, hits, count in zip(np.split(score, ends), np.split(hit, ends), objects, strict=True)
    ]


def average_precision(curves: Iterable[Curve | None], recalls: np.ndarray | None = None) -> Tensor:
    """[classes] in 0..1; NaN for a class with nothing to find."""

    def area(curve: Curve) -> float:
        if recalls is None:
            return float((curve.envelope() * np.diff(curve.recall, prepend=0)).sum())
        return float(np.append(curve.envelope(), 0)[np.searchsorted(curve.recall, recalls)].mean())

    return torch.tensor([torch.nan if curve is None else area(curve) for curve in curves], dtype=torch.float64)
