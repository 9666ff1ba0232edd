"""Drawn boxes beside a localizer's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeGuard

import numpy as np

from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.localizers.base import Localization, Localizer
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.instances import Drawn, Instances
from lcl_torch.structures.tags import Tags


def can_learn(localizer: Localizer) -> TypeGuard["_Learning"]:
    return hasattr(localizer, "localize_with")


class _Learning(Protocol):
    def localize_with(self, drawn: Drawn, features: FeatureBank, tags: Tags, stage: Stage) -> Localization: ...


def localize(
    localizer: Localizer, features: FeatureBank, tags: Tags, drawn: Drawn, chosen: Drawn, stage: Stage
) -> Localization:
    """A drawn image keeps its boxes and its tags, whatever the localizer makes of it. `chosen` boxes only teach."""
    if not drawn and not chosen:
        return localizer.localize(features, tags, stage)
    if can_learn(localizer):
        found = localizer.localize_with({**chosen, **drawn}, features, tags, stage)
    else:
        found = localizer.localize(features, tags, stage)
    doubted = found.doubted[~np.isin(found.doubted[:, 0], list(drawn))]
    return replace(found, instances=_Overlaid(found.instances, drawn), doubted=doubted)


@dataclass(frozen=True)
class NoLocalizer:
    """For supervised training, in which every tag has its drawn boxes."""

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return []

    def localize(self, features: FeatureBank, tags: Tags, stage: Stage) -> Localization:
        return Localization([Instances(np.empty((0, 4)), np.empty(0), np.empty(0))] * len(tags))


@dataclass(frozen=True)
class _Overlaid(Sequence[Instances]):
    found: Sequence[Instances]
    drawn: Drawn

    def __len__(self) -> int:
        return len(self.found)

    def __getitem__(self, image: int) -> Instances:  # type: ignore[override]  # no slices
        return self.drawn[image] if image in self.drawn else self.found[image]
