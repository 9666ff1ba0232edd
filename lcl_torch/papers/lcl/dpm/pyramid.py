"""Pictures at many scales, laid side by side on one sheet so that one convolution scans them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from lcl_torch.papers.lcl.dpm.hog import CELL, hog
from lcl_torch.runtime.hardware import Hardware

GAP = 3  # empty coarse cells around each level: how far a window may stick out of its picture


class View(NamedTuple):
    """A region of an image, and the sizes at which to look at it."""

    picture: Image.Image  # of the region alone, at any resolution
    region: np.ndarray  # [4]: xyxy in pixels of the whole image
    grids: np.ndarray  # [levels, 2] int64: rows and columns of coarse cells


@dataclass(frozen=True)
class Pyramid:
    """Places on the sheet are (row, column) in coarse cells. A window is named by its top left cell."""

    pixels: Tensor  # [4, 8H, 8W] uint8: RGB, and 1 where a pixel's four neighbours are of its own level
    level: Tensor  # [H, W] int64: the level that windows starting here belong to
    corners: Tensor  # [levels, 2] int64: where each level starts
    grids: Tensor  # [levels, 2] int64
    regions: Tensor  # [levels, 4] float32
    view: Tensor  # [levels] int64: which view each level shows
    dtype: torch.dtype

    @classmethod
    def of(cls, views: Sequence[View], hardware: Hardware) -> "Pyramid":
        """The host's part of the work: resize, lay out, and send to the device."""
        grids = np.concatenate([view.grids for view in views])
        owner = np.repeat(np.arange(len(views)), [len(view.grids) for view in views])
        starts, (height, width) = _pack(tuple(map(tuple, (grids + GAP).tolist())))
        pixels = torch.zeros(4, (height + GAP) * CELL, (width + GAP) * CELL, dtype=torch.uint8)
        level = torch.zeros(height + GAP, width + GAP, dtype=torch.int64)
        sources = [torch.from_numpy(np.array(view.picture))[None].permute(0, 3, 1, 2) for view in views]
        for number, ((top, left), (rows, columns)) in enumerate(zip(starts, grids.tolist(), strict=True)):
            level[top : top + GAP + rows, left : left + GAP + columns] = number
            tile = pixels[:, (top + GAP) * CELL :, (left + GAP) * CELL :][:, : rows * CELL, : columns * CELL]
            tile[:3] = F.interpolate(sources[owner[number]], tile.shape[1:], mode="bilinear", antialias=True)[0]
            tile[3, 1:-1, 1:-1] = 1
        regions = np.stack([view.region for view in views]).astype(np.float32)[owner]
        tables = map(torch.from_numpy, (np.array(starts) + GAP, grids, regions, owner))
        pixels, level, corners, sizes, boxes, view = map(hardware.put, (pixels, level, *tables))
        return cls(pixels, level, corners, sizes, boxes, view, hardware.dtype)

    @cached_property
    def cells(self) -> tuple[Tensor, Tensor]:
        """HOG of the sheet: coarse [H, W, 32] and fine [2H, 2W, 32]."""
        coarse, fine = hog(self.pixels[:3], self.pixels[3].view(torch.bool))
        return coarse.to(self.dtype).contiguous(), fine.to(self.dtype).contiguous()

    @cached_property
    def places(self) -> Tensor:
        """[H, W, 2]: each cell's own row and column."""
        axes = [torch.arange(side, device=self.level.device) for side in self.level.shape]
        return torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1)

    def fits(self, shapes: Tensor) -> Tensor:
        """[S, H, W] bool: whether a window of each shape [S, 2] ends within its level's gap."""
        offset = self.places - self.corners[self.level]
        room = (self.grids[self.level] + GAP - offset) * ((offset >= -GAP) & (offset < self.grids[self.level]))
        return (room[..., 0] >= shapes[:, 0, None, None]) & (room[..., 1] >= shapes[:, 1, None, None])

    def boxes(self, places: Tensor, shapes: Tensor) -> Tensor:
        """Windows [..., 2] of shapes [..., 2] as boxes [..., 4] in their image, cut to their view."""
        level = self.level[places[..., 0], places[..., 1]]
        start, grid, region = places - self.corners[level], self.grids[level], self.regions[level]
        origin, extent = region[..., :2], region[..., 2:] - region[..., :2]
        ends = [origin + (corner / grid).clamp(0, 1).flip(-1) * extent for corner in (start, start + shapes)]
        return torch.cat(torch.broadcast_tensors(*ends), dim=-1)


@lru_cache(maxsize=1024)
def _pack(tiles: tuple[tuple[int, int], ...]) -> tuple[list[tuple[int, int]], tuple[int, int]]:
    """Where each tile (rows, columns) starts, and the size of the smallest of several sheets tried."""
    widest = max(columns for _, columns in tiles)
    sheets = (_shelve(tiles, round(widest * stretch)) for stretch in np.linspace(1, 3, 21))
    return min(sheets, key=lambda sheet: (sheet[1][0] + GAP) * (sheet[1][1] + GAP))


def _shelve(tiles: Sequence[tuple[int, int]], width: int) -> tuple[list[tuple[int, int]], tuple[int, int]]:
    """Tallest first, each tile takes the first free rectangle that holds it, and splits what is left."""
    free, starts = [(0, 0, sum(rows for rows, _ in tiles), width)], {}
    for tile in sorted(range(len(tiles)), key=tiles.__getitem__, reverse=True):
        rows, columns = tiles[tile]
        at = next(at for at, (_, _, tall, wide) in enumerate(free) if tall >= rows and wide >= columns)
        top, left, tall, wide = free[at]
        free[at : at + 1] = [(top, left + columns, rows, wide - columns), (top + rows, left, tall - rows, wide)]
        starts[tile] = (top, left)
    ordered = [starts[tile] for tile in range(len(tiles))]
    height, width = np.add(ordered, tiles).max(axis=0).tolist()
    return ordered, (height, width)
