"""How well each category stands for its class: [K] values in 0..1, from images that its models did not learn from.

Three criteria are those of section III-E. They ask which category classifies images best, which a part or the
context can do as well as the object. `consensus` also asks where the categories' boxes lie.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.ops.boxes import box_area, box_iou
from lcl_torch.ops.kmeans import nearest_centre
from lcl_torch.papers.lcl.features.pooling import ranking_precision, super_vectors
from lcl_torch.papers.lcl.learners.hinge import balanced, svm_scores
from lcl_torch.papers.lcl.learners.svm import Examples, solve
from lcl_torch.papers.lcl.localizer.categories import Categories
from lcl_torch.papers.lcl.localizer.samples import ClassRegions, Sample
from lcl_torch.papers.lcl.localizer.selection import Top, examples, top_regions

BOW_PENALTY = 0.01  # of the selection models': one unit vector for each image is far easier to fit than its regions
VOTERS, VOTE_POWER = 32, 4


class Candidates(NamedTuple):
    """A class's categories under one choice of K, penalty and T."""

    regions: ClassRegions
    categories: Categories
    penalty: float
    models: Tensor  # [folds, K, D + 1]
    top: Top
    boxes: Tensor  # [positive images, K, 4]: what each category would answer


def selection_model(candidates: Candidates) -> Tensor:
    """The AP of each image's top score under the selection model."""
    return ranking_precision(candidates.top.score[..., 0].T, candidates.regions.positive)


def final_detector(candidates: Candidates) -> Tensor:
    """The AP of each image's top score under a detector of the category's top regions."""
    regions, categories, penalty, _, top, _ = candidates

    def batch(sample: Sample) -> Examples:
        ahead, behind = sample.positives, len(sample.x) - sample.positives
        image = regions.put(np.searchsorted(regions.images[: regions.positives], sample.image[:ahead]))
        member = F.pad((top.row[image] == regions.put(sample.row[:ahead])[:, None, None]).any(dim=2), (0, 0, 0, behind))
        negative = torch.arange(len(member), device=member.device)[:, None] >= ahead
        return examples(sample, member, negative.expand_as(member))

    models = regions.fit_svms(map(batch, regions.samples(chosen_only=True)), len(categories.codebook), penalty)
    best = top_regions(regions, models, 1)
    return ranking_precision(best.score[..., 0].T, regions.positive)


def bag_of_words(candidates: Candidates) -> Tensor:
    """The AP of a linear SVM on the average super-vector of each image's top regions."""
    regions, (_, codebook, _), penalty, _, top, _ = candidates
    images, grams = len(regions.images), []
    each = regions.stage.hardware.chunk_size(3 * 4 * images * codebook.numel())  # three float32 super-vectors an image
    for row, score in zip(top.row.split(each, dim=1), top.score.split(each, dim=1), strict=True):
        x = regions.bank.pick(regions.images, list(row.flatten(1).cpu().numpy())).unflatten(0, row.shape)
        coded = super_vectors(x, nearest_centre(x, codebook), score.isfinite(), codebook).transpose(0, 1)
        coded = F.normalize(coded.contiguous(), dim=-1)
        grams.append((coded @ coded.mT).double())
    # Super-vectors are K × D long, but the images span few directions: a root of their Gram matrix trains the same SVM.
    values, directions = torch.linalg.eigh(torch.cat(grams))
    x = (directions * values.clamp_min(0).sqrt()[:, None]).to(regions.stage.hardware.dtype)
    trains, positive = regions.trains(regions.images), regions.positive[:, None]
    target = balanced((trains & positive).float(), (trains & ~positive).float()).expand(len(x), -1, -1)
    models = solve(Examples(x, target), penalty * BOW_PENALTY, regions.schedule.svm_steps)
    held_out = svm_scores(x, models).take_along_dim(regions.fold(regions.images)[None, :, None], dim=2)
    return ranking_precision(held_out[..., 0], regions.positive)


def consensus(tried: Sequence[Candidates]) -> list[Tensor]:
    """The mean IoU of a category's boxes with those of the categories that tell positive images from negative ones.

    Such categories show the object, a part of it, or the object in its context, so the object's box lies between them.
    """
    boxes = torch.cat([own.boxes for own in tried], dim=1)
    if tried[0].regions.has_negatives:
        sides = torch.cat([own.top.score[..., 0] for own in tried], dim=1).tensor_split([len(boxes)])
        (spread, mean), (other_spread, other_mean) = (torch.var_mean(side, dim=0, correction=0) for side in sides)
        separation = (mean - other_mean) / (spread + other_spread + 1e-6).sqrt()
    else:  # the surest categories would then be small parts, such as eyes, so size has to stand in
        separation = box_area(boxes).mean(dim=0).sqrt()
    weight = separation.clamp_min(1e-3) ** VOTE_POWER * torch.cat([own.categories.used for own in tried])
    weight, voters = weight.topk(min(VOTERS, len(weight)))
    return [box_iou(own.boxes[:, :, None], boxes[:, None, voters]).mean(dim=0) @ weight / weight.sum() for own in tried]


def judge(criterion: str, tried: Sequence[Candidates]) -> list[Tensor]:
    """The merit of each category of one class; -inf for an empty one."""
    if criterion == "consensus" or not tried[0].regions.has_negatives:  # there is no AP without negative images
        merits = consensus(tried)
    else:
        merits = list(map(PRECISIONS[criterion], tried))
    return [merit.masked_fill(~own.categories.used, -torch.inf) for merit, own in zip(merits, tried, strict=True)]


PRECISIONS = {"selection_model": selection_model, "final_detector": final_detector, "bag_of_words": bag_of_words}
