"""The trial's weights, kept with a model so that `start_from` can go on without having seen the held-out images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from lcl_torch.errors import UserError

FILE = "trial.safetensors"


@dataclass(frozen=True)
class Trial:
    weights: dict[str, np.ndarray]
    seen: np.ndarray  # uint64: the hashes of the images that it has learned from

    def save(self, model: Path) -> None:
        (model / FILE).write_bytes(save({**self.weights, "seen": self.seen}))

    @classmethod
    def read(cls, model: Path) -> "Trial | None":
        if not (model / FILE).exists():
            return None
        try:
            weights = load((model / FILE).read_bytes())
            return cls(weights, weights.pop("seen"))
        except (SafetensorError, KeyError) as error:
            raise UserError(f"{model / FILE} is damaged ({error}).") from error
