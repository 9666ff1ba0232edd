"""From Hydra's settings to jobs. With `cli.py` and `plugins.py`, the only code that knows Hydra.

Whatever can be refused without loading torch is refused before a stage's settings are built.

Settings are checked against type hints here. OmegaConf 2.3's structured configs take neither `Literal` nor a union
with a list, and they convert a wrong value (7 to true) where this refuses it.
"""

import os
import re
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, OverrideParseException
from hydra.utils import get_object
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lcl_torch.data.images import find_images
from lcl_torch.data.video import checked_every
from lcl_torch.detectors.operating_point import OperatingPoint
from lcl_torch.errors import UserError
from lcl_torch.jobs import EvaluateJob, Job, PredictJob, TrainJob
from lcl_torch.lightning_parts import checked_callback, checked_logger, named_callback, named_logger
from lcl_torch.outputs.exports.export import ExportJob, Exports, export
from lcl_torch.outputs.folder import refuse_taken
from lcl_torch.plugins import check_stage, offer_plugins
from lcl_torch.runtime.cache import cache_folder, clear_cache, describe_cache
from lcl_torch.tiles.setting import checked_side, checked_tile

_PACKAGE = Path(__file__).parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # a wheel, or a checkout
CONFIG_ERRORS = (HydraException, OmegaConfBaseException)
MOST_HELD_OUT = 0.5
PROTOCOLS = ("auto", "voc07", "voc", "coco", "ilsvrc")
TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", types.NoneType: "null"}

Settings = dict[str, Any]


def quoted(text: str | os.PathLike[str]) -> str:
    """Text as an override's value, such that Hydra's grammar and interpolation both leave it alone."""
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", os.fspath(text))
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), text) + "'"


def explain(error: Exception) -> UserError:
    """One of `CONFIG_ERRORS` as one sentence."""
    lines = str(error).strip().splitlines()
    if lines[0].startswith("Could not override '") and "'." in lines[0]:
        return UserError(f"There is no setting called {lines[0].split(chr(39))[1]}: --help lists them all.")
    if options := [line.strip() for line in lines if line.startswith("\t") and "provider=" not in line]:
        return UserError(f"{lines[0].rpartition(': ')[2]}: the choices are {', '.join(options)}.")
    if isinstance(error, OverrideParseException) and "=" not in error.override:
        return UserError(f"{error.override} is not a setting: write each as key=value, as --help shows.")
    if ambiguous := re.match("Ambiguous value for argument '(.*)'", lines[0]):
        return UserError(f"{ambiguous[1]} has several values: put a list in brackets, or add -m to run each in turn.")
    return UserError(f"The settings cannot be read: {lines[0].rstrip('.')}.")


def prepare_groups(overrides: Sequence[str]) -> None:
    """Before Hydra reads the overrides: add the plug-ins, and refuse a choice that would end in its ValueError."""
    for group, _, value in (override.partition("=") for override in overrides):
        if group.isidentifier() and re.fullmatch(r"(?i)null|true|false|[\d.]+", value) and (CONF / group).is_dir():
            choices = sorted(file.stem for file in (CONF / group).glob("*.yaml"))
            raise UserError(f"{group}={value} is not valid: the choices are {', '.join(choices)}.")
    offer_plugins(overrides)


def compose_config(command: str, overrides: Sequence[str]) -> DictConfig:
    """A command's settings, leaving any Hydra application that calls this undisturbed."""
    prepare_groups(overrides)
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            return compose(command, list(overrides))
    except CONFIG_ERRORS as error:
        raise explain(error) from error
    finally:
        GlobalHydra.instance().hydra = callers


def resolve(config: DictConfig) -> Settings:
    settings = typing.cast(Settings, OmegaConf.to_container(config, resolve=True))
    if settings.get("data", {}).get("path") == "":  # as from an unset variable; it would mean the current folder
        raise UserError("data.path is empty: give a folder or a file.")
    return settings


def _fits(value: object, hint: Any) -> bool:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, member) for member in members)
    if origin is typing.Literal:
        return value in members
    if origin in (list, Sequence):
        return isinstance(value, list) and all(_fits(item, members[0]) for item in value)
    if hint in TYPE_NAMES:
        return type(value) is hint or (hint is float and type(value) is int)
    return True


