"""Train any network by AdamW, and chosen matrices by Muon, with a linear warm-up and a cosine decay."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ChainedScheduler, CosineAnnealingLR, LinearLR

from lcl_torch.learners.muon import Muon
from lcl_torch.runtime.learner import Learner, Sums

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
        self.network, self.losses = network, losses
        self.weights = list(network.parameters())
        rest = [w for w in self.weights if not any(w is other for other in by_muon)]
        matrices, others = [w for w in rest if w.ndim > 1], [w for w in rest if w.ndim <= 1]
        groups = [{"params": matrices, "weight_decay": weight_decay}, {"params": others, "weight_decay": 0.0}]
        self.own_optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), fused=True)
        ]
        if by_muon:
            self.own_optimizers.append(Muon(by_muon, MUON_BOOST * rate, weight_decay, dtype))
        warm_up = max(1, round(WARM_UP_SHARE * steps))
        self.schedulers = [
            ChainedScheduler([LinearLR(own, 1 / warm_up, total_iters=warm_up), CosineAnnealingLR(own, steps)])
            for own in self.own_optimizers
        ]

    def sums(self, batch: Any) -> Sums:
        with torch.enable_grad():
            terms = self.losses(batch)
            gradients = torch.autograd.grad(torch.stack(list(terms.values())).sum(), self.weights)
        flat = torch.cat([gradient.flatten() for gradient in gradients])  # one all-reduce, not one a layer
        return {"gradient": flat, **{name: term.detach() for name, term in terms.items()}}

    def update(self, sums: Sums, batch: Any) -> None:
        gradient: Tensor = sums.pop("gradient")
        for weight, part in zip(self.weights, gradient.split([w.numel() for w in self.weights]), strict=True):
            weight.grad = part.view_as(weight)
        nn.utils.clip_grads_with_norm_(self.weights, MAX_GRADIENT_NORM, gradient.norm())
        for optimizer, scheduler in zip(self.own_optimizers, self.schedulers, strict=True):
            optimizer.step()
            scheduler.step()
        self.curves = sums

    def snapshot(self) -> dict[str, Any]:
        return {
            **super().snapshot(),
            "optimizers": [optimizer.state_dict() for optimizer in self.own_optimizers],
            "schedulers": [scheduler.state_dict() for scheduler in self.schedulers],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        for optimizer, state in zip(self.own_optimizers, snapshot["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        for scheduler, state in zip(self.schedulers, snapshot["schedulers"], strict=True):
            scheduler.load_state_dict(state)
