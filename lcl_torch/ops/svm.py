"""Many linear SVMs on the same points, with the squared hinge loss. A model is D weights and then a bias."""

import torch
import torch.nn.functional as F
from torch import Tensor

CPU_CHUNK, GPU_CHUNK = 2**21, 2**30  # values of `x` at a time, so that a CPU's second product finds them in its cache


def svm_scores(x: Tensor, models: Tensor) -> Tensor:
    """Points [..., N, D] and models [..., C, D + 1] to float32 scores [..., N, C], multiplied in the type of `x`."""
    return (x @ models[..., :-1].mT.to(x.dtype)).float().add_(models[..., None, :, -1])


def balanced(positive: Tensor, negative: Tensor) -> Tensor:
    """Targets [..., N, C] in which each model's positives weigh a half in all, and so do its negatives."""
    up, down = (side * (0.5 / side.sum(dim=-2, keepdim=True).clamp_min(1e-12)) for side in (positive, negative))
    return up.sub_(down)


def hinge_sums(x: Tensor, scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient [..., C, D + 1] and the loss [..., C] of points [..., N, D] with these scores [..., N, C].

    A `target` is the point's weight, signed by its side: 0 leaves it out.
    """
    sign = target.sign()
    slack = (1 - sign * scores).clamp_min_(0)
    pull = target * slack
    gradient = torch.cat([(pull.to(x.dtype).mT.contiguous() @ x).float(), pull.sum(dim=-2)[..., None]], dim=-1)
    return gradient.mul_(-2), slack.mul_(pull).mul_(sign).sum(dim=-2)


def svm_sums(x: Tensor, models: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """`hinge_sums` under these models."""
    rows = max(512, (CPU_CHUNK if x.is_cpu else GPU_CHUNK) * x.shape[-2] // max(1, x.numel()))
    gradient, loss = torch.zeros_like(models), torch.zeros_like(models[..., 0])
    for points, own in zip(x.split(rows, dim=-2), target.split(rows, dim=-2), strict=True):
        more_gradient, more_loss = hinge_sums(points, svm_scores(points, models), own)
        gradient, loss = gradient + more_gradient, loss + more_loss
    return gradient, loss


def penalised(models: Tensor, gradient: Tensor, loss: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Add `penalty` / 2 × |weights|² to a loss and to its gradient. The bias is free."""
    weights = F.pad(models[..., :-1], (0, 1))
    return gradient + penalty * weights, loss + penalty / 2 * weights.square().sum(dim=-1)


def widest_directions(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Nearly the `count` principal axes [D, count] of centred points [N, D], and the variance along each."""
    axes = x[:: len(x) // count][:count].T
    for _ in range(2):
        axes = torch.linalg.qr(x.T @ (x @ axes)).Q
    return axes, (x @ axes).square().mean(dim=0)


def lbfgs_direction(gradient: Tensor, moves: Tensor, changes: Tensor, scale: Tensor) -> Tensor:
    """The quasi-Newton step [..., D] from the last moves and changes of gradient [M, ..., D], newest first.

    `scale` [..., 1] is the first guess at the inverse curvature. Pairs of zeros are passed over.
    """
    curvatures = (moves * changes).sum(dim=-1, keepdim=True)
    inverses = torch.where(curvatures > 0, 1 / curvatures, 0)
    step, shares = -gradient, []
    for move, change, inverse in zip(moves, changes, inverses, strict=True):
        shares.append(inverse * (move * step).sum(dim=-1, keepdim=True))
        step = step - shares[-1] * change
    step = step * scale
    for move, change, inverse, share in reversed(list(zip(moves, changes, inverses, shares, strict=True))):
        step = step + (share - inverse * (change * step).sum(dim=-1, keepdim=True)) * move
    return step
