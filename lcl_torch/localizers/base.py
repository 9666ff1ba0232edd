"""What every localizer is given, and what it yields."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import Tags


@dataclass(frozen=True)
class Category:
    """A latent category of a class, for people to look at."""

    label: int
    score: float  # how strongly it was selected, 0..1
    examples: list[tuple[int, list[float]]]  # an image and a box in it, the most typical first


@dataclass(frozen=True)
class Localization:
    """The pseudo-labels of a set of images, and what else a localizer has to say about them."""

    instances: Sequence[Instances]  # for every image, with at least one for each of its tags
    categories: list[Category] = field(default_factory=list)
    pictures: dict[str, np.ndarray] = field(default_factory=dict)  # by title: [height, width, 3] uint8
    # [n, 2] int64: the (image, class) pairs whose tag the localizer itself takes for wrong. They keep their instances.
    doubted: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    loose: np.ndarray | None = None  # [classes] bool: whose masks were cut wide, for `PixelFitting` to tighten
    proposals: Records | None = None  # each image's candidate boxes, `proposals` [R, 4], which MABO scores

    @cached_property
    def boxes(self) -> Boxes:
        return Boxes.from_instances(self.instances)


@runtime_checkable
class Localizer(Protocol):
    """A frozen dataclass of settings. Its `repr` keys its saved state.

    If it has a method `check(tags)`, that may refuse the data before any feature is computed.
    If it has a method `localize_with(drawn, features, tags, stage)`, that is called where there are drawn boxes.
    """

    def needs(self, backbone: Backbone) -> list[Extractor]:
        """The features to cache before `localize` is called."""

    def localize(self, features: FeatureBank, tags: Tags, stage: Stage) -> Localization: ...
