"""A trained model, and its folder: `model.json` and the detector's weights as safetensors."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from lcl_torch.detectors.base import Detector
from lcl_torch.detectors.kinds import detector_class
from lcl_torch.errors import UserError
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.runtime.files import replacing, write_text
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.seeds import key_of
from lcl_torch.structures.boxes import Boxes
from lcl_torch.tiles.setting import Tile, checked_side

FORMAT_VERSION = 3  # 2 added `tile` and the head's `rival_power`; 3 the linear detector's `search`
DESCRIPTION, WEIGHTS = "model.json", "detector.safetensors"
PREPROCESSING = "upright RGB; bicubic resize to whole patches with the long side at backbone.size; timm's mean and std"


@dataclass(frozen=True)
class Model:
    classes: tuple[str, ...]
    backbone: Backbone
    detector: Detector | None
    thresholds: list[float] = field(default_factory=list)  # for each class: the score from which a box is drawn
    tile: int | None = None  # the side of the tiles that it looks at

    def confident(self, boxes: Boxes, min_score: float | None) -> torch.Tensor:
        """[boxes] bool: at or above `min_score`, or without one, the class's own threshold."""
        return boxes.score >= (torch.tensor(self.thresholds)[boxes.label] if min_score is None else min_score)

    def fingerprint(self) -> str:
        """Changes whenever the boxes that the detector finds would."""
        assert self.detector
        features = [extractor.cache_key for extractor in self.detector.needs(self.backbone)]
        return key_of(self.detector.settings(), hashlib.sha256(_packed(self.detector)).hexdigest(), features)

    def save(self, folder: Path) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "classes": self.classes,
            "thresholds": self.thresholds,
            "tile": self.tile,
            "backbone": self.backbone.description if self.detector and self.detector.needs(self.backbone) else None,
            "backbone_weights": self.backbone.settings.weights,
            "preprocessing": PREPROCESSING,
            "detector": self.detector and {"kind": self.detector.kind, "settings": self.detector.settings()},
        }
        if self.detector:
            with replacing(folder / WEIGHTS) as scratch:
                scratch.write_bytes(_packed(self.detector))
        else:
            (folder / WEIGHTS).unlink(missing_ok=True)
        write_text(folder / DESCRIPTION, json.dumps(description, indent=2, ensure_ascii=False))


def _packed(detector: Detector) -> bytes:
    return save({name: value.contiguous() for name, value in detector.weights().items()})


def load_model(
    run: Path, hardware: Hardware, weights: str | None = None, tile: Tile = "auto"
) -> tuple[Model, Detector]:
    """From a run folder or its `model` folder. `weights` says where the backbone's are."""
    folder = run if (run / DESCRIPTION).is_file() else run / "model"
    file = folder / DESCRIPTION
    if not file.is_file():
        raise UserError(f"{run} is not a finished run: it has no model/{DESCRIPTION}.")
    try:
        described = json.loads(file.read_bytes())
        if described["format_version"] > FORMAT_VERSION:
            raise UserError(f"{file} has format version {described['format_version']}: upgrade lcl_torch to read it.")
        if described["detector"] is None:
            raise UserError(f"{run} was trained with detector=none, so it has boxes but no detector.")
        kind, settings = described["detector"]["kind"], described["detector"]["settings"]
        detector = detector_class(kind).restore(settings, load_file(folder / WEIGHTS))
        backbone = _backbone(described, weights, hardware, file)
        side = _stored_side(described) if tile == "auto" else tile
        return Model(tuple(described["classes"]), backbone, detector, described["thresholds"], side), detector
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError, FileNotFoundError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"The model in {folder} is damaged ({type(error).__name__}: {cause}).") from error


def _stored_side(described: dict[str, Any]) -> int | None:
    try:
        return checked_side(described.get("tile"))
    except UserError as error:  # the model is at fault, not a setting
        raise ValueError(f"its tile is {described['tile']!r}") from error


def _backbone(described: dict[str, Any], weights: str | None, hardware: Hardware, file: Path) -> Backbone:
    if described["backbone"] is None:  # the detector reads pixels, so this is never loaded
        return Backbone(BackboneSettings("none"), hardware)
    settings = BackboneSettings(**{key: value for key, value in described["backbone"].items() if key != "checksum"})
    used = described["backbone_weights"]
    if weights is None and used is not None and (used == "random" or Path(used).exists()):
        weights = used
    backbone = Backbone(replace(settings, weights=weights), hardware)
    if backbone.description["checksum"] != described["backbone"]["checksum"]:
        raise UserError(
            f"The weights of the backbone {settings.name} are not those that {file} was trained on: "
            "pass backbone.weights=FOLDER with the original ones."
        )
    return backbone
