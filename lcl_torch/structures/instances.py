"""The objects in one image: what localizers, refiners and detectors take and give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

DTYPES: dict[str, Any] = {"labels": np.int64, "masks": np.uint8, "drawn": np.bool_}  # the others are float32


@dataclass(frozen=True)
class Instances:
    """M objects, as arrays on the host. Those read from saved state are read-only: use `dataclasses.replace`."""

    boxes: np.ndarray  # [M, 4]: xyxy in pixels of the upright image
    labels: np.ndarray  # [M]: positions in the list of classes
    scores: np.ndarray  # [M] in 0..1
    # [M, h, w]: soft masks at any resolution that span the whole image, with their edge at 128.
    masks: np.ndarray | None = None  # without them, the filled boxes serve
    quality: np.ndarray | None = None  # [M]: pseudo-label quality, about the chance that a box holds one whole object
    weights: np.ndarray | None = None  # [M]: of each box in the loss; without them, a trainer goes by the quality
    drawn: np.ndarray = field(default_factory=lambda: np.array(False))  # [M]: whether a person drew the box

    def __post_init__(self) -> None:
        arrays = {name: np.asarray(values, DTYPES.get(name, np.float32)) for name, values in self.record().items()}
        count = len(arrays["labels"])
        arrays |= {"boxes": arrays["boxes"].reshape(-1, 4), "drawn": np.full(count, arrays["drawn"])}
        for name, values in arrays.items():
            if len(values) != count:
                raise ValueError(f"Instances has {count} labels, but {len(values)} {name}.")
            object.__setattr__(self, name, values)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Instances":
        return Instances(**{name: values[rows] for name, values in self.record().items()})

    def record(self) -> dict[str, np.ndarray]:
        """The fields that are set, by name, for `Stage.map` to store."""
        return {name: values for name, values in vars(self).items() if values is not None}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Instances":
        """Other arrays that a stage stored beside the fields are left out."""
        return cls(**{name: record[name] for name in cls.__dataclass_fields__ if name in record})

    @classmethod
    def cat(cls, parts: Sequence["Instances"]) -> "Instances":
        """At least one part. The result has the fields that all of them have."""
        records = [part.record() for part in parts]
        shared = set(records[0]).intersection(*records)
        return cls(**{name: np.concatenate([record[name] for record in records]) for name in shared})

    def confident(self, least: float) -> np.ndarray:
        """[M] bool: drawn, scoring at least `least`, or the best of its class."""
        best = np.zeros(self.labels.max(initial=0) + 1, np.float32)
        np.maximum.at(best, self.labels, self.scores)
        return self.drawn | (self.scores >= np.minimum(least, best[self.labels]))


Drawn = Mapping[int, Instances]  # by image: all the objects in it, as a person drew them; perhaps none


def has_masks(images: Sequence[Instances]) -> bool:
    """Whether a localizer gave masks, which it does for all objects or for none."""
    return next((own.masks is not None for own in images if len(own) and not own.drawn.any()), False)


@dataclass(frozen=True)
class StoredInstances(Sequence[Instances]):
    """Each image's instances, read from saved state when asked for, so that a large set's masks stay on disk."""

    records: Any  # what `Stage.map` returned
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, image: int) -> Instances:  # type: ignore[override]  # no slices
        return Instances.from_record(self.records[range(self.length)[image]])
