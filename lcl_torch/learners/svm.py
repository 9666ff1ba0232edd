"""Many linear SVMs at once, each on a table of examples that stays the same from step to step."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.learners.base import Learner, Sums

ROUNDING = 0.3  # the hinge is a parabola over this much of the margin
PROBING_STEPS = 4  # spent on measuring the curvature before the first move


class Table(NamedTuple):
    x: Tensor  # [G, N, D], in the type of matrix products. Centred columns converge sooner.
    y: Tensor  # [G, N]: 1, -1, or 0 for an empty slot


class SupportVectorMachines(Learner):
    """Each of G rows minimises ½ |w − prior|² + `cost` × Σ hinge(y × w·x) subject to w ≥ floor.

    The method is Nesterov's. Its step comes from the largest eigenvalue of xᵀx, which power iteration
    finds within the same two matrix products that give the gradient.
    """

    weights: Tensor  # [G, D]
    ahead: Tensor  # where the next gradient is taken
    probe: Tensor  # tends to the top eigenvector

    def __init__(self, weights: Tensor, prior: Tensor, floor: Tensor, cost: Tensor) -> None:
        super().__init__()
        self.prior, self.floor, self.cost = prior, floor, cost[:, None]
        self.register_buffer("weights", weights.clone())
        self.register_buffer("ahead", weights.clone())
        self.register_buffer("probe", F.normalize(torch.ones_like(weights), dim=1))

    def sums(self, batch: Table) -> Sums:
        x, y = batch
        score, along = (torch.stack([self.ahead, self.probe], dim=1).to(x.dtype) @ x.mT).float().unbind(1)
        shortfall = (1 - y * score) * y.abs()
        slope = (shortfall / ROUNDING).clamp(0, 1)
        gradient, bend = (torch.stack([-y * slope, along * y.abs()], dim=1).to(x.dtype) @ x).float().unbind(1)
        return {"gradient": gradient, "bend": bend, "loss": (slope * (shortfall - slope * ROUNDING / 2)).sum(dim=1)}

    def update(self, sums: Sums, batch: Table) -> None:
        self.probe = F.normalize(sums["bend"], dim=1)
        self.curves = {"objective": self.cost[:, 0] @ sums["loss"] + (self.ahead - self.prior).square().sum() / 2}
        if self.steps_done < PROBING_STEPS:
            return
        curvature = 1 + self.cost / ROUNDING * sums["bend"].norm(dim=1, keepdim=True)
        gradient = self.ahead - self.prior + self.cost * sums["gradient"]
        moved = (self.ahead - gradient / curvature).maximum(self.floor)
        momentum = (curvature.sqrt() - 1) / (curvature.sqrt() + 1)
        self.weights, self.ahead = moved, moved + momentum * (moved - self.weights)
