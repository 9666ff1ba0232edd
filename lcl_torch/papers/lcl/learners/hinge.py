"""Scores and the hinge loss of many linear SVMs on the same points. A model is D weights and then a bias."""

import math

import torch
from torch import Tensor

CPU_CHUNK = 2**21  # values of `x` at a time, so that a CPU's second product finds them in its cache


def svm_scores(x: Tensor, models: Tensor) -> Tensor:
    """Points [..., N, D] and models [..., C, D + 1] to float32 scores [..., N, C], multiplied in the type of `x`."""
    return (x @ models[..., :-1].mT.to(x.dtype)).float().add_(models[..., None, :, -1])


def balanced(positive: Tensor, negative: Tensor) -> Tensor:
    """Targets [..., N, C] in which each model's positives weigh a half in all, and so do its negatives."""
    up, down = (side * (0.5 / side.sum(dim=-2, keepdim=True).clamp_min(1e-12)) for side in (positive, negative))
    return up.sub_(down)


def hinge_sums(x: Tensor, scores: Tensor, target: Tensor, knee: float = math.inf) -> tuple[Tensor, Tensor]:
    """The gradient [..., C, D + 1] and the loss [..., C] of points [..., N, D] with these scores [..., N, C].

    A `target` is the point's weight, signed by its side: 0 leaves it out. The loss is the squared hinge up to a
    slack of `knee`, and goes on from there in a straight line (the Huberized hinge).
    """
    sign = target.sign()
    slack = (1 - sign * scores).clamp_min_(0)
    slope = slack.clamp_max(knee)
    pull = target * slope
    gradient = torch.cat([(pull.to(x.dtype).mT.contiguous() @ x).float(), pull.sum(dim=-2)[..., None]], dim=-1)
    return gradient.mul_(-2), slack.mul_(2).sub_(slope).mul_(pull).mul_(sign).sum(dim=-2)


def svm_sums(x: Tensor, models: Tensor, target: Tensor, knee: float = math.inf) -> tuple[Tensor, Tensor]:
    """`hinge_sums` under these models."""
    # A slice of several matrices is not contiguous, and a product in bf16 would copy it.
    rows = max(512, CPU_CHUNK // x.shape[-1]) if x.is_cpu and x.ndim == 2 else x.shape[-2]
    gradient, loss = torch.zeros_like(models), torch.zeros_like(models[..., 0])
    weights = models[..., :-1].to(x.dtype)
    for points, own in zip(x.split(rows, dim=-2), target.split(rows, dim=-2), strict=True):
        # Transposed, as a CPU's product is slow if its last axis is short.
        scores = (weights @ points.mT).float().add_(models[..., -1:]).mT
        more_gradient, more_loss = hinge_sums(points, scores, own, knee)
        gradient, loss = gradient + more_gradient, loss + more_loss
    return gradient, loss
