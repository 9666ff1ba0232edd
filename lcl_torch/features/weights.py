"""Pretrained models: from a folder, the local download cache, or huggingface.co."""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from lcl_torch.errors import UserError

RANDOM = "random"  # untrained weights, for timing and for tests
WEIGHTS_FILE = "model.safetensors"
RANDOM_FILLS = {"uniform_", "normal_", "kaiming_uniform_", "kaiming_normal_", "erfinv_"}


def require_known(name: str) -> None:
    import timm

    if ":" in name or not timm.is_model(name):
        raise UserError(f"The backbone {name} is not a model that timm knows.")


def find_weights(name: str, weights: str | None, revision: str | None = None) -> Path | None:
    """The weights file of a timm model, downloaded on first use. None for random weights."""
    require_known(name)
    if weights == RANDOM:
        return None
    if weights is None:
        way_out = f"pass backbone.weights=FOLDER with its {WEIGHTS_FILE}"
        return download(_repository(name), WEIGHTS_FILE, revision, what=f"The backbone {name}", way_out=way_out)
    path = Path(weights).expanduser()
    file = path / WEIGHTS_FILE if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"The weights of the backbone {name} are not at {file}.")
    return file


def _repository(name: str) -> str:
    import timm

    try:
        repository = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)
    except RuntimeError:  # an unknown tag after the dot
        repository = None
    if not repository:
        raise UserError(f"timm has no pretrained weights for the backbone {name}: pass backbone.weights=FOLDER.")
    return repository + name if repository.endswith("/") else repository


def download(repository: str, file: str, revision: str | None = None, *, what: str = "", way_out: str = "") -> Path:
    """A file of a repository on huggingface.co, at a commit or else the latest. A cached one needs no network.

    `what` names it in the error, and `way_out` says there what to do without a network.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        with _quiet_hub():
            return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the hub and its HTTP client each have errors of their own
        raise UserError(
            f"{what or f'{file} of {repository}'} could not be downloaded from huggingface.co "
            f"({type(error).__name__}): check its name and the network{way_out and f', or {way_out}'}."
        ) from error


@contextmanager
def _quiet_hub() -> Iterator[None]:
    """No warning at every retry, and no telemetry unless the user has chosen. The hub reads its variable on import."""
    from huggingface_hub import constants

    logger = logging.getLogger("huggingface_hub")
    level, disabled = logger.level, constants.HF_HUB_DISABLE_TELEMETRY
    logger.setLevel(logging.ERROR)
    constants.HF_HUB_DISABLE_TELEMETRY = disabled or "HF_HUB_DISABLE_TELEMETRY" not in os.environ
    try:
        yield
    finally:
        logger.setLevel(level)
        constants.HF_HUB_DISABLE_TELEMETRY = disabled


def revision_of(file: Path | None) -> str | None:
    """The commit that a downloaded file is of, which the hub's cache keeps in its path. None for any other file."""
    found = file and re.search(r"/models--[^/]+/snapshots/([0-9a-f]{40})/", file.as_posix())
    return found[1] if found else None


def checksum(file: Path | None) -> str:
    if file is None:
        return RANDOM
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


class _NoRandomStart(TorchFunctionMode):
    """Weights that a file will replace start as NaN: that is quicker than drawing them, and shows any that it lacks."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in RANDOM_FILLS:
            return nn.init.constant_(args[0] if args else kwargs["tensor"], torch.nan)
        return func(*args, **(kwargs or {}))


def create_model(name: str, file: Path | None, **options: Any) -> nn.Module:
    """The frozen model, without its classifier."""
    import timm

    try:
        with torch.random.fork_rng(devices=[]), _NoRandomStart() if file else nullcontext():
            torch.default_generator.manual_seed(0)
            model = timm.create_model(
                name,
                pretrained=file is not None,
                pretrained_cfg_overlay={"file": str(file), "custom_load": False} if file else None,
                num_classes=0,
                **options,
            )
    except Exception as error:  # safetensors and torch each have errors of their own
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{file or RANDOM} does not load as the backbone {name}: {cause}") from error
    for key, values in model.named_parameters():  # timm passes over missing weights when it drops a classifier
        if values.flatten()[:1].isnan().any():
            raise UserError(f"{file} does not load as the backbone {name}: it has no {key}.")
    return model.eval().requires_grad_(False)
