"""Many linear SVMs at once: by L-BFGS on a fixed batch, or by the other linear models' SGD on a stream."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.learners.linear import SGDLinear
from lcl_torch.papers.lcl.learners.hinge import svm_sums
from lcl_torch.runtime.learner import Learner, Sums

HISTORY = 8  # pairs of steps and changes of the gradient that L-BFGS keeps
BACKTRACK = 0.3  # what is left of a step that raised the objective


class Examples(NamedTuple):
    x: Tensor  # [..., N, D]
    target: Tensor  # [..., N, C]: each point's weight for each model, signed by its side. They add up to about 1


class OfflineSVM(Learner):
    """Each model w minimises Σ `penalty` / 2 × (w − `prior`)² + the weighted hinge loss, subject to w ≥ `floor`.

    `start` [..., C, D + 1] holds the first models, and tensors among the settings broadcast against it. A `penalty`
    that is a number leaves the bias free. `knee` is that of `hinge_sums`.

    Every step takes the same batch. The line search is spread over the steps: each model keeps its trial step or
    shortens it, so the host never waits for the device. `torch.optim.LBFGS` would wait, and couple all the models.
    """

    models: Tensor  # the best so far
    objective: Tensor  # [..., C, 1]
    gradient: Tensor
    trial: Tensor  # the step from `models` that is tried next
    scale: Tensor  # [..., C, 1]: the first guess at the inverse curvature
    moves: Tensor  # [HISTORY, ..., C, D + 1]
    changes: Tensor

    def __init__(
        self,
        start: Tensor,
        penalty: float | Tensor,
        prior: float | Tensor = 0.0,
        floor: float | Tensor = -math.inf,
        knee: float = math.inf,
    ) -> None:
        super().__init__()
        if not isinstance(penalty, Tensor):
            penalty = F.pad(start.new_full((start.shape[-1] - 1,), penalty), (0, 1))
        self.penalty, self.prior, self.floor, self.knee = penalty, prior, floor, knee
        self.register_buffer("models", start.clamp(min=floor))
        for name in ("gradient", "trial"):
            self.register_buffer(name, torch.zeros_like(start))
        for name in ("moves", "changes"):
            self.register_buffer(name, start.new_zeros(HISTORY, *start.shape))
        self.register_buffer("objective", torch.full_like(start[..., :1], torch.inf))
        self.register_buffer("scale", 1 / (1 + penalty.expand_as(start).amax(dim=-1, keepdim=True)))

    def change_batch(self) -> None:
        """Forget the last batch's objective, and keep the models and what is known of the curvature."""
        self.objective.fill_(torch.inf)
        self.trial.zero_()

    def _tried(self) -> Tensor:
        return (self.models + self.trial).clamp(min=self.floor)

    def sums(self, batch: Examples) -> Sums:
        gradient, loss = svm_sums(batch.x, self._tried(), batch.target, self.knee)
        return {"gradient": gradient, "loss": loss}

    def update(self, sums: Sums, batch: Examples) -> None:
        tried = self._tried()
        move, offset = tried - self.models, tried - self.prior
        objective = sums["loss"][..., None] + (self.penalty * offset.square()).sum(dim=-1, keepdim=True) / 2
        gradient = sums["gradient"] + self.penalty * offset
        free = (tried > self.floor) | (gradient < 0)  # a weight that is pressed against its floor stays there
        better, change = objective <= self.objective, (gradient - self.gradient) * free
        curvature = (move * change).sum(dim=-1, keepdim=True)
        remembered = better & (curvature > 1e-20)
        self.moves = torch.cat([move[None], self.moves[:-1]]).where(remembered, self.moves)
        self.changes = torch.cat([change[None], self.changes[:-1]]).where(remembered, self.changes)
        self.scale = (curvature / change.square().sum(dim=-1, keepdim=True)).where(remembered, self.scale)
        self.models, self.gradient = tried.where(better, self.models), gradient.where(better, self.gradient)
        self.objective = objective.where(better, self.objective)
        direction = lbfgs_direction(gradient * free, self.moves, self.changes, self.scale) * free
        self.trial = direction.where(better, BACKTRACK * self.trial)
        self.curves = {"objective": self.objective.mean()}


def solve(batch: Examples, penalty: float, steps: int) -> Tensor:
    """The models [..., C, D + 1] after so many steps of L-BFGS from zero."""
    *sets, _, count = batch.target.shape
    svm = OfflineSVM(batch.target.new_zeros(*sets, count, batch.x.shape[-1] + 1), penalty)
    for _ in range(steps):
        svm.learn(batch)
    return svm.models


class OnlineSVM(SGDLinear):
    """The squared hinge. Each model's rate follows from its points' lengths, which bound the curvature."""

    def __init__(self, count: int, width: int, penalty: float, steps: int) -> None:
        super().__init__(count, width, steps, 1.0, penalty)

    def sums(self, batch: Any) -> Sums:
        gradient, loss = svm_sums(batch.x, self.models, batch.target)
        return {"gradient": gradient, "loss": loss, "square_length": self.square_length(*batch)}

    def update(self, sums: Sums, batch: Any) -> None:
        curvature = 2 * sums["square_length"][:, None] + self.penalty + 0.25
        self.descend(self.served(batch), sums["gradient"], 1 / curvature)
        self.curves = {"loss": sums["loss"].mean()}

    def served(self, batch: Any) -> Tensor | slice:
        """The models that the batch has targets for."""
        return slice(None)

    @staticmethod
    def square_length(x: Tensor, target: Tensor) -> Tensor:
        """[C]: the weighted square length of each model's points."""
        return torch.linalg.vector_norm(x, dim=-1).float().square() @ target.abs()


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
