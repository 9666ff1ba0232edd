"""What every localizer is given, and what it yields."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import Tags


@dataclass(frozen=True)
class Category:
    """A latent category of a class, for people to look at."""

    label: int
    score: float  # how strongly it was selected, 0..1
    examples: list[tuple[int, list[float]]]  # an image and a box in it, the most typical first


@dataclass(frozen=True)
class Localization:
    """`objects` has a record for every image, with at least one object for each of its tags.

    A record holds `label` [M] int64, `xyxy` [M, 4] and `score` [M] float32, and may hold `mask`
    [M, h, w] uint8: soft masks at any resolution that span the whole image, their edge at 128.
    Without masks, the filled boxes serve. It may also hold `soundness` [M] float32: about the chance
    that a box holds one whole object.
    """

    objects: Records
    count: int  # of images
    categories: list[Category] = field(default_factory=list)
    pictures: dict[str, np.ndarray] = field(default_factory=dict)  # by title: [height, width, 3] uint8
    # [n, 2] int64: the (image, class) pairs whose tag the localizer itself takes for wrong. They keep their objects.
    doubted: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))

    @cached_property
    def boxes(self) -> Boxes:
        return Boxes.from_records(self.objects.each(range(self.count)))


class Localizer(Protocol):
    """A frozen dataclass of settings. Its `repr` keys its saved state."""

    def needs(self, backbone: Backbone) -> list[Extractor]:
        """The features to cache before `localize` is called."""

    def localize(self, features: FeatureBank, tags: Tags, stage: Stage) -> Localization: ...
