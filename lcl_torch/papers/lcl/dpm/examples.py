"""Windows that the model learns from, with their parts placed."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from lcl_torch.papers.lcl.dpm.distance_transform import move_features
from lcl_torch.papers.lcl.dpm.hog import CHANNELS
from lcl_torch.papers.lcl.dpm.model import PART, PartModel
from lcl_torch.runtime.store import Arrays

SUPPORT_SCORE = -1.05  # just outside the margin
SUPPORT_SHARE = 0.75  # of the negatives kept, at most


@dataclass(frozen=True)
class Examples:
    """On the host. In the records of a pass over images, the arrays have these names."""

    row: np.ndarray  # [N] int64: class × K + component
    window: np.ndarray  # [N] int64: the same number if the same window is found again
    score: np.ndarray  # [N] float32
    cells: np.ndarray  # [N, R + 36P, 32] uint8
    moves: np.ndarray  # [N, P, 2] int8

    @classmethod
    def none(cls, model: PartModel) -> "Examples":
        cells = np.empty((0, model.roots.shape[2] + model.part_count * PART * PART, CHANNELS), np.uint8)
        numbers = np.empty(0, np.int64)
        return cls(numbers, numbers, np.empty(0, np.float32), cells, np.empty((0, model.part_count, 2), np.int8))

    def record(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def extended(self, records: Iterable[Arrays]) -> "Examples":
        tables = [self.record(), *records]
        return Examples(**{name: np.concatenate([table[name] for table in tables]) for name in tables[0]})

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(**{name: column[rows] for name, column in self.record().items()})

    def hardest(self, most: int, carried: int = 0) -> "Examples":
        """The `most` highest scores of each row. Of a window found twice, the later find counts.

        Among the first `carried`, which the model was fitted to, its support vectors come first. New false
        alarms all score higher, and a model fitted to those alone forgets what the others taught it.
        """
        supports = np.flatnonzero(self.score[:carried] > SUPPORT_SCORE)
        supports = supports[ranks(self.row[supports], self.score[supports]) < SUPPORT_SHARE * most]
        priority = np.where(np.isin(self.window, self.window[supports]), np.inf, self.score)
        latest = len(self) - 1 - np.unique(self.window[::-1], return_index=True)[1]
        return self[latest[ranks(self.row[latest], priority[latest]) < most]]


def ranks(group: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Each item's place in its own group, from 0 for the highest score."""
    order = np.lexsort((-score, group))
    place = np.empty(len(group), np.int64)
    place[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return place


def features(cells: Tensor, moves: Tensor) -> Tensor:
    """[N, D] float32, whose product with `PartModel.flat` is the window's score without the bias."""
    return torch.cat([cells.flatten(1) / 255, -move_features(moves.float()).flatten(1)], dim=1)
