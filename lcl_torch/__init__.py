"""Boxes and an object detector from image tags alone."""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

# Imported on first use, so that the command line starts without loading torch.
_HOMES = {
    "KMeans": "papers.lcl.learners.estimators",
    "LinearSVM": "papers.lcl.learners.estimators",
    "PLSA": "papers.lcl.learners.estimators",
    "UserError": "errors",
    "evaluate": "api",
    "export": "api",
    "load": "api",
    "train": "api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
