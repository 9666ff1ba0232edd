"""Stages from other packages: found by entry point, or given as objects. Nothing is imported until it is named."""

import re
from collections.abc import Sequence
from dataclasses import MISSING, fields, is_dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from hydra.core.config_store import ConfigStore

from lcl_torch.errors import UserError

METHODS = {"localizer": ("needs", "localize"), "refiners": ("refine",), "detector": ("needs", "train")}  # by group


def offer_plugins(overrides: Sequence[str]) -> None:
    """Add the installed plug-ins to the choices of each group that the overrides choose from."""
    for group, _, value in (override.partition("=") for override in overrides):
        for plugin in entry_points(group=f"lcl_torch.{group}") if group in METHODS else ():
            node = _settings(plugin, group) if plugin.name in re.findall(r"[\w.-]+", value) else {}
            ConfigStore.instance().store(plugin.name, {plugin.name: node} if group == "refiners" else node, group)


def _settings(plugin: EntryPoint, group: str) -> dict[str, Any]:
    """What a file in conf/ would hold: the class, and its fields' defaults."""
    try:
        stage = plugin.load()
    except (ImportError, AttributeError) as error:
        raise UserError(f"The plug-in {plugin.name} ({plugin.value}) cannot be imported: {error}.") from error
    check_stage(stage, group)
    settings = {"_target_": f"{plugin.module}.{plugin.attr}"}
    for field in fields(stage):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        settings[field.name] = "???" if default is MISSING else default  # Hydra's mark of a required value
    return settings


def check_stage(stage: object, group: str) -> None:
    """Saved state is keyed by a stage's `repr`, and only a dataclass's is sure to show every setting."""
    if not (is_dataclass(stage) and all(hasattr(stage, method) for method in METHODS[group])):
        raise UserError(
            f"{stage!r} does not fit {group}=, which takes a dataclass with {' and '.join(METHODS[group])}."
        )
