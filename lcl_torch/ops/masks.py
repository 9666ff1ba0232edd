"""From maps over patches to objects."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

EDGE_STEPS = 8  # a box's edge is placed to this fraction of a patch


def diffuse(maps: Tensor, tokens: Tensor, valid: Tensor, temperature: float, rounds: int) -> Tensor:
    """Replace each patch's value [B, T, N] by the mean over the patches that look like it [B, N, D]."""
    affinity = (tokens / temperature) @ tokens.mT
    affinity = affinity.masked_fill_(~valid[:, None], -torch.inf).softmax(dim=-1)
    for _ in range(rounds):
        maps = (maps @ affinity.mT).float()
    return maps * valid[:, None]


def max_normalise(maps: Tensor) -> Tensor:
    """Scale non-negative maps [..., N] to a peak of 1."""
    return maps / maps.amax(dim=-1, keepdim=True).clamp_min(1e-12)


def split_components(maps: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The connected regions of maps [T, H, W] above one half, on the CPU; at most `limit` a map.

    Returns each region's map index [M] and its part of the map [M, H, W], with the rim that it fades into.
    """
    within_a_map = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))
    numbered, count = ndimage.label(maps.numpy() > 0.5, within_a_map)
    region = torch.from_numpy(numbered).long().flatten(1)
    mass = torch.zeros(len(maps), count + 1).scatter_add_(1, region, maps.flatten(1))[:, 1:]
    top = mass.topk(min(limit, count), dim=1)
    source, rank = (top.values > 0).nonzero(as_tuple=True)
    inside = (region[source] == top.indices[source, rank, None] + 1).unflatten(1, maps.shape[1:])
    rim = (F.max_pool2d(inside.float()[:, None], 3, stride=1, padding=1)[:, 0] > 0) & (maps[source] <= 0.5)
    return source, maps[source] * (inside | rim)


def mask_boxes(masks: Tensor) -> Tensor:
    """Soft masks [M, H, W] to the boxes [M, 4], in patches, where they cross one half."""
    spans = []
    for profile in (masks.amax(dim=1), masks.amax(dim=2)):
        fine = F.interpolate(profile[:, None], scale_factor=EDGE_STEPS, mode="linear")[:, 0]
        inside = (fine >= fine.amax(dim=1, keepdim=True).clamp_max(0.5)).byte()
        spans.append((inside.argmax(dim=1), inside.shape[1] - inside.flip(1).argmax(dim=1)))
    (left, right), (top, bottom) = spans
    return torch.stack([left, top, right, bottom], dim=1) / EDGE_STEPS
