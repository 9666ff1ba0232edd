"""What each command is asked to do, as plain typed values. `config.py` builds these from Hydra's settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lcl_torch.data.dataset import DataReader
from lcl_torch.detectors.base import DetectorTrainer
from lcl_torch.features.backbone import BackboneSettings
from lcl_torch.localizers.base import Localizer


@dataclass(frozen=True)
class Job:
    out: Path | None
    overwrite: bool
    cache: Path | None
    min_score: float | None  # None: each class's own threshold
    seed: int
    trainer: dict[str, Any]  # the arguments of `Engine.start`
    config: dict[str, Any]  # every setting, for the record


@dataclass(frozen=True)
class TrainJob(Job):
    data: DataReader
    backbone: BackboneSettings
    localizer: Localizer
    detector: DetectorTrainer | None


@dataclass(frozen=True)
class EvaluateJob(Job):
    run: Path
    weights: str | None  # of the backbone, if they are not to be downloaded
    data: DataReader


@dataclass(frozen=True)
class PredictJob(Job):
    run: Path
    weights: str | None
    images: str
