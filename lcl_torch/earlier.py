"""The run that `start_from` names: its head, what that has seen, and how it scored."""

import json
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from lcl_torch.data.dataset import Dataset
from lcl_torch.data.wording import counted, some
from lcl_torch.detectors.head.detector import HeadDetector
from lcl_torch.detectors.head.training import HeadTrainer, Start
from lcl_torch.detectors.operating_point import OperatingPoint
from lcl_torch.errors import UserError
from lcl_torch.features.backbone import Backbone
from lcl_torch.jobs import TrainJob
from lcl_torch.model import DESCRIPTION, Model, load_model
from lcl_torch.outputs import folder
from lcl_torch.outputs.leakage import TrainingHashes
from lcl_torch.outputs.trial import FILE, Trial
from lcl_torch.structures.tags import class_key


@dataclass(frozen=True)
class EarlierRun:
    model: Model
    detector: HeadDetector
    trial: Trial | None
    hashes: TrainingHashes
    config: dict[str, Any]  # this and `metrics` are empty if the model has left its run folder
    metrics: dict[str, Any]

    @classmethod
    def read(cls, run: Path, job: TrainJob, backbone: Backbone) -> "EarlierRun":
        """From a run folder or its `model` folder. Refuses one that `job` cannot go on from."""
        model, detector = load_model(run, backbone.hardware, job.backbone.weights)
        if not isinstance(detector, HeadDetector) or not isinstance(job.detector, HeadTrainer):
            raise UserError(f"start_from needs detector=head or head_quick, both in {run} and now.")
        network, old, new = detector.network, model.backbone.description, backbone.description
        settings = {f"backbone.{name}": (old[name], new[name]) for name in ("name", "middle", "reach")}
        settings |= {
            "detector.layers": (list(network.widths), job.detector.layers),
            "detector.channels": (network.channels, job.detector.channels),
            "detector.dilations": (network.dilations, job.detector.dilations),
            "tile": (model.tile or "null", job.tile or "null"),
        }
        for name, (before, now) in settings.items():
            if before != now:
                raise UserError(f"{run} was trained with {name}={before}, and start_from needs the same, not {now}.")
        if old["checksum"] != new["checksum"]:
            raise UserError(f"{run} was trained with other weights of the backbone: pass its backbone.weights.")

        home = run if (run / DESCRIPTION).is_file() else run / folder.MODEL
        config, metrics = (_beside(home, name) for name in (folder.CONFIG, folder.METRICS))
        if config.get("boxes") and not job.boxes:
            raise UserError(
                f"{run} learned from boxes={config['boxes']}, which would be forgotten: pass that file, or a newer one."
            )
        return cls(model, detector, _trial_of(detector, home), TrainingHashes.read(home), config, metrics)

    @property
    def seen(self) -> np.ndarray:
        """The hashes of the images that no new trial can be scored on."""
        return self.trial.seen if self.trial else self.hashes.images

    def unseen(self, hashes: np.ndarray) -> np.ndarray:
        """[images] bool, from their `image_hashes`."""
        return np.asarray(~np.isin(hashes, self.seen).any(axis=1) & self.hashes.whole)

    def start(self, classes: tuple[str, ...], for_trial: bool) -> Start:
        network = deepcopy(self.detector.network)
        if for_trial and self.trial:
            network.load_state_dict({name: torch.tensor(array) for name, array in self.trial.weights.items()})
        labels = {class_key(name): label for label, name in enumerate(self.model.classes)}
        return Start(network, [labels.get(class_key(name), -1) for name in classes], self.model.backbone.settings.size)

    def warnings(self, data: Dataset, job: TrainJob) -> list[str]:
        """What the old model had, and the new one loses."""
        warnings, keys = [], set(map(class_key, data.tags.classes))
        if lost := [name for name in self.model.classes if class_key(name) not in keys]:
            warnings.append(f"The new model no longer finds {some(lost)}, which no image is tagged with.")
        if len(data.drawn) < (before := self.metrics.get("drawn_images", 0)):
            warnings.append(
                f"The old model learned from {counted(before, 'drawn image')}, and this one from {len(data.drawn)}: "
                "boxes= must hold the earlier corrections too."
            )
        point = OperatingPoint(self.config.get("target_recall"), self.config.get("max_false_alarms"))
        if point and not job.operating_point:
            warnings.append(f"The old model's threshold was set by {point}, and this one's is not: pass that again.")
        return warnings


def _trial_of(detector: HeadDetector, model: Path) -> Trial | None:
    """A head has the shapes of its trial, and standardises its input alike. A copy that stopped ends in zeros."""
    if trial := Trial.read(model):
        head = detector.weights()
        ours, theirs = ({name: tuple(value.shape) for name, value in own.items()} for own in (trial.weights, head))
        if ours != theirs or not np.array_equal(trial.weights["std"], head["std"].numpy(force=True)):
            raise UserError(f"{model / FILE} is damaged, or is another model's: copy it again, or remove it.")
    return trial


def _beside(model: Path, name: str) -> dict[str, Any]:
    """A YAML or JSON file of the run folder that `model` lies in."""
    file = model.absolute().parent / name
    if model.name != folder.MODEL or not file.is_file():
        return {}
    try:
        return dict((json.loads if file.suffix == ".json" else yaml.safe_load)(file.read_bytes()))
    except (ValueError, TypeError, yaml.YAMLError) as error:
        raise UserError(f"{file} is damaged ({type(error).__name__}).") from error
