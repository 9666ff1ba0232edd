"""What every detector offers, before and after training."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, Self

from torch import Tensor

from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.localizers.base import Localization
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import Tags

TAIL_SCORE = 0.01  # detectors keep every box down to this score, and evaluation uses them all


class Detector(Protocol):
    """A trained detector. Its module must not import Lightning, which prediction has no need of."""

    kind: ClassVar[str]  # its name in `model.json`
    redraws: ClassVar[bool]  # whether its boxes on the training images replace the localizer's

    @classmethod
    def restore(cls, settings: Mapping[str, Any], weights: dict[str, Tensor]) -> Self: ...

    def settings(self) -> dict[str, Any]:
        """JSON values that, with `weights`, are enough for `restore`."""

    def weights(self) -> dict[str, Tensor]: ...

    def needs(self, backbone: Backbone) -> list[Extractor]:
        """The features that `detect` reads."""

    def detect(self, features: FeatureBank, stage: Stage, tags: Tags | None = None) -> Boxes:
        """Boxes of all classes in every image. With `tags`, no present class is passed over."""


class DetectorTrainer(Protocol):
    """A frozen dataclass of settings. Its `repr` keys its saved state."""

    def needs(self, backbone: Backbone) -> list[Extractor]:
        """The features to cache before `train` is called."""

    def train(self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage) -> Detector: ...
