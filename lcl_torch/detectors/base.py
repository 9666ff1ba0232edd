"""What every detector offers, before and after training."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from lcl_torch.data.images import Images
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.localizers.base import Localization
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.prefetch import decode_ahead, in_chunks
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances, StoredInstances
from lcl_torch.structures.tags import PRESENT, Tags

TAIL_SCORE = 0.01  # detectors keep every box down to this score, and evaluation uses them all
DEFINED: dict[str, type["Detector"]] = {}  # by kind: every detector whose file has been imported


class Predictions(NamedTuple):
    """One image's final boxes, as tensors."""

    boxes: Tensor  # [M, 4] float32: xyxy in its pixels
    labels: Tensor  # [M] int64
    scores: Tensor  # [M] float32 in 0..1

    def instances(self) -> Instances:
        return Instances(*(column.numpy(force=True) for column in self))


class Detector(nn.Module):
    """A trained detector, from pixels to boxes. Its file must not import Lightning, which prediction has no need of.

    A subclass needs only `forward`, if `settings` are its constructor's arguments and `state_dict` its weights.
    """

    kind: ClassVar[str]  # its name in `model.json`; the class's name, unless it sets another
    replaces_boxes: ClassVar[bool] = False  # whether its boxes on the training images replace the localizer's
    long_side: int | None = None  # the most pixels that it has use for, which spares decoding a large JPEG in full
    opens_files: ClassVar[bool] = False  # whether its own `predict` decodes a file at several sizes

    def __init_subclass__(cls) -> None:
        cls.kind = vars(cls).get("kind", cls.__name__)
        DEFINED[cls.kind] = cls

    def forward(self, images: Sequence[Tensor]) -> list[Predictions]:
        """Each image is uint8 RGB [height, width, 3], of any size and on any device."""
        raise NotImplementedError

    @property
    def chunk_size(self) -> int:
        """Images to give `forward` at once."""
        return 8

    def settings(self) -> dict[str, Any]:
        """JSON values that, with `weights`, are enough for `restore`."""
        return {}

    def weights(self) -> dict[str, Tensor]:
        return dict(self.state_dict())

    @classmethod
    def restore(cls, settings: Mapping[str, Any], weights: dict[str, Tensor], backbone: Backbone) -> Self:
        detector = cls(**settings)
        detector.load_state_dict(weights)
        return detector

    def needs(self, backbone: Backbone) -> list[Extractor]:
        """The cached features that `detect` reads."""
        return []

    def pictures(self, classes: Sequence[str]) -> dict[str, np.ndarray]:
        """For the report, by title: [height, width, 3] uint8."""
        return {}

    def load(self, images: Images, image: int) -> np.ndarray:
        """The pixels for `forward`."""
        return np.asarray(images.open(image, self.long_side))

    def predict(self, images: Images, hardware: Hardware) -> Iterator[Instances]:
        """`forward` on each of the images, with the boxes at the image's own size."""
        chunks = chunked(np.arange(len(images)), self.chunk_size)
        ahead = partial(decode_ahead, partial(self.load, images), threads=hardware.loaders, ahead=self.chunk_size)
        for chunk, pixels in zip(chunks, in_chunks(ahead, chunks), strict=True):
            with torch.no_grad():
                found = [own.instances() for own in self([hardware.put(torch.tensor(image)) for image in pixels])]
            for own, size, seen in zip(found, images.sizes[chunk], pixels, strict=True):
                yield Instances(own.boxes * np.tile(size / seen.shape[1::-1], 2), own.labels, own.scores)

    def detect(self, features: FeatureBank, stage: Stage, tags: Tags | None = None) -> Boxes:
        """The boxes of a whole set, shared among the ranks and resumable.

        A subclass may start from cached features instead, and with `tags` give every present class a box.
        """

        def find(images: Images) -> list[Arrays]:
            return [own.record() for own in self.predict(images, stage.hardware)]

        count = len(features.images)
        records = stage.map("detecting", np.arange(count), features.images.select, find, self.chunk_size)
        return Boxes.from_instances(StoredInstances(records, count))


def present_in(tags: Tags | None, images: np.ndarray, classes: int) -> np.ndarray:
    """[B, classes] bool: the tags of these images, or none."""
    return np.zeros((len(images), classes), bool) if tags is None else tags.states(images) == PRESENT


@runtime_checkable
class DetectorTrainer(Protocol):
    """A frozen dataclass of settings. Its `repr` keys its saved state."""

    def needs(self, backbone: Backbone) -> list[Extractor]:
        """The features to cache before `train` is called."""

    def train(self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage) -> Detector: ...
