"""Score every window of a pyramid, each with its parts at their best places."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.papers.lcl.dpm.distance_transform import best_moves, distance_transform
from lcl_torch.papers.lcl.dpm.hog import CHANNELS
from lcl_torch.papers.lcl.dpm.model import (
    LONGEST,
    PART,
    REACH,
    PartModel,
    mirror_parts,
    mirror_roots,
    root_cells,
)
from lcl_torch.papers.lcl.dpm.pyramid import Pyramid


class Scan(NamedTuple):
    scores: Tensor  # [C, 2K, H, W]: -inf where the window does not fit
    responses: Tensor  # [2H - 5, 2W - 5, C × 2K × P]: of the parts, before they pay for moving


class Scanner:
    """A model made ready for convolution. Of a class's 2K templates, K + k is component k's mirror image."""

    def __init__(self, model: PartModel, dtype: torch.dtype) -> None:
        self.components = model.bias.shape[1]
        self.templates = PartModel.join([model, model.mirrored()], dim=1)
        rows, columns = model.shapes.amax(dim=(0, 1)).tolist()
        self.roots = _as_kernels(self.templates.root_frames().flatten(0, 1)[:, :rows, :columns], dtype)
        self.parts = _as_kernels(self.templates.parts.flatten(0, 2), dtype)
        self.costs = self.templates.costs.flatten(0, 2)

    def scan(self, pyramid: Pyramid) -> Scan:
        templates, (coarse, fine) = self.templates, pyramid.cells
        height, width = coarse.shape[:2]
        padded = F.pad(coarse, (0, 0, 0, self.roots.shape[3] - 1, 0, self.roots.shape[2] - 1))
        scores = _correlate(padded, self.roots).permute(2, 0, 1).contiguous().float()
        responses = fine[:0]
        if templates.part_count:
            responses = _correlate(fine, self.parts)
            best = distance_transform(responses, self.costs, REACH, stride=2)
            maps = best.new_zeros(len(self.parts), height + LONGEST, width + LONGEST)
            maps[:, : best.shape[0], : best.shape[1]] = best.flatten(0, 1).T.contiguous().view(-1, *best.shape[:2])
            shifted = maps.unfold(1, height, 1).unfold(2, width, 1)  # a view: [parts, top, left, H, W]
            top, left = templates.anchors.flatten(0, 2).T
            at_anchors = shifted[torch.arange(len(maps), device=maps.device), top, left]
            scores += at_anchors.view(len(scores), -1, height, width).sum(dim=1, dtype=torch.float32)
        scores += templates.bias.view(-1, 1, 1)
        scores.masked_fill_(~pyramid.fits(templates.shapes.flatten(0, 1)), -torch.inf)
        return Scan(scores.view(*templates.bias.shape, height, width), responses)

    def best_windows(self, pyramid: Pyramid, most: int) -> tuple[Tensor, Tensor]:
        """Each class's top windows: their boxes [C, N, 4] and scores [C, N]."""
        scores = self.scan(pyramid).scores.unflatten(1, (2, -1)).amax(dim=1).flatten(1)
        scores, at = scores.topk(min(most, scores.shape[1]), dim=1)
        places = pyramid.places.flatten(0, 1)
        shapes = self.templates.shapes.take_along_dim(at[..., None] // len(places), dim=1)
        return pyramid.boxes(places[at % len(places)], shapes), scores

    def describe(
        self, pyramid: Pyramid, scan: Scan, label: Tensor, template: Tensor, places: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What N windows [N, 2] show, flipped where the template is a mirror image.

        Returns the cells [N, R + 36P, 32] uint8 under root and parts, and the parts' moves [N, P, 2] int8.
        """
        templates, (coarse, fine), count = self.templates, pyramid.cells, self.templates.part_count
        shapes = templates.shapes[label, template]
        offsets, used = root_cells(shapes, templates.roots.shape[2])
        under = places[:, None] + offsets
        roots = coarse[under[..., 0], under[..., 1]] * used[..., None]

        anchors = 2 * (places[:, None] + templates.anchors[label, template])
        part = (label * 2 * self.components + template)[:, None] * count + torch.arange(count, device=label.device)
        moves = best_moves(scan.responses, self.costs, REACH, anchors, part) if count else anchors
        top, left = (anchors + moves).unbind(-1)
        parts = fine.unfold(0, PART, 1).unfold(1, PART, 1).movedim(2, -1)[top, left]

        flipped = template >= self.components
        roots[flipped], parts[flipped] = mirror_roots(roots[flipped], shapes[flipped]), mirror_parts(parts[flipped])
        moves[flipped] *= moves.new_tensor([1, -1])
        cells = torch.cat([roots, parts.reshape(len(parts), count * PART * PART, CHANNELS)], dim=1)
        return cells.float().mul_(255).round_().byte(), moves.char()


def _as_kernels(filters: Tensor, dtype: torch.dtype) -> Tensor:
    return filters.to(dtype).contiguous().permute(0, 3, 1, 2)


def _correlate(cells: Tensor, kernels: Tensor) -> Tensor:
    """Cells [H, W, 32] to responses [H', W', filters]. The channels stay last, which is the quick layout."""
    return F.conv2d(cells[None].permute(0, 3, 1, 2), kernels)[0].permute(1, 2, 0)
