"""Linear classifiers of unit vectors by SGD, many classes in each step."""

from typing import NamedTuple

import torch
from torch import Tensor

from lcl_torch.ops.linear import linear_scores, logistic_sums, momentum_step, softmax_sums, top_share_weights
from lcl_torch.runtime.learner import Learner, Sums


class SGDLinear(Learner):
    """A model for each class. A step moves only the rows that its batch names."""

    models: Tensor  # [classes, D + 1]
    velocity: Tensor

    def __init__(self, classes: int, width: int, steps: int, rate: float, penalty: float) -> None:
        super().__init__()
        self.steps, self.rate, self.penalty = steps, rate, penalty
        self.register_buffer("models", torch.zeros(classes, width + 1))
        self.register_buffer("velocity", torch.zeros(classes, width + 1))

    def descend(self, rows: Tensor | slice, gradient: Tensor, scale: Tensor | float = 1.0) -> None:
        """`scale` is a factor on the rate: a number, or [rows, 1]."""
        rate = scale * self.rate * (1 - self.steps_done / self.steps)  # ending at zero averages out the noise
        self.models[rows], self.velocity[rows] = momentum_step(
            self.models[rows], self.velocity[rows], gradient, rate, self.penalty
        )


class Bags(NamedTuple):
    x: Tensor  # [B, N, D]
    valid: Tensor  # [B, N] bool
    sides: Tensor  # [2, B, G]: whether each bag is a positive, and a negative, of each row
    rows: Tensor  # [G]: the classes that this step serves, the same on all ranks


class BagClassifier(SGDLinear):
    """Top-k multiple-instance learning: labels are on whole bags, and a bag's score is the mean of its top points."""

    def __init__(self, classes: int, width: int, steps: int, rate: float, penalty: float, top_share: float) -> None:
        super().__init__(classes, width, steps, rate, penalty)
        self.top_share = top_share

    def sums(self, batch: Bags) -> Sums:
        models = self.models[batch.rows]
        # Untrained models score all points alike, so they start from the bags' means.
        top = top_share_weights(linear_scores(batch.x, models), batch.valid, self.top_share)
        mean = (batch.valid / batch.valid.sum(dim=1, keepdim=True))[:, None]
        pooled = torch.where(models[:, :-1].any(dim=1)[:, None], top, mean) @ batch.x
        gradient, loss = logistic_sums(pooled, models, batch.sides)
        return {"gradient": gradient, "loss": loss, "count": batch.sides.sum(dim=1)}

    def update(self, sums: Sums, batch: Bags) -> None:
        balance = 0.5 / sums["count"].clamp_min(1)  # positives and negatives weigh the same
        self.descend(batch.rows, (sums["gradient"] * balance[..., None]).sum(dim=0))
        self.curves = {"loss": (sums["loss"] * balance).sum(dim=0).mean()}


class SoftLabels(NamedTuple):
    x: Tensor  # [N, D]
    target: Tensor  # [G, N]: each point's weight for each row; a column of zeros gives no loss
    rows: Tensor  # [G]


class SoftmaxClassifier(SGDLinear):
    def sums(self, batch: SoftLabels) -> Sums:
        gradient, loss = softmax_sums(batch.x, self.models[batch.rows], batch.target)
        return {"gradient": gradient, "loss": loss, "count": batch.target.sum()}

    def update(self, sums: Sums, batch: SoftLabels) -> None:
        count = sums["count"].clamp_min(1e-6)
        self.descend(batch.rows, sums["gradient"] / count)
        self.curves = {"loss": sums["loss"] / count}
