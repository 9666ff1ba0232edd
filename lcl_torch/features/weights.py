"""Pretrained timm models: from a folder, the local download cache, or huggingface.co."""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from lcl_torch.errors import UserError

RANDOM = "random"  # untrained weights, for timing and for tests
WEIGHTS_FILE = "model.safetensors"
RANDOM_FILLS = {"uniform_", "normal_", "kaiming_uniform_", "kaiming_normal_", "erfinv_"}


def find_weights(name: str, weights: str | None) -> Path | None:
    """The weights file of a timm model, downloaded on first use. None for random weights."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import timm

    if ":" in name or not timm.is_model(name):
        raise UserError(f"The backbone {name} is not a model that timm knows.")
    if weights == RANDOM:
        return None
    if weights is None:
        return _download(name)
    path = Path(weights).expanduser()
    file = path / WEIGHTS_FILE if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"The weights of the backbone {name} are not at {file}.")
    return file


def _download(name: str) -> Path:
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it warns at every retry
    try:
        repository: Any = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)
        repository += name if repository.endswith("/") else ""
        cached = try_to_load_from_cache(repository, WEIGHTS_FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # timm, the hub and its HTTP client each have errors of their own
        raise UserError(
            f"The backbone {name} could not be downloaded from huggingface.co ({type(error).__name__}): "
            f"check its name and the network, or pass backbone.weights=FOLDER with its {WEIGHTS_FILE}."
        ) from error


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
