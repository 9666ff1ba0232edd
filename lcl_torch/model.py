"""A trained model, and its folder: `model.json` and the detector's weights as safetensors."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors import SafetensorError
from safetensors.torch import load, save

from lcl_torch.detectors.base import Detector
from lcl_torch.detectors.kinds import detector_class
from lcl_torch.errors import UserError
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.families import OTHER, ROTARY
from lcl_torch.features.weights import RANDOM, find_weights, revision_of
from lcl_torch.runtime.files import replacing, write_text
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.seeds import key_of
from lcl_torch.structures.boxes import Boxes
from lcl_torch.tiles.setting import Tile, checked_side

# 2 added `tile` and the head's `rival_power`; 3 the linear detector's `search`; 4 `checksums` and `backbone_revision`
FORMAT_VERSION = 4
LOCAL = "local"  # stands for the path of weights on the trainer's machine, which a shared model must not show
DESCRIPTION, WEIGHTS = "model.json", "detector.safetensors"
BACKBONE = "backbone"  # in a packed model: the folder of the backbone's one file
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
        settings, packed = self.backbone.settings, self.detector and _packed(self.detector)
        backbone = self.backbone.description if self.detector and self.detector.needs(self.backbone) else None
        pretrained = backbone is not None and backbone.get("checksum", RANDOM) != RANDOM
        description = {
            "format_version": FORMAT_VERSION,
            "classes": self.classes,
            "thresholds": self.thresholds,
            "tile": self.tile,
            "backbone": backbone,
            "backbone_weights": _without_path(settings.weights),
            "backbone_revision": revision_of(find_weights(settings.name, settings.weights)) if pretrained else None,
            "preprocessing": PREPROCESSING,
            "detector": self.detector and {"kind": self.detector.kind, "settings": _shareable(self.detector)},
        }
        description["checksums"] = _checksums(description, packed or b"")
        if packed:
            with replacing(folder / WEIGHTS) as scratch:
                scratch.write_bytes(packed)
        else:
            (folder / WEIGHTS).unlink(missing_ok=True)
        write_text(folder / DESCRIPTION, json.dumps(description, indent=2, ensure_ascii=False))


def _without_path(weights: str | None) -> str | None:
    return weights if weights in (None, RANDOM) else LOCAL


def _shareable(detector: Detector) -> dict[str, Any]:
    """Its settings. Those of the linear detector may name the file of a network for its regions."""
    settings = detector.settings()
    if regions := settings.get("regions"):
        return settings | {"regions": regions | {"weights": _without_path(regions["weights"])}}
    return settings


def _checksums(described: dict[str, Any], packed: bytes) -> dict[str, str]:
    """SHA-256 of both files. Users may rename the classes, change the thresholds and reformat the JSON."""
    fixed = {key: value for key, value in described.items() if key not in ("checksums", "thresholds")}
    fixed["classes"] = len(described["classes"])
    text = json.dumps(json.loads(json.dumps(fixed), parse_int=float), sort_keys=True)  # some tools write 1.0 as 1
    return {DESCRIPTION: hashlib.sha256(text.encode()).hexdigest(), WEIGHTS: hashlib.sha256(packed).hexdigest()}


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
        tensors = _checked_weights(described, (folder / WEIGHTS).read_bytes())
        if settings.get("regions", {}).get("weights") == LOCAL:
            settings["regions"]["weights"] = weights or _trained_with(folder, "detector", "regions")
        backbone = _backbone(described, weights, hardware, file)
        detector = detector_class(kind).restore(settings, tensors, backbone).to(hardware.device).eval()
        side = _stored_side(described) if tile == "auto" else tile
        return Model(tuple(described["classes"]), backbone, detector, described["thresholds"], side), detector
    except torch.OutOfMemoryError:  # a RuntimeError, but not the model's fault
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        SafetensorError,
        FileNotFoundError,
    ) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"The model in {folder} is damaged ({type(error).__name__}: {cause}).") from error


def _checked_weights(described: dict[str, Any], packed: bytes) -> dict[str, torch.Tensor]:
    """Raises ValueError if either file is not as it was saved."""
    classes, thresholds = described["classes"], described["thresholds"]
    if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
        raise ValueError("its classes are not a list of names")
    if len(thresholds) != len(classes) or not all(0 <= threshold <= 1 for threshold in thresholds):
        raise ValueError(f"it does not have one threshold from 0 to 1 for each of its {len(classes)} classes")
    if described["format_version"] < 4:
        return _plausible_weights(described, packed)
    for name, checksum in _checksums(described, packed).items():
        if described["checksums"][name] != checksum:
            raise ValueError(f"{name} has changed since it was saved")
    return load(packed)


def _plausible_weights(described: dict[str, Any], packed: bytes) -> dict[str, torch.Tensor]:
    """What can be checked of formats 1 to 3, which have no checksums."""
    # A copy that stopped leaves zeros. A part model's own padding is far shorter.
    if packed.endswith(bytes(min(len(packed) // 3, 2**16))):
        raise ValueError(f"{WEIGHTS} ends in zeros")
    tensors, detector, named = load(packed), described["detector"], len(described["classes"])
    if any(tensor.isnan().any() for tensor in tensors.values()):
        raise ValueError(f"{WEIGHTS} holds NaN")
    if detector["kind"] == "head" and bytes(2**16) in packed:  # a download in several parts that lacks one
        raise ValueError(f"{WEIGHTS} has a gap of zeros")
    if detector["kind"] == "dpm":  # it has no filters for a class without examples
        learned = max([named, *(tensors["labels"] + 1).tolist()])
    else:
        learned = len(tensors["models"]) if detector["kind"] == "linear" else detector["settings"]["network"]["classes"]
    if learned != named:
        raise ValueError(f"it names {named} classes, and its detector has {learned}")
    return tensors


def _trained_with(folder: Path, *group: str) -> str | None:
    """The `weights` setting of a group, while the model lies in its run folder and the path still exists."""
    try:
        settings = yaml.safe_load((folder.absolute().parent / "config.yaml").read_bytes())
        for key in group:
            settings = settings[key]
        return settings["weights"] if Path(settings["weights"]).expanduser().exists() else None
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return None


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
    if weights is None and (packed := next((file.parent / BACKBONE).glob("model*"), None)):
        weights = str(packed)
    elif weights is None and used == LOCAL:
        weights = _trained_with(file.parent, "backbone")
    elif weights is None and used is not None and (used == RANDOM or Path(used).exists()):  # a path before format 4
        weights = used
    if weights is None and (revision := described.get("backbone_revision")):
        with suppress(UserError):  # with no network, the cache may hold the same weights under another commit
            weights = str(find_weights(settings.name, None, revision))
    backbone = Backbone(replace(settings, weights=weights), hardware)
    if described["format_version"] < 4 and backbone.family in ROTARY:  # its head learned from two maps alone
        backbone.family = OTHER
    if backbone.description["checksum"] != described["backbone"]["checksum"]:
        raise UserError(
            f"The weights of the backbone {settings.name} are not those that {file} was trained on: "
            "pass backbone.weights=FOLDER with the original ones."
        )
    return backbone
