"""Cross-validated ridge regression: one pass over the data serves every fold and every class."""

from typing import NamedTuple

import torch
from torch import Tensor

from lcl_torch.runtime.learner import Learner, Sums


class FoldBatch(NamedTuple):
    x: Tensor  # [B, D]
    member: Tensor  # [B, classes] bool
    fold: int  # of all these points, the same on all ranks


class HeldOutRidge(Learner):
    """Regresses membership of each class on the points, with no intercept: unfamiliar points score near 0."""

    gram: Tensor  # [folds, D, D]
    member_sum: Tensor  # [folds, classes, D]
    member_count: Tensor  # [folds, classes]

    def __init__(self, folds: int, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("gram", torch.zeros(folds, width, width, dtype=torch.float64))
        self.register_buffer("member_sum", torch.zeros(folds, classes, width, dtype=torch.float64))
        self.register_buffer("member_count", torch.zeros(folds, classes, dtype=torch.float64))

    def sums(self, batch: FoldBatch) -> Sums:
        x, member = batch.x.double(), batch.member.double()
        return {"gram": x.T @ x, "member_sum": member.T @ x, "member_count": member.sum(dim=0)}

    def update(self, sums: Sums, batch: FoldBatch) -> None:
        for name, value in sums.items():
            self.get_buffer(name)[batch.fold] += value

    def without(self, fold: int, penalty: float) -> tuple[Tensor, Tensor]:
        """The models [classes, D] of all other folds, and how many members [classes] each has seen.

        A model is scaled to give those members a mean score of 1. With none, it is zero.
        """
        gram, total, count = (sums.sum(dim=0) - sums[fold] for sums in (self.gram, self.member_sum, self.member_count))
        gram.diagonal().add_(penalty)
        models = torch.cholesky_solve(total.T, torch.linalg.cholesky(gram)).T
        return (models * (count / (models * total).sum(dim=1).clamp_min(1e-12))[:, None]).float(), count
