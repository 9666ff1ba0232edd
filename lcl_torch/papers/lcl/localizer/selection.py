"""A selection model for each category, and the regions that it picks in images held out from it (section III-C)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.ops.boxes import box_iou
from lcl_torch.papers.lcl.learners.hinge import balanced, svm_scores
from lcl_torch.papers.lcl.learners.svm import Examples
from lcl_torch.papers.lcl.localizer.categories import Categories
from lcl_torch.papers.lcl.localizer.samples import ClassRegions, Sample
from lcl_torch.runtime.records import chunked


class Top(NamedTuple):
    """Each model's best regions in each of the class's images, the best first: [images, K, T]."""

    score: Tensor  # -inf where an image has fewer than T regions
    row: Tensor
    xyxy: Tensor  # [images, K, T, 4]

    def first(self, count: int) -> "Top":
        return Top(*(part[:, :, :count] for part in self))

    def voted(self, vote_iou: float) -> Tensor:
        """[images, K, 4]: the mean of the regions that overlap the best one by `vote_iou` or more."""
        agree = (box_iou(self.xyxy, self.xyxy[:, :, :1]) >= vote_iou) & self.score.isfinite()
        agree[..., 0] = True
        return (self.xyxy * agree[..., None]).sum(dim=2) / agree.sum(dim=2, keepdim=True)


def examples(sample: Sample, positive: Tensor, negative: Tensor) -> Examples:
    """Sides [N, models] to a batch for each fold's copy of the models."""
    up, down = ((sample.trains[:, :, None] & side[:, None]).flatten(1).float() for side in (positive, negative))
    return Examples(sample.x, balanced(up, down))


def fit_selection_models(regions: ClassRegions, categories: Categories, penalty: float) -> Tensor:
    """[folds, K, D + 1]. A category's regions stand against all others, of positive and negative images alike."""
    count = len(categories.codebook)

    def batch(sample: Sample) -> Examples:
        member = F.pad(F.one_hot(categories.assign(sample), count).bool(), (0, 0, 0, len(sample.x) - sample.positives))
        return examples(sample, member, ~member)

    return regions.fit_svms(map(batch, regions.samples()), count, penalty)


def best_regions(scores: Tensor, xyxy: Tensor, valid: Tensor, count: int) -> Top:
    """Scores [B, K, R] of the regions [B, R, 4] of B images to the best `count` for each of K models."""
    scores = scores.masked_fill(~valid[:, None], -torch.inf)
    score, row = F.pad(scores, (0, max(0, count - scores.shape[2])), value=-torch.inf).topk(count, dim=2)
    row = row.where(score.isfinite(), row[..., :1])
    return Top(score, row, xyxy[:, None].take_along_dim(row[..., None], dim=2))


def top_regions(regions: ClassRegions, models: Tensor, count: int) -> Top:
    """Each image is scored by the fold of `models` [folds, K, D + 1] that did not learn from it."""
    parts = []
    for images in chunked(regions.images, regions.bank.chunk_size(models.shape[1])):
        x, xyxy, valid = regions.bank.load(images)
        parts.append(best_regions(svm_scores(x, models[regions.fold(images)]).mT, xyxy, valid, count))
    return Top(*map(torch.cat, zip(*parts, strict=True)))
