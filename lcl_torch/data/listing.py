"""What is said about a set of images, before any is opened. All of it is NumPy, so that reading loads no torch."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from lcl_torch.structures.tags import ABSENT, UNKNOWN, Tags

if TYPE_CHECKING:
    from lcl_torch.structures.boxes import GroundTruth

FRAMES = 12


@dataclass(frozen=True)
class BoxRows:
    """Annotated boxes: the columns of `GroundTruth`, as arrays."""

    image: np.ndarray  # [boxes] int64
    label: np.ndarray  # [boxes] int64
    xyxy: np.ndarray  # [boxes, 4] float32
    difficult: np.ndarray  # [boxes] bool

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: np.ndarray) -> "BoxRows":
        return BoxRows(self.image[rows], self.label[rows], self.xyxy[rows], self.difficult[rows])

    def renumbered(self, images: np.ndarray | None = None, labels: np.ndarray | None = None) -> "BoxRows":
        """Look up each row's image and label in old-to-new maps. Rows mapped to -1 are dropped."""
        image = self.image if images is None else images[self.image]
        label = self.label if labels is None else labels[self.label]
        return replace(self, image=image, label=label)[(image >= 0) & (label >= 0)]


@dataclass(frozen=True)
class Listing:
    layout: str
    root: Path
    names: list[str]  # image and video files, relative to the root
    tags: Tags
    boxes: BoxRows | None = None
    protocol: str = "voc"  # how AP is computed on the boxes: voc07, voc, coco or ilsvrc
    split: str | None = None
    skipped: dict[str, str] = field(default_factory=dict)  # a file's name, and why it is not used
    scanned: bool = False  # whether any new file or folder below the root would be read as data
    fractional: bool = False  # whether the boxes are in fractions of each image's width and height
    sizes: np.ndarray | None = None  # [images, 2] int64: width and height as annotated, or zeros
    image_ids: list[int] | None = None  # the numbers by which other tools' detections name each image
    class_ids: dict[int, str] | None = None  # and each class
    left_out: tuple[str, ...] = ()  # classes that `data.classes` did not pick
    notes: list[str] = field(default_factory=list)  # sentences about what the user may not have meant
    files: tuple[Path, ...] = ()  # the annotation files and masks that were read
    in_other_splits: int = 0  # files
    frames: int = FRAMES  # that are looked at in each video

    @cached_property
    def truth(self) -> "GroundTruth | None":
        """The boxes as tensors. This loads torch."""
        if self.boxes is None:
            return None
        import torch

        from lcl_torch.structures.boxes import GroundTruth

        return GroundTruth(**{name: torch.from_numpy(column) for name, column in vars(self.boxes).items()})

    @cached_property
    def boxed(self) -> np.ndarray:
        """[images] bool: whether its boxes are the whole truth. No class is unknown in it, and each tag has a box."""
        whole = (self.tags.rest == ABSENT) & ((self.tags.stated == UNKNOWN).sum(axis=1) == 0)
        image, label = self.tags.pairs.T
        classes = len(self.tags.classes)
        drawn = [] if self.boxes is None else self.boxes.image * classes + self.boxes.label
        whole[image[~np.isin(image * classes + label, drawn)]] = False
        return whole

    def select(self, rows: np.ndarray) -> Self:
        """These images, in this order."""
        position = np.full(len(self.names), -1)
        position[rows] = np.arange(len(rows))
        return self._with_images(rows, self.tags.select(rows), self.boxes and self.boxes.renumbered(images=position))

    def merged(self, into: np.ndarray, tags: Tags, boxes: BoxRows | None) -> Self:
        """Images with the same number in `into` become one, under the first name. `tags` and `boxes` count so."""
        return self._with_images(np.unique(into, return_index=True)[1], tags, boxes)

    def with_classes(self, classes: list[str]) -> Self:
        tags, labels = self.tags.with_classes(classes)
        return replace(self, tags=tags, boxes=self.boxes and self.boxes.renumbered(labels=labels))

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=[*self.notes, *notes])

    def _with_images(self, rows: np.ndarray, tags: Tags, boxes: BoxRows | None) -> Self:
        return replace(
            self,
            names=[self.names[row] for row in rows.tolist()],
            tags=tags,
            boxes=boxes,
            sizes=None if self.sizes is None else self.sizes[rows],
            image_ids=None if self.image_ids is None else [self.image_ids[row] for row in rows],
        )
