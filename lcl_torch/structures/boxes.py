"""Tables of boxes: those that were found in a set of images, and the ground truth that scores them.

A box is float `xyxy` in pixels of the upright image, zero-based, right and bottom edges exclusive.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice, pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lcl_torch.structures.instances import Drawn, Instances

RECORDS_AT_ONCE = 1024  # a record's few small arrays take ten times the memory of their boxes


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

    def without(self, images: Iterable[int]) -> Self:
        return self[torch.from_numpy(~np.isin(self.image.numpy(), list(images)))]

    def within(self, images: np.ndarray) -> Self:
        """The rows of these sorted images, which are numbered anew."""
        rows = self[torch.from_numpy(np.isin(self.image.numpy(), images))]
        return replace(rows, image=torch.from_numpy(images.searchsorted(rows.image.numpy())))


@dataclass(frozen=True)
class Boxes(_BoxTable):
    """Boxes from a localizer or a detector."""

    score: Tensor  # [boxes] float32 in 0..1

    @classmethod
    def from_instances(cls, images: Iterable[Instances]) -> "Boxes":
        """One table of every image's instances, in image order."""
        parts, numbered = [], enumerate((own.labels, own.boxes, own.scores) for own in images)
        while block := list(islice(numbered, RECORDS_AT_ONCE)):
            numbers, columns = zip(*block, strict=True)
            image = np.repeat(numbers, [len(labels) for labels, _, _ in columns])
            parts.append(cls(*map(torch.from_numpy, (image, *map(np.concatenate, zip(*columns, strict=True))))))
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: Sequence["Boxes"]) -> "Boxes":
        numbers = torch.empty(0, dtype=torch.int64)
        none = cls(numbers, numbers, torch.empty(0, 4), torch.empty(0))
        return cls(*(torch.cat([getattr(part, column.name) for part in (none, *parts)]) for column in fields(cls)))

    def overruled(self, drawn: Drawn) -> "Boxes":
        """With the drawn boxes in the place of their images' own."""
        if not drawn:
            return self
        return Boxes.joined(
            [self.without(drawn), Boxes.from_instances(drawn.values()).renumbered(np.array(list(drawn)))]
        )

    def by_image(self, count: int) -> Iterator["Boxes"]:
        """The boxes of each of `count` images in turn, the highest score first."""
        ordered = self[torch.from_numpy(np.lexsort((-self.score.numpy(), self.image.numpy())))]
        starts = np.searchsorted(ordered.image.numpy(), np.arange(count + 1)).tolist()
        return (ordered[start:end] for start, end in pairwise(starts))

    def top_scores(self, count: int) -> np.ndarray:
        """[count]: the highest score in each image, or 0 if it has no box."""
        return torch.zeros(count).scatter_reduce_(0, self.image, self.score.float(), "amax", include_self=False).numpy()

    def is_top(self) -> Tensor:
        """[boxes] bool: whether each is the top box of its image, in any class."""
        return replace(self, label=torch.zeros_like(self.label)).is_best()

    def is_best(self) -> Tensor:
        """[boxes] bool: whether each is the top box of its image and class. The first wins a tie."""
        order = np.lexsort((-self.score.numpy(), self.label.numpy(), self.image.numpy()))
        pair = torch.stack([self.image, self.label], dim=1)[order]
        best = torch.ones(len(self), dtype=torch.bool)
        best[order[1:]] = (pair[1:] != pair[:-1]).any(dim=1)
        return best


@dataclass(frozen=True)
class GroundTruth(_BoxTable):
    """Boxes that people drew. No localizer or detector is ever handed these."""

    difficult: Tensor  # [boxes] bool: neither a hit nor a miss for AP (VOC's difficult, COCO's crowd)
