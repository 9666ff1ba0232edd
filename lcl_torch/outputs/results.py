"""All that a command found, ready to be written."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lcl_torch.data.boxes import Boxes
from lcl_torch.data.dataset import Dataset
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.localizers.base import Category

Pair = tuple[int, ...]  # an image and a class


@dataclass(frozen=True)
class Findings:
    """What the stages gave."""

    all_boxes: Boxes  # with the long tail of low scores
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

    @cached_property
    def boxes(self) -> Boxes:
        """Those that a person would want drawn. In training, every tag gets one."""
        drawn = self.all_boxes.score >= torch.tensor(self.thresholds)[self.all_boxes.label]
        return self.all_boxes[drawn | self.all_boxes.is_best() if self.command == "train" else drawn]
