"""Tables of boxes: those that were found, and the true ones that score them.

A box is float `xyxy` in pixels of the upright image, zero-based, right and bottom edges exclusive.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class _BoxTable:
    image: Tensor  # [boxes] int64
    label: Tensor  # [boxes] int64
    xyxy: Tensor  # [boxes, 4] float32

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, **{column.name: getattr(self, column.name)[rows] for column in fields(self)})

    def renumbered(self, images: np.ndarray | None = None, labels: np.ndarray | None = None) -> Self:
        """Look up each row's image and label in old-to-new maps. Rows mapped to -1 are dropped."""
        image = self.image if images is None else torch.from_numpy(images)[self.image]
        label = self.label if labels is None else torch.from_numpy(labels)[self.label]
        return replace(self, image=image, label=label)[(image >= 0) & (label >= 0)]


@dataclass(frozen=True)
class Boxes(_BoxTable):
    """Boxes from a localizer or a detector."""

    score: Tensor  # [boxes] float32 in 0..1

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, np.ndarray]]) -> "Boxes":
        """Join one record per image, in image order, each with `label`, `xyxy` and `score`."""
        labels, boxes, scores = [np.empty(0, np.int64)], [np.empty((0, 4), np.float32)], [np.empty(0, np.float32)]
        for record in records:
            labels.append(record["label"])
            boxes.append(record["xyxy"])
            scores.append(record["score"])
        image = np.repeat(np.arange(len(labels) - 1), [len(label) for label in labels[1:]])
        return cls(torch.from_numpy(image), *(torch.from_numpy(np.concatenate(c)) for c in (labels, boxes, scores)))

    def by_image(self, count: int) -> Iterator["Boxes"]:
        """The boxes of each of `count` images in turn, the highest score first."""
        ordered = self[torch.from_numpy(np.lexsort((-self.score.numpy(), self.image.numpy())))]
        starts = np.searchsorted(ordered.image.numpy(), np.arange(count + 1)).tolist()
        return (ordered[start:end] for start, end in pairwise(starts))

    def is_best(self) -> Tensor:
        """[boxes] bool: whether each is the top box of its image and class. The first wins a tie."""
        order = np.lexsort((-self.score.numpy(), self.label.numpy(), self.image.numpy()))
        pair = torch.stack([self.image, self.label], dim=1)[order]
        best = torch.ones(len(self), dtype=torch.bool)
        best[order[1:]] = (pair[1:] != pair[:-1]).any(dim=1)
        return best


@dataclass(frozen=True)
class TrueBoxes(_BoxTable):
    """Boxes that people drew. No localizer or detector is ever handed these."""

    difficult: Tensor  # [boxes] bool: neither a hit nor a miss for AP (VOC's difficult, COCO's crowd)
