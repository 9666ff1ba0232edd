"""The Python calls."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lcl_torch.predictor import Predictor

if TYPE_CHECKING:
    StrPath = str | os.PathLike[str]


def train(path: "StrPath | None" = None, *, out: "StrPath", **settings: Any) -> Path:
    """Train on the tagged images at `path`, as `lcl-train` does, and return the run folder.

    Keywords are the command's settings. A string picks a group's choice (`detector="none"`), a dict
    sets its keys (`backbone={"size": 336}`), and dotted keys work too (`**{"localizer.K": 20}`).
    """
    from lcl_torch import config, pipeline

    def value_of(value: object) -> str:
        if isinstance(value, list | tuple):
            return f"[{','.join(map(value_of, value))}]"
        return config.quoted(value) if isinstance(value, str | os.PathLike) else "null" if value is None else str(value)

    def overrides(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
        for key, value in values.items():
            if isinstance(value, Mapping):
                yield from overrides(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}={value_of(value)}"

    given = {"out": out, **settings, **({} if path is None else {"data.path": path})}
    return pipeline.train(config.train_job(config.compose_config("train", list(overrides(given)))))


def load(run: "StrPath", *, weights: "StrPath | None" = None, **trainer: Any) -> Predictor:
    """The detector of a finished run, or of a copy of its `model` folder.

    `weights` is a folder with the backbone's weights, for machines with no network. Other keywords are
    the `trainer` settings `accelerator`, `devices` (one device, as in `[1]`) and `precision`.
    """
    return Predictor(Path(run).expanduser(), None if weights is None else os.fspath(weights), **trainer)
