"""Muon (Jordan et al., 2024): momentum whose singular values are all set to about 1.

`torch.optim.Muon` always multiplies in bf16, which takes half a second a step on a CPU without it, and it takes
neither convolutions nor several matrices at once.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.95
QUINTIC, ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # of Newton and Schulz's iteration
ADAM_SIZE = 0.2  # the root mean square of a usual AdamW update, so that the two can share a rate


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """[B, rows, columns]: the same singular vectors, with singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, dtype).mT
    x, (a, b, c) = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)).to(dtype), QUINTIC
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Weights of one shape are a group, and are orthogonalized together in `dtype`."""

    def __init__(self, weights: Sequence[Tensor], rate: float, weight_decay: float, dtype: torch.dtype) -> None:
        shapes = dict.fromkeys(weight.shape for weight in weights)
        groups = [{"params": [weight for weight in weights if weight.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": rate, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights, rate = group["params"], group["lr"]
            gradient = torch.stack([weight.grad for weight in weights]).flatten(2)
            velocity = self.state[weights[0]].setdefault("velocity", torch.zeros_like(gradient))
            ahead = gradient.lerp_(velocity.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            length = rate * ADAM_SIZE * max(gradient.shape[1:]) ** 0.5
            for weight, direction in zip(weights, orthogonalize(ahead, self.dtype), strict=True):
                weight.mul_(1 - rate * group["weight_decay"]).sub_(direction.reshape(weight.shape), alpha=length)