def _in_words(hint: Any) -> str:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin in (list, Sequence):
        return f"a list in brackets, each item {_in_words(members[0])}"
    return " or ".join(map(_in_words, members)) if members else TYPE_NAMES.get(hint, str(hint))


def _check(name: str, value: object, hint: Any) -> None:
    if not _fits(value, hint):
        raise UserError(f"{name}={value} is not valid: it takes {_in_words(hint)}.")


def call(target: Any, settings: Settings, prefix: str) -> Any:
    """Call `target` with settings checked against its type hints. Groups with a `_target_` are built first."""
    hints = typing.get_type_hints(target)
    for name, value in settings.items():
        if name not in hints:
            raise UserError(f"There is no setting called {prefix}{name}: --help lists them all.")
        _check(prefix + name, value, hints[name])
    return target(**{name: build(value, f"{prefix}{name}") for name, value in settings.items()})


def build(node: Any, name: str) -> Any:
    """The object that a group of settings describes; None for `_target_: null`; any other value as it is."""
    if not isinstance(node, dict) or "_target_" not in node:
        return node
    settings = {key: value for key, value in node.items() if key != "_target_"}
    return call(get_object(node["_target_"]), settings, f"{name}.") if node["_target_"] else None


def _path(value: object) -> Path | None:
    return None if value in (None, "") else Path(str(value)).expanduser().absolute()


def _required(settings: Settings, name: str, example: str = "DIR") -> Path:
    if not (path := _path(settings[name])):
        raise UserError(f"The setting {name} is needed: pass {name}={example}.")
    return path


def _existing(name: str, value: object) -> Path | None:
    if (path := _path(value)) and not path.exists():
        raise UserError(f"{name}={path} does not exist.")
    return path


def _refuse_empty(path: Path | None) -> None:
    """A folder without a single file. Whether its files are images is for the readers to say."""
    if path and path.is_dir() and all(entry.is_dir() and not entry.is_symlink() for entry in path.rglob("*")):
        raise UserError(f"{path} holds no images.")


def _exports(settings: Settings) -> Exports:
    _check("overwrite", settings["overwrite"], bool)
    _check("min_score", least := settings["min_score"], float | None)
    if not 0 <= (least or 0) <= 1 and not settings.get("detections"):  # another tool may score otherwise
        raise UserError(f"min_score={least} is not valid: scores lie between 0 and 1.")
    formats = [settings["export"]] if isinstance(settings["export"], str) else settings["export"]
    return call(Exports, {"export": formats, **{name: settings[name] for name in ("export_images", "draw")}}, "")


def _logger(node: Settings) -> Any:
    own = node["_target_"] is None or str(node["_target_"]).startswith("lcl_torch.")
    return build(node, "logger") if own else named_logger(node)


def _callbacks(nodes: object) -> list[object]:
    if not isinstance(nodes, dict):
        raise UserError(f"callbacks={nodes} is not valid: add each as +callbacks.NAME._target_=MODULE.CLASS.")
    return [named_callback(node, f"callbacks.{name}") for name, node in nodes.items()]


def _with_objects(job: Job, logger: object, callbacks: Sequence[object]) -> Job:
    """The record names their classes only: a `repr` may hold an address in memory, or a key."""
    if logger is not None:
        job = replace(job, logger=checked_logger(logger))
        job.config["logger"] = {"object": type(logger).__qualname__}
    for at, callback in enumerate(callbacks):
        job = replace(job, callbacks=[*job.callbacks, checked_callback(callback)])
        job.config["callbacks"][f"object_{at}"] = {"object": type(callback).__qualname__}
    return job


