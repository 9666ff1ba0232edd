"""What each command is asked to do, as plain typed values. `config.py` builds these from Hydra's settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lcl_torch.detectors.operating_point import OperatingPoint
from lcl_torch.outputs.exports.export import Exports
from lcl_torch.tiles.setting import Tile

if TYPE_CHECKING:  # these load torch, which a refusal should not wait for
    from lcl_torch.audit import TagAudit
    from lcl_torch.data.dataset import DataReader
    from lcl_torch.detectors.base import DetectorTrainer
    from lcl_torch.features.backbone import BackboneSettings
    from lcl_torch.localizers.base import Localizer
    from lcl_torch.refiners.base import Refiner


@dataclass(frozen=True)
class Job:
    out: Path | None
    overwrite: bool
    cache: Path | None
    min_score: float | None  # None: each class's own threshold
    seed: int
    report: bool
    exports: Exports
    logger: Any  # a `LoggerChoice` or None
    callbacks: Sequence[Any]  # Lightning's
    trainer: dict[str, Any]  # the arguments of `Engine.start`
    config: dict[str, Any]  # every setting, for the record


@dataclass(frozen=True)
class TrainJob(Job):
    data: "DataReader"
    boxes: Path | None  # that a person drew
    start_from: Path | None
    held_out: float  # the share of the images that the trial does not see
    operating_point: OperatingPoint
    max_per_class: int | None  # None: learn from all images
    tile: int | None  # None: whole images
    backbone: "BackboneSettings"
    audit: "TagAudit | None"
    localizer: "Localizer"
    refiners: "list[Refiner]"
    detector: "DetectorTrainer | None"


@dataclass(frozen=True)
class EvaluateJob(Job):
    run: Path | None
    weights: str | None  # of the backbone, if they are not to be downloaded
    detections: Path | None  # another tool's, in place of a run
    data: "DataReader"
    protocol: str | None  # None: the data's own
    iou: float
    tile: Tile


@dataclass(frozen=True)
class PredictJob(Job):
    run: Path
    weights: str | None
    images: str
    every: int  # of a video's frames, one in this many is looked at
    tile: Tile
