"""Any network, by AdamW."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lcl_torch.learners.base import Learner, Sums

WARM_UP_SHARE = 0.05
MAX_GRADIENT_NORM = 2.0


class NetworkLearner(Learner):
    """`losses(batch)` gives named terms, already divided by the size of the global batch."""

    def __init__(
        self, network: nn.Module, losses: Callable[[Any], Sums], steps: int, rate: float, weight_decay: float
    ) -> None:
        super().__init__()
        self.network, self.losses, self.steps, self.rate = network, losses, steps, rate
        self.weights = list(network.parameters())
        matrices, others = [w for w in self.weights if w.ndim > 1], [w for w in self.weights if w.ndim <= 1]
        groups = [{"params": matrices, "weight_decay": weight_decay}, {"params": others, "weight_decay": 0.0}]
        self.optimizer = torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), fused=True)

    def sums(self, batch: Any) -> Sums:
        with torch.enable_grad():
            terms = self.losses(batch)
            gradients = torch.autograd.grad(torch.stack(list(terms.values())).sum(), self.weights)
        flat = torch.cat([gradient.flatten() for gradient in gradients])  # one all-reduce, not one a layer
        return {"gradient": flat, **{name: term.detach() for name, term in terms.items()}}

    def update(self, sums: Sums, batch: Any) -> None:
        gradient: Tensor = sums.pop("gradient")
        gradient *= (MAX_GRADIENT_NORM / gradient.norm()).clamp_max(1)
        for weight, part in zip(self.weights, gradient.split([w.numel() for w in self.weights]), strict=True):
            weight.grad = part.view_as(weight)
        progress = (self.steps_done + 0.5) / self.steps
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate * min(progress / WARM_UP_SHARE, (1 + math.cos(math.pi * progress)) / 2)
        self.optimizer.step()
        self.curves = sums

    def snapshot(self) -> dict[str, Any]:
        return {**super().snapshot(), "optimizer": self.optimizer.state_dict()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self.optimizer.load_state_dict(snapshot["optimizer"])
