"""From Hydra's settings to jobs. With `cli.py`, the only code that knows Hydra."""

import os
import re
import types
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.utils import get_object
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lcl_torch.errors import UserError

if TYPE_CHECKING:
    from lcl_torch.jobs import EvaluateJob, PredictJob, TrainJob

_PACKAGE = Path(__file__).parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # a wheel, or a checkout
CONFIG_ERRORS = (HydraException, OmegaConfBaseException)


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
    return UserError(f"The settings cannot be read: {lines[0].rstrip('.')}.")


def compose_config(command: str, overrides: Sequence[str]) -> DictConfig:
    """A command's settings, leaving any Hydra application that calls this undisturbed."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            return compose(command, list(overrides))
    except CONFIG_ERRORS as error:
        raise explain(error) from error
    finally:
        GlobalHydra.instance().hydra = callers


def _fits(value: object, hint: Any) -> bool:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, member) for member in members)
    if origin is typing.Literal:
        return value in members
    if origin in (list, Sequence):
        return isinstance(value, list) and all(_fits(item, members[0]) for item in value)
    if hint in (int, float, bool, str, types.NoneType):
        return type(value) is hint or (hint is float and type(value) is int)
    return True


def call(target: Any, settings: dict[str, Any], prefix: str) -> Any:
    """Call `target` with settings checked against its type hints. Groups with a `_target_` are built first."""
    hints = typing.get_type_hints(target)
    for name, value in settings.items():
        if name not in hints:
            raise UserError(f"There is no setting called {prefix}{name}: --help lists them all.")
        if not _fits(value, hints[name]):
            expected = getattr(hints[name], "__name__", "") if isinstance(hints[name], type) else hints[name]
            raise UserError(f"{prefix}{name}={value} is not valid: it takes {str(expected).replace('typing.', '')}.")
    return target(**{name: build(value, f"{prefix}{name}") for name, value in settings.items()})


def build(node: Any, name: str) -> Any:
    """The object that a group of settings describes; None for `_target_: null`; any other value as it is."""
    if not isinstance(node, dict) or "_target_" not in node:
        return node
    settings = {key: value for key, value in node.items() if key != "_target_"}
    return call(get_object(node["_target_"]), settings, f"{name}.") if node["_target_"] else None


def _path(value: object) -> Path | None:
    return None if value is None else Path(str(value)).expanduser().absolute()


def _required(settings: dict[str, Any], name: str, example: str) -> Any:
    if settings[name] is None:
        raise UserError(f"The setting {name} is needed: pass {name}={example}.")
    return settings[name]


def _shared(settings: dict[str, Any]) -> dict[str, Any]:
    from lcl_torch.features.cache import cache_folder

    plain = {name: settings[name] for name in ("overwrite", "min_score", "seed", "trainer")}
    return {**plain, "out": _path(settings["out"]), "cache": cache_folder(settings["cache"]), "config": settings}


def _resolve(config: DictConfig) -> dict[str, Any]:
    return typing.cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))


def train_job(config: DictConfig) -> "TrainJob":
    settings = _resolve(config)
    _required(settings, "out", "DIR")
    from lcl_torch.jobs import TrainJob

    groups = {name: settings[name] for name in ("data", "backbone", "localizer", "detector")}
    return call(TrainJob, _shared(settings) | groups, "")


def evaluate_job(config: DictConfig) -> "EvaluateJob":
    settings = _resolve(config)
    own = {"run": _path(_required(settings, "run", "DIR")), "weights": settings["backbone"]["weights"]}
    from lcl_torch.jobs import EvaluateJob

    return call(EvaluateJob, _shared(settings) | own | {"data": settings["data"]}, "")


def predict_job(config: DictConfig) -> "PredictJob":
    settings = _resolve(config)
    own = {"run": _path(_required(settings, "run", "DIR")), "weights": settings["backbone"]["weights"]}
    own["images"] = _required(settings, "images", "PATH")
    _required(settings, "out", "DIR")
    from lcl_torch.jobs import PredictJob

    return call(PredictJob, _shared(settings) | own, "")
