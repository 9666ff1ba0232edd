"""Histograms of oriented gradients, in the form of Felzenszwalb et al. (2010), at two cell sizes at once.

A cell has 18 signed orientations, 9 unsigned ones, 4 energies, and a flag for lying outside the picture.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

CELL = 8  # pixels on the side of a coarse cell; a fine cell has half as many
CHANNELS = 32
SIGNED, UNSIGNED = 18, 9
CLIP = 0.2
ENERGY_FLOOR = 0.1  # keeps normalisation from blowing up gradients far below one grey level

# The channel that each channel's value comes from when the picture is flipped left to right.
MIRRORED = (
    *((UNSIGNED - turn) % SIGNED for turn in range(SIGNED)),
    *(SIGNED + -turn % UNSIGNED for turn in range(UNSIGNED)),
    *(28, 27, 30, 29, 31),
)


def hog(pixels: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    """Coarse cells [H / 8, W / 8, 32] and fine cells [H / 4, W / 4, 32], with values in 0..1.

    `pixels` is [3, H, W] uint8. Only gradients where `inside` [H, W] is true count, and a cell whose
    centre is not inside is flagged and otherwise zero. H and W are multiples of `CELL`.
    """
    fine = _halve(_histograms(pixels, inside))
    coarse_inside, fine_inside = (inside[side // 2 :: side, side // 2 :: side] for side in (CELL, CELL // 2))
    return _normalise(_halve(fine), coarse_inside), _normalise(fine, fine_inside)


def _strongest_gradient(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """dx, dy and the squared length, each [H, W], of the colour that changes most at each pixel."""

    def of(colour: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        padded = F.pad(colour, (1, 1, 1, 1)).float()
        dx, dy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
        return dx, dy, dx.square().addcmul_(dy, dy)

    dx, dy, energy = of(pixels[0])
    for other_dx, other_dy, other_energy in map(of, pixels[1:]):
        # Energies are whole numbers, so this is 0 or 1. On a CPU, blending is far quicker than `where`.
        stronger = (other_energy - energy).clamp_(0, 1)
        dx.lerp_(other_dx, stronger)
        dy.lerp_(other_dy, stronger)
        energy.clamp_min_(other_energy)
    return dx, dy, energy


def _histograms(pixels: Tensor, inside: Tensor) -> Tensor:
    """[H / 2, W / 2, 18]: each gradient's length, shared between its two nearest orientations."""
    dx, dy, energy = _strongest_gradient(pixels)
    length = energy.sqrt_().mul_(inside.byte())
    turn = torch.atan2(dy, dx).mul_(SIGNED / (2 * math.pi))
    below = turn.floor()
    upper = turn.sub_(below).mul_(length)
    below.sub_(below.clamp(-1, 0), alpha=SIGNED)  # from -9..9 to 0..17

    height, width = length.shape
    rows, columns = (torch.arange(side, device=pixels.device) // 2 for side in (height, width))
    slots = SIGNED + 1  # the last takes what wraps around to the first
    index = below.long().add_(rows[:, None] * (width // 2 * slots)).add_(columns * slots).flatten()
    sums = length.new_zeros(height // 2, width // 2, slots)
    sums.view(-1).scatter_add_(0, index, length.sub_(upper).flatten())
    sums.view(-1)[1:].scatter_add_(0, index, upper.flatten())
    sums[..., 0] += sums[..., SIGNED]
    return sums


def _halve(cells: Tensor) -> Tensor:
    """Cells [h, w, C] of twice the side. Each also takes from its neighbours, by a tent-shaped window."""
    tent = cells.new_tensor([1, 3, 3, 1]) / 8
    window = torch.outer(tent, tent).expand(cells.shape[-1], 1, 4, 4)
    return F.conv2d(cells[None].permute(0, 3, 1, 2), window, stride=2, padding=1, groups=len(window))[0].permute(
        1, 2, 0
    )


def _normalise(histograms: Tensor, inside: Tensor) -> Tensor:
    """Divide each cell by the energy of each of the four 2 × 2 blocks that hold it, clip, and add up."""
    height, width = inside.shape
    signed = histograms.permute(2, 0, 1)[:SIGNED].contiguous()
    both = torch.cat([signed, signed[:UNSIGNED] + signed[UNSIGNED:]])
    energy = F.pad(both[SIGNED:].square().sum(dim=0), (1, 1, 1, 1))
    scale = (energy[:-1, :-1] + energy[:-1, 1:] + energy[1:, :-1] + energy[1:, 1:] + ENERGY_FLOOR).rsqrt()
    cells, clipped = both.new_zeros(CHANNELS, height, width), torch.empty_like(both)
    for block, (top, left) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
        torch.mul(both, scale[top : top + height, left : left + width] * inside, out=clipped).clamp_max_(CLIP)
        cells[: len(both)].add_(clipped, alpha=0.5)
        cells[len(both) + block] = clipped[:SIGNED].sum(dim=0) / math.sqrt(SIGNED)
    cells[-1] = ~inside
    return cells.permute(1, 2, 0)
