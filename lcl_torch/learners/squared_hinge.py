"""Many linear SVMs on the same points: offline by L-BFGS, online by SGD. All minimise the same objective."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.learners.base import Learner, Sums
from lcl_torch.ops.linear import momentum_step
from lcl_torch.ops.svm import hinge_sums, lbfgs_direction, penalised, svm_scores, svm_sums, widest_directions

HISTORY = 8
BACK_OFF = 0.3
AXES = 8  # each has a rate of its own
FIRST_RATE, MOMENTUM = 1.3, 0.65  # stable even if every point stays within its margin


class Examples(NamedTuple):
    x: Tensor  # [..., N, D]
    target: Tensor  # [..., N, C]: each point's weight for each model, signed by its side. They add up to about 1


class OfflineSVM(Learner):
    """Every step takes the same batch. Each model keeps a trial step or shortens it, with no wait for the device."""

    models: Tensor  # [..., C, D + 1]: the best so far
    objective: Tensor  # [..., C, 1]
    gradient: Tensor
    trial: Tensor  # the step from `models` that is tried next
    scale: Tensor
    moves: Tensor  # [HISTORY, ..., C, D + 1]
    changes: Tensor

    def __init__(self, shape: Sequence[int], width: int, penalty: float) -> None:
        super().__init__()
        self.penalty = penalty
        for name in ("models", "gradient", "trial"):
            self.register_buffer(name, torch.zeros(*shape, width + 1))
        for name in ("moves", "changes"):
            self.register_buffer(name, torch.zeros(HISTORY, *shape, width + 1))
        self.register_buffer("objective", torch.full((*shape, 1), torch.inf))
        self.register_buffer("scale", torch.full((*shape, 1), 1 / (1 + penalty)))

    def sums(self, batch: Examples) -> Sums:
        gradient, loss = svm_sums(batch.x, self.models + self.trial, batch.target)
        return {"gradient": gradient, "loss": loss}

    def update(self, sums: Sums, batch: Examples) -> None:
        tried = self.models + self.trial
        gradient, objective = penalised(tried, sums["gradient"], sums["loss"], self.penalty)
        better, change = objective[..., None] <= self.objective, gradient - self.gradient
        curvature = (self.trial * change).sum(dim=-1, keepdim=True)
        telling = better & (curvature > 1e-20)
        self.moves = torch.cat([self.trial[None], self.moves[:-1]]).where(telling, self.moves)
        self.changes = torch.cat([change[None], self.changes[:-1]]).where(telling, self.changes)
        self.scale = (curvature / change.square().sum(dim=-1, keepdim=True)).where(telling, self.scale)
        self.models, self.gradient = tried.where(better, self.models), gradient.where(better, self.gradient)
        self.objective = objective[..., None].where(better, self.objective)
        direction = lbfgs_direction(self.gradient, self.moves, self.changes, self.scale)
        self.trial = direction.where(better, BACK_OFF * self.trial)
        self.curves = {"objective": self.objective.mean()}


class PreconditionedSVM(Learner):
    """SGD that comes close to the optimum in a pass or two over many points, all of the same weight.

    The points' covariance bounds the curvature of every model, so one estimate of it, from a centred `sample` [N, D],
    sets the rates: one for each of its widest directions, one for all others, and one for the bias.
    """

    models: Tensor  # [C, D + 1]
    velocity: Tensor

    def __init__(self, models: Tensor, sample: Tensor, batch_size: int, penalty: float, steps: int) -> None:
        super().__init__()
        self.penalty, self.steps = penalty, steps
        axes, variances = widest_directions(sample, min(AXES, *sample.shape))
        chance = sample.square().sum(dim=1).mean() / batch_size  # what a batch may add to any direction's variance
        rates = 1 / (2 * (variances + chance) + penalty).clamp_min(1e-6)
        self.usual_rate = rates.max()
        self.axes = torch.block_diag(axes, axes.new_ones(1, 1))
        self.corrections = (self.axes * (F.pad(rates, (0, 1), value=0.5) - self.usual_rate)).T
        self.register_buffer("models", models.clone())
        self.register_buffer("velocity", torch.zeros_like(models))

    def sums(self, batch: Examples) -> Sums:
        gradient, loss = hinge_sums(batch.x, svm_scores(batch.x, self.models), batch.target)
        return {"gradient": gradient, "loss": loss}

    def update(self, sums: Sums, batch: Examples) -> None:
        gradient, objective = penalised(self.models, sums["gradient"], sums["loss"], self.penalty)
        step = (gradient * self.usual_rate).addmm_(gradient @ self.axes, self.corrections)
        # A step that promises to gain more than all of the objective comes from points unlike the sample's.
        promise = torch.linalg.vecdot(gradient, step).clamp_min_(1e-30)
        step *= (2 * objective / promise).clamp_max_(1)[:, None]
        self.velocity = step.add(self.velocity, alpha=MOMENTUM)
        rate = FIRST_RATE * (1 - self.steps_done / self.steps)
        self.models = self.models.sub(step.add_(self.velocity, alpha=MOMENTUM), alpha=rate)


class OnlineSVM(Learner):
    """The rate follows from the points' lengths, which bound the curvature, and falls to zero over `steps`."""

    models: Tensor  # [C, D + 1]
    velocity: Tensor

    def __init__(self, count: int, width: int, penalty: float, steps: int) -> None:
        super().__init__()
        self.penalty, self.steps = penalty, steps
        self.register_buffer("models", torch.zeros(count, width + 1))
        self.register_buffer("velocity", torch.zeros(count, width + 1))

    def sums(self, batch: Examples) -> Sums:
        gradient, loss = svm_sums(batch.x, self.models, batch.target)
        return {"gradient": gradient, "loss": loss, "energy": self.energy(*batch)}

    def update(self, sums: Sums, batch: Examples) -> None:
        self.models, self.velocity = self.descend(self.models, self.velocity, sums["gradient"], sums["energy"])
        self.curves = {"loss": sums["loss"].mean()}

    @staticmethod
    def energy(x: Tensor, target: Tensor) -> Tensor:
        """[C]: the weighted square length of each model's points."""
        return torch.linalg.vector_norm(x, dim=-1).float().square() @ target.abs()

    def descend(self, models: Tensor, velocity: Tensor, gradient: Tensor, energy: Tensor) -> tuple[Tensor, Tensor]:
        rate = (1 - self.steps_done / self.steps) / (2 * energy[:, None] + self.penalty + 0.25)
        moved, velocity = momentum_step(models, velocity, gradient, 1, self.penalty)
        return models.lerp(moved, rate), velocity
