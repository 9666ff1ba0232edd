"""Keys and random numbers that follow from what is computed, not from who computes it."""

import hashlib
import json
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # keys are also needed where torch would take too long to load
    import torch


def key_of(*parts: object) -> str:
    """A 128-bit hex key of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def numpy_rng(*parts: object) -> np.random.Generator:
    return np.random.default_rng(int(key_of(*parts), 16))


def torch_rng(*parts: object, device: "torch.device | str" = "cpu") -> "torch.Generator":
    import torch

    return torch.Generator(device).manual_seed(int(key_of(*parts)[:15], 16))