def _shared(settings: Settings, trains: bool) -> Settings:
    """The fields of `Job`."""
    plain = {name: settings[name] for name in ("overwrite", "min_score", "seed", "report", "trainer")}
    plain |= {"logger": _logger(settings["logger"]), "callbacks": _callbacks(settings.get("callbacks", {}))}
    places = {"out": _path(settings["out"]), "cache": cache_folder(settings["cache"])}
    job = call(Job, plain | places | {"exports": _exports(settings), "config": settings}, "")
    for name, hint in {"num_nodes": int, "enable_progress_bar": bool}.items():
        _check(f"trainer.{name}", job.trainer[name], hint)
    for name in job.trainer.keys() - OmegaConf.load(CONF / "trainer/default.yaml"):
        raise UserError(f"There is no setting called trainer.{name}: --help lists them all.")
    if (formats := job.exports.of_model.export) and not trains:
        raise UserError(f"export={formats[0]} writes a model: use lcl-export run=DIR export={formats[0]}.")
    _refuse_empty(_existing("data.path", settings.get("data", {}).get("path")))
    if job.out:
        refuse_taken(job.out, job.overwrite, trains, job.exports.folders)
    return vars(job)


def train_job(config: DictConfig, **objects: Any) -> TrainJob:
    """`objects` stand in for a group's settings. Their `refiners` is a list of objects and names."""
    settings = resolve(config)
    _required(settings, "out")
    shared, reading = _shared(settings, trains=True), dict(settings["data"])
    most, boxes = reading.pop("max_per_class"), _existing("boxes", settings["boxes"])
    for name, what in {"boxes": "a folder or a file", "start_from": "a run's folder"}.items():
        if settings[name] == "":  # as from an unset variable
            raise UserError(f"{name} is empty: give {what}, or leave it out.")
    shared |= _holding_out(settings) | {"start_from": _existing("start_from", settings["start_from"])}
    if most is not None and not (_fits(most, int) and most > 0):
        raise UserError(f"data.max_per_class={most} is not valid: it takes a whole number above 0, or null.")
    if most and settings["detector"]["_target_"] is None and "detector" not in objects:
        raise UserError("data.max_per_class needs a detector to box the other images with: leave out detector=none.")
    if settings["prompts"] and "prompts" not in settings["localizer"]:
        raise UserError("prompts are read by localizer=proposals alone, and this run has another localizer.")
    tile, stages = checked_side(settings["tile"]), {"data": build(reading, "data")}
    for name in ("backbone", "audit", "localizer", "detector"):
        stages[name] = _given(objects[name], name, settings, name) if name in objects else build(settings[name], name)
    _refuse_unexportable(shared["exports"], stages["detector"])
    named: Settings = settings.pop("refiners", {})
    refiners = []
    for at, own in enumerate(objects.get("refiners", named)):
        if isinstance(own, str):
            settings.setdefault("refiners", {})[own] = named[own]
            refiners.append(build(named[own], f"refiners.{own}"))
        else:
            refiners.append(_given(own, "refiners", settings.setdefault("refiners", {}), f"object_{at}"))
    return TrainJob(**shared, **stages, boxes=boxes, refiners=refiners, max_per_class=most, tile=tile)


def _holding_out(settings: Settings) -> Settings:
    point = call(OperatingPoint, {name: settings[name] for name in ("target_recall", "max_false_alarms")}, "")
    if not (_fits(share := settings["held_out"], float) and 0 <= share <= MOST_HELD_OUT):
        raise UserError(f"held_out={share} is not valid: it takes a share from 0 to {MOST_HELD_OUT}.")
    if point and settings["min_score"] is not None:
        raise UserError(f"{point} cannot go with min_score, as each sets the threshold.")
    return {"held_out": share, "operating_point": point}


def _refuse_unexportable(exports: Exports, trainer: object) -> None:
    """Before training, where it is known. What a plug-in trains shows only afterwards."""
    if (formats := exports.of_model.export) and trainer is None:
        raise UserError(f"export={formats[0]} writes a detector: leave out detector=none.")
    if exports.onnx and type(trainer).__module__.startswith("lcl_torch.papers."):
        raise UserError("The papers' detectors cannot be exported to ONNX: only detector=head and head_quick can.")


