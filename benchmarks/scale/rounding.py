"""What bf16 products and 8-bit tokens cost in CorLoc. Run as a program, this is `lcl-train` without them."""

from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.scale.commands import ON_CPU, Figures, Trial, corloc_of, measure, python, train


def cost(trial: Trial) -> Figures:
    settings = [*ON_CPU, "detector=none", "audit=none", "report=false", *(trial.settings or ["data=demo"])]
    rounded, exact = trial.scratch / "rounded", trial.scratch / "exact"
    train(rounded, *settings)
    measure(
        python("-m", __name__, f"out={exact}", f"cache={trial.scratch / 'cache'}", *settings, "trainer.precision=32")
    )
    return {"default": corloc_of(rounded), "unrounded": corloc_of(exact)}


def _as_floats(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.half(), torch.ones_like(x[..., :1], dtype=torch.float32)


if __name__ == "__main__":
    from lcl_torch import cli
    from lcl_torch.features import backbone

    # Under another title they cannot be taken for the usual tokens, whichever cache they are put in.
    with patch.object(backbone, "quantize", _as_floats), patch.object(backbone.Backbone, "title", "unrounded features"):
        cli.train()
