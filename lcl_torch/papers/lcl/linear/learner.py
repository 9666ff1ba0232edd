"""SGD on the hardest negatives of each image."""

from typing import NamedTuple

import torch
from torch import Tensor

from lcl_torch.papers.lcl.learners.hinge import hinge_sums, svm_scores
from lcl_torch.papers.lcl.learners.svm import OnlineSVM
from lcl_torch.runtime.learner import Sums


class RegionBatch(NamedTuple):
    x: Tensor  # [B, R, D]
    offset: Tensor | float  # [B, R, G]: an earlier model's scores, which this one corrects
    positive: Tensor  # [B, R, G]: weights
    negative: Tensor  # [B, R, G] bool: may be taken as a negative
    negative_weight: Tensor  # [B, G]: of all of an image's negatives
    rows: Tensor  # [G]: the classes that this step serves, the same on all ranks


class HardNegativeSVM(OnlineSVM):
    def __init__(self, count: int, width: int, penalty: float, steps: int, hard_negatives: int) -> None:
        super().__init__(count, width, penalty, steps)
        self.hard_negatives = hard_negatives

    def sums(self, batch: RegionBatch) -> Sums:
        scores = svm_scores(batch.x, self.models[batch.rows]) + batch.offset
        open_to = scores.masked_fill(~batch.negative, -torch.inf)
        score, hardest = open_to.topk(min(self.hard_negatives, scores.shape[1]), dim=1)
        taken = score.isfinite()
        weight = taken * (batch.negative_weight[:, None] / taken.sum(dim=1, keepdim=True).clamp_min(1))
        target = (batch.positive - torch.zeros_like(scores).scatter_(1, hardest, weight)).flatten(0, 1)
        x = batch.x.flatten(0, 1)
        gradient, loss = hinge_sums(x, scores.flatten(0, 1), target)
        return {"gradient": gradient, "loss": loss, "square_length": self.square_length(x, target)}

    def served(self, batch: RegionBatch) -> Tensor:
        return batch.rows
