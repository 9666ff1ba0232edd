"""Linear classifiers by stochastic gradient descent. A model is a row of D weights and then a bias."""

import torch
import torch.nn.functional as F
from torch import Tensor


def linear_scores(x: Tensor, models: Tensor) -> Tensor:
    """Points [..., N, D] and models [..., C, D + 1] to scores [..., C, N]."""
    return (models[..., :-1] @ x.mT).float() + models[..., -1:]


def _with_bias(gradient: Tensor, residual: Tensor) -> Tensor:
    return torch.cat([gradient, residual[..., None]], dim=-1)


def top_share_weights(scores: Tensor, valid: Tensor, share: float) -> Tensor:
    """Weights [B, C, N] that average the top `share` of each bag's valid [B, N] points, at least one."""
    most = max(1, round(share * scores.shape[-1] + 0.5))
    count = (share * valid.sum(dim=-1)).round().clamp(1, most)[:, None, None]
    top = scores.masked_fill(~valid[:, None], -torch.inf).topk(min(most, scores.shape[-1]), dim=-1).indices
    ranked = (torch.arange(top.shape[-1], device=scores.device) < count) / count
    return torch.zeros_like(scores).scatter_(-1, top, ranked.expand_as(top))


def logistic_sums(x: Tensor, models: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
    """The logistic loss of points [B, C, D], each under its own column's model [C, D + 1].

    `sides` [2, B, C] weighs each point as a positive and as a negative. The gradient [2, C, D + 1] and
    the loss [2, C] keep the two apart, so that they can be balanced once all ranks have added theirs.
    """
    score = (x * models[:, :-1]).sum(dim=-1) + models[:, -1]
    residual = sides * torch.stack([-torch.sigmoid(-score), torch.sigmoid(score)])
    loss = sides * F.softplus(torch.stack([-score, score]))
    return _with_bias(torch.einsum("sbc,bcd->scd", residual, x), residual.sum(dim=1)), loss.sum(dim=1)


def softmax_sums(x: Tensor, models: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Cross-entropy of points [N, D] against weights [C, N]: its gradient [C, D + 1] and its sum."""
    log_probability = linear_scores(x, models).log_softmax(dim=0)
    residual = log_probability.exp() * target.sum(dim=0) - target
    return _with_bias(residual @ x, residual.sum(dim=1)), -(log_probability * target).sum()


def momentum_step(
    models: Tensor, velocity: Tensor, gradient: Tensor, rate: Tensor | float, penalty: float, momentum: float = 0.9
) -> tuple[Tensor, Tensor]:
    """A Nesterov step on the loss plus `penalty` / 2 × |weights|². Returns the models and their velocity."""
    gradient = gradient + penalty * F.pad(models[..., :-1], (0, 1))
    velocity = momentum * velocity + gradient
    step = rate * (gradient + momentum * velocity)
    # The bias sees a constant 1 where each weight sees a sliver of a unit vector, so it needs a smaller step.
    return models - torch.cat([step[..., :-1], step[..., -1:] / 16], dim=-1), velocity
