"""All that a command found, ready to be written."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lcl_torch.data.boxes import Boxes
from lcl_torch.data.dataset import Dataset
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.localizers.base import Category

Pair = tuple[int, ...]  # an image and a class


@dataclass(frozen=True)
class Findings:
    """What the stages gave."""

    all_boxes: Boxes  # with the long tail of low scores
    boxes: Boxes  # those that a person would want drawn
    thresholds: list[float]  # for each class: the score from which a box is drawn
    metrics: dict[str, Any] = field(default_factory=dict)
    scorer: Scorer | None = None
    foreign: bool = False  # whether the boxes are another tool's
    suspect: frozenset[Pair] = frozenset()  # the tags that were judged wrong
    wrong: dict[Pair, float] = field(default_factory=dict)  # for each tag that was audited: how likely it is wrong
    categories: list[Category] = field(default_factory=list)
    pictures: dict[str, np.ndarray] = field(default_factory=dict)  # by title: [height, width, 3] uint8


@dataclass(frozen=True, kw_only=True)
class Results(Findings):
    """The findings, with what they were made from."""

    command: str  # train, evaluate or predict
    config: dict[str, Any]
    root: Path  # what the images' names are relative to
    data: Dataset

    @property
    def classes(self) -> tuple[str, ...]:
        return self.data.tags.classes
