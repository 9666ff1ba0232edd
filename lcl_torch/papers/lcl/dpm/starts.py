"""Where latent training starts from: blank roots, objects that face one way, and parts on the strongest edges."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.papers.lcl.dpm.examples import Examples
from lcl_torch.papers.lcl.dpm.hog import CHANNELS
from lcl_torch.papers.lcl.dpm.model import LONGEST, PART, PART_SPAN, PartModel, mirror_roots, root_cells

RESTING_COSTS = (0.02, 0.0, 0.02, 0.0)  # what the costs of moving start from, and are drawn towards
FACING_ROUNDS = 20
COVERED_ENERGY = 0.05  # what is left of a cell's energy once a part covers it


def blank_model(shapes: np.ndarray, area: int, rng: np.random.Generator) -> PartModel:
    """Roots of faint noise, so that the first negatives are windows taken at random."""
    sides, rows = torch.from_numpy(shapes), shapes.shape[:2]
    noise = torch.from_numpy(rng.standard_normal((*rows, area, CHANNELS), np.float32))
    roots = 1e-4 * noise * root_cells(sides, area)[1][..., None]
    anchors, parts = torch.zeros(*rows, 0, 2, dtype=torch.int64), torch.zeros(*rows, 0, PART, PART, CHANNELS)
    return PartModel(sides, anchors, torch.zeros(rows), roots, parts, torch.zeros(*rows, 0, 4))


def facing_one_way(positives: Examples, model: PartModel) -> Examples:
    """Flip some of each component's examples so that they all look as much alike as they can."""
    cells, row = torch.from_numpy(positives.cells), torch.from_numpy(positives.row)
    flipped = mirror_roots(cells, model.shapes.cpu().flatten(0, 1)[row])
    lean = F.normalize((cells.float() - flipped).flatten(1), dim=1)
    member = F.one_hot(row, model.bias.numel()).float()
    side = torch.ones(len(row))
    # Power iteration finds the axis on which mirror images differ most; hard signs then make it two-means.
    for soft in [True] * FACING_ROUNDS + [False] * FACING_ROUNDS:
        side = (lean * F.normalize((member.T * side) @ lean, dim=1)[row]).sum(dim=1)
        side = side if soft else side.sign()
    return replace(positives, cells=torch.where(side[:, None, None] < 0, flipped, cells).numpy())


def with_parts(model: PartModel, count: int) -> PartModel:
    """Add blank parts, each where the root has the most positive weight that no part covers yet."""
    energy = model.root_frames().clamp_min(0).square().sum(dim=-1)  # [C, K, 12, 12]
    steps = torch.arange(LONGEST, device=energy.device)
    cells = torch.cartesian_prod(steps, steps)
    spans: Tensor = ((cells >= cells[:, None]) & (cells < cells[:, None] + PART_SPAN)).all(dim=-1)  # [anchor, cell]
    outside = (cells + PART_SPAN > model.shapes[:, :, None]).any(dim=-1)
    energy, anchors = energy.flatten(2), []
    for _ in range(count):
        best = (energy @ spans.float().T).masked_fill(outside, -1).argmax(dim=-1)
        energy = energy.where(~spans[best], energy * COVERED_ENERGY)
        anchors.append(cells[best])
    rows = (*model.bias.shape, count)
    parts, costs = energy.new_zeros(*rows, PART, PART, CHANNELS), energy.new_tensor(RESTING_COSTS).repeat(*rows, 1)
    return replace(model, anchors=torch.stack(anchors, dim=2), parts=parts, costs=costs)
