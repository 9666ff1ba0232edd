"""The Python calls. Each does what the command of its name does, and returns the folder of its results.

Keywords are the command's settings. A string picks a group's choice (`detector="none"`), a dict sets its
keys (`backbone={"size": 336}`), and dotted keys work too (`**{"localizer.K": 20}`).
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lcl_torch.errors import UserError
from lcl_torch.runtime.process import process_restored

if TYPE_CHECKING:
    from lcl_torch.predictor import Predictor
    from lcl_torch.tiles.setting import Tile

StrPath = str | os.PathLike[str]

DEVICE_SETTINGS = ("accelerator", "devices", "precision")


def train(path: StrPath | None = None, *, out: StrPath, **settings: Any) -> Path:
    """Train on the tagged images at `path`. The localizer, each refiner and the detector may be an object."""
    stages: dict[str, Any] = {}
    for group in ("localizer", "detector"):
        if not isinstance(settings.get(group), str | Mapping | None):
            stages[group] = settings.pop(group)
            if key := next((key for key in settings if key.startswith(f"{group}.")), None):
                raise UserError(f"{key} cannot go with an object for {group}: set it on the object.")
    if "detector" in stages:
        settings["detector"] = "none"  # or self-training would take the default head for its teacher
    if isinstance(refiners := settings.get("refiners"), list | tuple):
        stages["refiners"], settings["refiners"] = refiners, [name for name in refiners if isinstance(name, str)]
    if not isinstance(callbacks := settings.pop("callbacks", ()), list | tuple):
        callbacks = [callbacks]
    return _execute("train", {"out": out, **settings}, path, callbacks=callbacks, **stages)


def evaluate(run: StrPath | None = None, path: StrPath | None = None, **settings: Any) -> Path:
    """Score a run's detector, or the file `detections=…`, on the data at `path`."""
    return _execute("evaluate", {"run": run, **settings}, path)


def export(run: StrPath, formats: str | Sequence[str] = (), **settings: Any) -> Path:
    """Write the boxes of a finished run in other tools' formats."""
    return _execute("export", {"run": run, "export": formats, **settings})


@process_restored()
def load(run: StrPath, *, weights: StrPath | None = None, tile: "Tile" = "auto", **trainer: Any) -> "Predictor":
    """The detector of a finished run, or of a copy of its `model` folder.

    `weights` is a folder with the backbone's weights, for machines with no network. `tile` is as for the
    `predict` command. Other keywords are the `trainer` settings `accelerator`, `devices` (one device, as in
    `[1]`) and `precision`.
    """
    if unknown := [name for name in trainer if name not in DEVICE_SETTINGS]:
        raise UserError(
            f"load() has no setting {unknown[0]}: it takes weights, tile, {', '.join(DEVICE_SETTINGS)}. "
            'Choose the device with accelerator="cpu", or accelerator="gpu" and devices=[1].'
        )
    devices = trainer.get("devices", 1)
    if devices in ("auto", -1):
        trainer["devices"] = 1
    elif devices != 1 and not (isinstance(devices, list | tuple) and len(devices) == 1):
        # Each further rank would run the caller's whole script again.
        raise UserError(f"load() runs on one device, not on devices={devices!r}: name it as in devices=[1].")
    if not isinstance(run, str | os.PathLike) or not os.fspath(run):
        raise UserError(f"load() takes the path of a run folder, not {run!r}.")

    from lcl_torch.predictor import Predictor

    return Predictor(Path(run).expanduser(), None if weights is None else os.fspath(weights), tile, **trainer)


@process_restored()
def _execute(command: str, settings: Mapping[str, Any], path: StrPath | None = None, **stages: Any) -> Path:
    from lcl_torch import config

    def value_of(value: object) -> str:
        if isinstance(value, list | tuple):
            return f"[{','.join(map(value_of, value))}]"
        return config.quoted(value) if isinstance(value, str | os.PathLike) else "null" if value is None else str(value)

    def overrides(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
        for key, value in values.items():
            if isinstance(value, Mapping) and key == "prompts":  # class names are no settings
                yield f"prompts={value_of([f'{name}: {words}' for name, words in value.items()])}"
            elif isinstance(value, Mapping):
                yield from overrides(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}={value_of(value)}"

    given = {**settings, **({} if path is None else {"data.path": path})}
    if command != "export" and not isinstance(given.get("logger"), str | Mapping | None):
        stages["logger"] = given.pop("logger")
    return config.execute(command, config.compose_config(command, list(overrides(given))), **stages)
