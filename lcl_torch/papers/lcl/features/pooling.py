"""Describing boxes by the tokens in and around them, and images by their best boxes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.ops.boxes import box_area


def _covered(start: Tensor, end: Tensor, length: int) -> Tensor:
    """[..., length]: how much of each cell lies between start and end [...]."""
    edges = torch.arange(length, device=start.device)
    return (end[..., None].minimum(edges + 1) - start[..., None].maximum(edges)).clamp_min(0)


def box_weights(boxes: Tensor, value: Tensor, rows: int, columns: int) -> Tensor:
    """[..., rows × columns]: each box's `value` [...] times the share of each patch that it covers."""
    down, across = _covered(boxes[..., 1], boxes[..., 3], rows), _covered(boxes[..., 0], boxes[..., 2], columns)
    return ((down * value[..., None])[..., None] * across[..., None, :]).flatten(-2)


def pool_contrast(tokens: Tensor, boxes: Tensor, ring: float, ring_weight: float, area_power: float) -> Tensor:
    """[B, R, D]: the mean of `tokens` [B, H, W, D] in each box [B, R, 4], in patches, less that of a ring around it.

    A mean alone is best for the smallest box on an object; the ring makes a box pay for what it leaves out.
    It reaches `ring` of the box's sides and half a patch further. Beyond the image, tokens count as zero.
    """
    margin = (boxes[..., 2:] - boxes[..., :2]) * ring + 0.5
    outer = boxes + torch.cat([-margin, margin], dim=-1)
    area = box_area(boxes).clamp_min(1e-3)
    around = area**area_power * ring_weight / (box_area(outer) - area)
    weights = box_weights(boxes, area ** (area_power - 1) + around, *tokens.shape[1:3])
    weights -= box_weights(outer, around, *tokens.shape[1:3])
    return weights.to(tokens.dtype) @ tokens.flatten(1, 2)


def super_vectors(x: Tensor, word: Tensor, weight: Tensor, codebook: Tensor) -> Tensor:
    """[..., K × D]: the weighted [..., T] mean of regions [..., T, D], each less its word [..., T], in its block."""
    member = F.one_hot(word, len(codebook)) * (weight / weight.sum(dim=-1, keepdim=True))[..., None]
    return (member.mT.to(x.dtype) @ (x - codebook.to(x.dtype)[word])).flatten(-2)


def ranking_precision(scores: Tensor, positive: Tensor) -> Tensor:
    """[...]: the average precision with which `scores` [..., N] rank the positives [N] first. A tie counts against."""
    ordered, order = scores.sort(dim=-1, descending=True)
    hits = positive[order].float()
    rank = torch.searchsorted(-ordered.contiguous(), -ordered.contiguous(), right=True)
    return (hits * hits.cumsum(dim=-1).gather(-1, rank - 1) / rank).sum(dim=-1) / positive.sum().clamp_min(1)
