"""Draw a class's filters: a row for each component, with its root, its parts and their costs of moving."""

import math

import numpy as np
import torch
from torch import Tensor

from lcl_torch.papers.lcl.dpm.distance_transform import move_features
from lcl_torch.papers.lcl.dpm.hog import SIGNED, UNSIGNED
from lcl_torch.papers.lcl.dpm.model import PART, REACH, PartModel

FINE = 12  # pixels on the side of a part's cell
MARGIN = 12
OUTLINE = (70, 130, 230)


def draw_filters(model: PartModel) -> np.ndarray:
    """[height, width, 3] uint8, for a model of one class."""
    roots = _edges(model.root_frames()[0], 2 * FINE)
    overlays = [_edges(model.parts[0], FINE), _move_costs(model.costs[0])] if model.part_count else []
    sides = model.shapes[0] * 2 * FINE
    pitch = int(sides[:, 1].max()) + MARGIN
    sheet = np.full(
        (int((sides[:, 0] + MARGIN).sum()) + MARGIN, pitch * (1 + len(overlays)) + MARGIN, 3), 255, np.uint8
    )
    top, side = MARGIN, PART * FINE
    for component, (height, width) in enumerate(sides.tolist()):
        panels = [sheet[top : top + height, left : left + width] for left in range(MARGIN, sheet.shape[1], pitch)]
        for panel, brightness in zip(panels, (1, 0.5, 0), strict=False):
            panel[:] = brightness * roots[component, :height, :width, None]
        for panel, overlay in zip(panels[1:], overlays, strict=True):
            for picture, (y, x) in zip(
                overlay[component], (model.anchors[0, component] * 2 * FINE).tolist(), strict=True
            ):
                panel[y : y + side, x : x + side] = OUTLINE
                panel[y + 1 : y + side - 1, x + 1 : x + side - 1] = picture[1:-1, 1:-1, None]
        top += height + MARGIN
    return sheet


def _edges(filters: Tensor, side: int) -> np.ndarray:
    """Filters [K, ..., h, w, 32] as strokes [K, ..., h × side, w × side] along the edges that they favour."""
    weights = filters[..., : SIGNED + UNSIGNED].clamp_min(0).unflatten(-1, (-1, UNSIGNED)).sum(dim=-2)
    angle = torch.arange(UNSIGNED)[:, None, None] * math.pi / UNSIGNED
    x = torch.arange(side) - (side - 1) / 2
    across, radius = x * angle.cos() + x[:, None] * angle.sin(), x.hypot(x[:, None])
    strokes = (1.3 - across.abs()).clamp(0, 1) * (radius < side / 2)
    drawn = (weights[..., None, None] * strokes).amax(dim=-3).transpose(-3, -2)
    return _to_grey(drawn.flatten(-4, -3).flatten(-2))


def _move_costs(costs: Tensor) -> np.ndarray:
    """Costs [K, P, 4] as pictures [K, P, side, side] that span a part's reach. Dark is cheap."""
    steps = torch.linspace(-REACH, REACH, PART * FINE)
    prices = costs @ move_features(torch.cartesian_prod(steps, steps)).T
    return _to_grey(prices.clamp_min(0).unflatten(-1, (len(steps), len(steps))))


def _to_grey(values: Tensor) -> np.ndarray:
    """Each component's brightest becomes white."""
    rows = values.flatten(1)
    return (255 * rows / rows.amax(dim=1, keepdim=True).clamp_min(1e-9)).view_as(values).byte().numpy()
