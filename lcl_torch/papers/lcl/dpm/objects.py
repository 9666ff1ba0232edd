"""Which of the localizer's boxes the model learns from, and the shapes of root that suit them."""

from typing import NamedTuple

import numpy as np
import torch

from lcl_torch.ops.boxes import box_area
from lcl_torch.papers.lcl.dpm.examples import ranks
from lcl_torch.papers.lcl.dpm.model import LONGEST, SHORTEST
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import PRESENT, Tags

LEAST_SHARE, FEWEST = 0.75, 10


class Objects(NamedTuple):
    """Sorted by class and component."""

    image: np.ndarray  # [N] int64
    label: np.ndarray  # [N] int64
    xyxy: np.ndarray  # [N, 4] float32
    component: np.ndarray  # [N] int64: each class is cut into equal shares, from its tallest boxes to its widest

    @classmethod
    def choose(cls, boxes: Boxes, tags: Tags, min_score: float, most: int, components: int) -> "Objects":
        """Up to `most` for each class: every present tag's best box, then further boxes that score enough."""
        image, label, xyxy, score = (column.numpy() for column in (boxes.image, boxes.label, boxes.xyxy, boxes.score))
        best = boxes.is_best().numpy()
        kept = np.flatnonzero((tags.state_of(image, label) == PRESENT) & (best | (score >= min_score)))
        kept = kept[ranks(label[kept], (score + best)[kept]) < most]
        kept = kept[np.lexsort((_aspects(xyxy[kept]), label[kept]))]
        image, label, xyxy = image[kept], label[kept], xyxy[kept]
        return cls(image, label, xyxy, ranks(label, -_aspects(xyxy)) * components // np.bincount(label)[label])

    def of_classes(self, labels: np.ndarray) -> "Objects":
        """Those of the sorted `labels`, renumbered by their place among them."""
        own = Objects(*(column[np.isin(self.label, labels)] for column in self))
        return own._replace(label=np.searchsorted(labels, own.label))

    def root_shapes(self, classes: int, components: int, area: int) -> np.ndarray:
        """[classes, components, 2]: about `area` cells at each share's median aspect; square if it is empty."""
        row, aspect = self.label * components + self.component, _aspects(self.xyxy)
        middle = ranks(row, aspect) == np.bincount(row)[row] // 2
        median = np.ones(classes * components)
        median[row[middle]] = aspect[middle]
        shapes = root_shapes_up_to(area)
        misfit = np.abs(np.log(shapes[:, 1] / shapes[:, 0] / median[:, None])) + np.log(area / shapes.prod(axis=1)) / 2
        return shapes[misfit.argmin(axis=1)].reshape(classes, components, 2)


def findable(boxes: Boxes, sizes: np.ndarray, root_share: float) -> Boxes:
    """Without the boxes well under a root, which covers `root_share` of the square on an image's long side.

    No level of the pyramid shows them, and enlarged they teach only that blur is the class. Each class
    keeps its largest few, whatever their size.
    """
    share = box_area(boxes.xyxy).numpy() / sizes.max(axis=1)[boxes.image.numpy()] ** 2
    return boxes[torch.from_numpy((share >= LEAST_SHARE * root_share) | (ranks(boxes.label.numpy(), share) < FEWEST))]


def root_shapes_up_to(area: int) -> np.ndarray:
    shapes = np.mgrid[SHORTEST : LONGEST + 1, SHORTEST : LONGEST + 1].reshape(2, -1).T
    return shapes[shapes.prod(axis=1) <= area]


def _aspects(xyxy: np.ndarray) -> np.ndarray:
    width, height = (xyxy[:, 2:] - xyxy[:, :2]).clip(min=1).T
    return width / height
