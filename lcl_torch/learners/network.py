"""Any network, by AdamW and, for the matrices that are named, by Muon."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lcl_torch.learners.base import Learner, Sums
from lcl_torch.learners.muon import Muon

WARM_UP_SHARE = 0.05
MAX_GRADIENT_NORM = 2.0
MUON_BOOST = 2.5  # of its rate over AdamW's


class NetworkLearner(Learner):
    """`losses(batch)` gives named terms, already divided by the size of the global batch."""

    def __init__(
        self,
        network: nn.Module,
        losses: Callable[[Any], Sums],
        steps: int,
        rate: float,
        weight_decay: float,
        by_muon: Sequence[Tensor] = (),
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.network, self.losses, self.steps = network, losses, steps
        self.weights = list(network.parameters())
        rest = [w for w in self.weights if not any(w is other for other in by_muon)]
        matrices, others = [w for w in rest if w.ndim > 1], [w for w in rest if w.ndim <= 1]
        groups = [{"params": matrices, "weight_decay": weight_decay}, {"params": others, "weight_decay": 0.0}]
        self.descents: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), fused=True)]
        if by_muon:
            self.descents.append(Muon(by_muon, MUON_BOOST * rate, weight_decay, dtype))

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
        share = min(progress / WARM_UP_SHARE, (1 + math.cos(math.pi * progress)) / 2)
        for descent in self.descents:
            for group in descent.param_groups:
                group["lr"] = descent.defaults["lr"] * share
            descent.step()
        self.curves = sums

    def snapshot(self) -> dict[str, Any]:
        return {**super().snapshot(), "descents": [descent.state_dict() for descent in self.descents]}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        for descent, state in zip(self.descents, snapshot["descents"], strict=True):
            descent.load_state_dict(state)
