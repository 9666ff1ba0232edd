"""The user's Lightning loggers and callbacks: named by `_target_` in the settings, or given as objects."""

import pkgutil
from typing import Any

from lcl_torch.errors import UserError
from lcl_torch.outputs.dashboard_settings import LoggerSettings

LOGGER_METHODS = ("log_hyperparams", "log_metrics", "finalize")  # Lightning's two packages each have a base class


def named_logger(node: dict[str, Any]) -> LoggerSettings:
    kind, options = _class_and_options(node, "logger")
    _require_logger(kind)
    return LoggerSettings(kind, options)


def checked_logger(logger: object) -> object:
    _require_logger(type(logger))
    return logger


def _require_logger(kind: type) -> None:
    if not all(hasattr(kind, method) for method in LOGGER_METHODS):
        raise UserError(f"logger takes a Lightning logger, or the name of a choice: not a {kind.__name__}.")


def named_callback(node: object, name: str) -> object:
    kind, options = _class_and_options(node, name)
    try:
        return checked_callback(kind(**options))
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} cannot be made: {str(error).rstrip('.')}.") from error


def checked_callback(callback: object) -> object:
    from pytorch_lightning.callbacks import Callback, Checkpoint, EarlyStopping, ProgressBar

    if not isinstance(callback, Callback):
        raise UserError(f"callbacks takes objects of pytorch_lightning.Callback, not {callback!r}.")
    if isinstance(callback, Checkpoint | EarlyStopping | ProgressBar):
        raise UserError(
            f"{type(callback).__name__} cannot be among the callbacks: a run saves its state, counts its steps "
            "and shows its progress by itself."
        )
    return callback


def _class_and_options(node: object, name: str) -> tuple[type, dict[str, Any]]:
    if not isinstance(node, dict) or not isinstance(target := node.get("_target_"), str):
        raise UserError(f"{name} names no class: pass +{name}._target_=MODULE.CLASS.")
    try:
        kind = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{name}._target_={target} cannot be imported: {error}.") from error
    if not isinstance(kind, type):
        raise UserError(f"{name}._target_={target} is not a class.")
    return kind, {key: value for key, value in node.items() if key != "_target_"}