def _given(stage: object, group: str, record: Settings, key: str) -> Any:
    """Check a stage that was given as an object, and note it in the run's record of settings."""
    if isinstance(stage, type):
        raise UserError(f"{stage.__name__} is a class: pass {group} an object of it, as in {stage.__name__}().")
    check_stage(stage, group)
    record[key] = {"object": repr(stage)}
    return stage


def evaluate_job(config: DictConfig) -> EvaluateJob:
    settings = resolve(config)
    run, detections = (_existing(name, settings[name]) for name in ("run", "detections"))
    if bool(run) == bool(detections):
        raise UserError("Say what to score: pass either run=DIR or detections=FILE.")
    shared, protocol, iou = _shared(settings, trains=False), settings["protocol"], settings["iou"]
    if detections and shared["exports"].folders:
        raise UserError("export and draw write a run's own boxes, so they cannot go with detections=FILE.")
    if detections:
        _required(settings, "out")
    if protocol not in PROTOCOLS:
        raise UserError(f"protocol={protocol} is not known: the choices are {', '.join(PROTOCOLS)}.")
    if not (_fits(iou, float) and 0 < iou <= 1):
        raise UserError(f"iou={iou} is not valid: it takes a number above 0, up to 1.")
    tile = checked_tile(settings["tile"])
    if detections and isinstance(tile, int):
        raise UserError("tile is for a run's detector, so it cannot go with detections=FILE.")
    own = {"run": run, "detections": detections, "protocol": None if protocol == "auto" else protocol, "iou": iou}
    return EvaluateJob(**shared, **own, tile=tile, weights=_weights(settings), data=build(settings["data"], "data"))


def predict_job(config: DictConfig) -> PredictJob:
    settings = resolve(config)
    run, images = _required(settings, "run"), _required(settings, "images", "PATH")
    _required(settings, "out")
    _existing("run", run)
    _refuse_empty(images)
    if not images.exists():
        find_images(str(settings["images"]))  # refuses it, unless it is a pattern that matches
    shared, tile = _shared(settings, trains=False), checked_tile(settings["tile"])
    own: Settings = {"images": str(settings["images"]), "every": checked_every(settings["every"]), "tile": tile}
    return PredictJob(**shared | own, run=run, weights=_weights(settings))


def export_job(config: DictConfig) -> ExportJob:
    settings = resolve(config)
    run, images, exports = _required(settings, "run"), _existing("images", settings["images"]), _exports(settings)
    out = _path(settings["out"]) or run
    return ExportJob(run, out, images, settings["overwrite"], settings["min_score"], exports, _weights(settings))


def tend_cache(config: DictConfig) -> Path:
    settings = resolve(config)
    _check("clear", settings["clear"], bool)
    if not (folder := cache_folder(settings["cache"])):
        raise UserError("cache=none keeps nothing: pass cache=DIR, or leave it out for the usual folder.")
    if settings["cache"] != "auto" and not folder.is_dir():
        raise UserError(f"cache={folder} is not a folder.")
    print(clear_cache(folder) if settings["clear"] else describe_cache(folder))
    return folder


def check_data(config: DictConfig) -> Path:
    settings = resolve(config)
    _check("overwrite", settings["overwrite"], bool)
    data = build({name: value for name, value in settings["data"].items() if name != "max_per_class"}, "data")
    from lcl_torch.check import check

    return check(data, _path(settings["out"]), settings["overwrite"])


def _weights(settings: Settings) -> str | None:
    _check("backbone.weights", settings["backbone"]["weights"], str | None)
    return settings["backbone"]["weights"]


def execute(
    command: str, config: DictConfig, logger: object = None, callbacks: Sequence[object] = (), **objects: Any
) -> Path:
    """Run a command with its settings, and return the folder of its results."""
    if command == "cache":
        return tend_cache(config)
    if command == "check":
        return check_data(config)
    if command == "export":
        return export(export_job(config))
    makers: dict[str, Callable[..., Job]] = {
        "train": train_job,
        "evaluate": evaluate_job,
        "predict": predict_job,
    }
    job = _with_objects(makers[command](config, **objects), logger, callbacks)
    work = import_module("lcl_torch.pipeline" if command == "train" else "lcl_torch.inference")  # one loads Lightning
    return getattr(work, command)(job)
