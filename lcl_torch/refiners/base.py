"""What every refiner offers, and how one is applied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from lcl_torch.features.bank import FeatureBank
from lcl_torch.localizers.base import Localization
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import Tags


@runtime_checkable
class Refiner(Protocol):
    """A frozen dataclass of settings. Its `repr` keys its saved state.

    If it sets `for_detector = True`, it serves the detector's training alone: it is skipped where there is no
    detector, and its boxes are not reported as the localizer's.
    """

    def refine(self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage) -> Sequence[Instances]:
        """Every image's instances. Suspect tags are unknown in `tags`."""


def refined(found: Localization, refiner: Refiner, features: FeatureBank, tags: Tags, stage: Stage) -> Localization:
    return replace(found, instances=_KeepingDrawn(found.instances, refiner.refine(features, tags, found, stage)))


@dataclass(frozen=True)
class _KeepingDrawn(Sequence[Instances]):
    """An image in which a person drew a box stays as it was, whatever a refiner makes of it."""

    before: Sequence[Instances]
    after: Sequence[Instances]

    def __len__(self) -> int:
        return len(self.before)

    def __getitem__(self, image: int) -> Instances:  # type: ignore[override]  # no slices
        before = self.before[image]
        return before if before.drawn.any() else self.after[image]
