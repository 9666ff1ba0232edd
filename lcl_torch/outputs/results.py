"""All that a command found, ready to be written."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lcl_torch.data.dataset import Dataset
from lcl_torch.evaluation.held_out import HeldOut
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.localizers.base import Category
from lcl_torch.outputs.trial import Trial
from lcl_torch.structures.boxes import Boxes

Pair = tuple[int, ...]  # an image and a class


@dataclass(frozen=True)
class Findings:
    """What the stages gave."""

    all_boxes: Boxes  # with the long tail of low scores, where there is something to score it by
    boxes: Boxes  # those that a person would want drawn
    thresholds: list[float]  # for each class: the score from which a box is drawn
    metrics: dict[str, Any] = field(default_factory=dict)
    scorer: Scorer | None = None
    foreign: bool = False  # whether the boxes are another tool's
    suspect: frozenset[Pair] = frozenset()  # the tags that were judged wrong
    wrong: np.ndarray | None = None  # for each of the tags' `pairs`: how likely it is wrong, or NaN if not audited
    missing: dict[Pair, float] = field(default_factory=dict)  # the tags that seem missing, with the audit's score
    learned: np.ndarray | None = None  # the images that training learned from, if not all
    group: np.ndarray | None = None  # [images]: the tags' groups joined with the audit's near twins
    top_scores: np.ndarray | None = None  # [images]: of each one's top box, where `all_boxes` may lack that
    categories: list[Category] = field(default_factory=list)
    pictures: dict[str, np.ndarray] = field(default_factory=dict)  # by title: [height, width, 3] uint8
    proposals: Callable[[int], np.ndarray] | None = None  # an image's candidate boxes [R, 4], the likeliest first
    steerable: bool = False  # whether a choice among the categories would teach the localizer
    held_out: HeldOut | None = None
    trial: Trial | None = None
    earlier: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # the image hashes of `start_from`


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

    def pair_numbers(self, image: Any, label: Any) -> Any:
        """One number for each image and class, rising with the image."""
        return image * len(self.classes) + label

    @cached_property
    def tagged(self) -> np.ndarray:
        """The sorted `pair_numbers` of the tags."""
        return self.pair_numbers(*self.data.tags.pairs.T)

    def wrong_probability(self, image: int, label: int) -> float | None:
        if self.wrong is None:
            return None
        row = self.tagged.searchsorted(number := self.pair_numbers(image, label))
        audited = row < len(self.tagged) and self.tagged[row] == number and not np.isnan(self.wrong[row])
        return round(float(self.wrong[row]), 4) if audited else None
