import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lcl_torch.papers.lcl.dpm.distance_transform import best_moves, distance_transform
from lcl_torch.papers.lcl.dpm.hog import MIRRORED, hog
from lcl_torch.papers.lcl.dpm.pyramid import GAP, Pyramid, View
from lcl_torch.runtime.hardware import Hardware

seeds, sides = st.integers(0, 2**31), st.integers(1, 9)


def maps_and_costs(seed, height, width):
    generator = torch.Generator().manual_seed(seed)
    costs = torch.randn(3, 4, generator=generator) / 4
    costs[:, ::2].abs_()
    return torch.randn(height, width, 3, generator=generator), costs


def price(costs, dy, dx):
    return costs[:, 0] * dy**2 + costs[:, 1] * dy + costs[:, 2] * dx**2 + costs[:, 3] * dx


def noise(seed, height=48, width=64):
    return torch.randint(128, (3, height, width), generator=torch.Generator().manual_seed(seed), dtype=torch.uint8)


def cells_of(pixels):
    inside = torch.zeros(pixels.shape[1:], dtype=torch.bool, device=pixels.device)
    inside[1:-1, 1:-1] = True
    return hog(pixels, inside)


@given(seeds, sides, sides, st.sampled_from([0, 1, 4, 9]), st.integers(1, 3))
def test_the_distance_transform_equals_brute_force(seed, height, width, reach, stride):
    scores, costs = maps_and_costs(seed, height, width)
    places = torch.cartesian_prod(torch.arange(height), torch.arange(width))
    dy, dx = (places - places[:, None])[..., None].unbind(-2)  # [from, to, 1]
    every = (scores.flatten(0, 1) - price(costs, dy, dx)).masked_fill(dy.abs().maximum(dx.abs()) > reach, -torch.inf)
    expected = every.amax(dim=1).view_as(scores)[::stride, ::stride]
    torch.testing.assert_close(distance_transform(scores, costs, reach, stride), expected)


@given(seeds, sides, sides, st.integers(0, 4))
def test_the_best_moves_earn_the_transforms_values(seed, height, width, reach):
    scores, costs = maps_and_costs(seed, height, width)
    anchors = torch.cartesian_prod(torch.arange(height), torch.arange(width))[:, None].expand(-1, 3, 2)
    part = torch.arange(3).expand(len(anchors), 3)
    moves = best_moves(scores, costs, reach, anchors, part)
    earned = scores[*(anchors + moves).unbind(-1), part] - price(costs, *moves.unbind(-1))
    torch.testing.assert_close(earned.view_as(scores), distance_transform(scores, costs, reach))


@given(seeds)
def test_hog_of_a_flipped_picture_is_the_flipped_hog(seed):
    pixels = noise(seed)[:1].repeat(3, 1, 1)
    for plain, flipped in zip(cells_of(pixels), cells_of(pixels.flip(2)), strict=True):
        torch.testing.assert_close(flipped, plain.flip(1)[..., MIRRORED], atol=1e-4, rtol=0)


@given(seeds)
def test_hog_ignores_brightness_and_contrast_and_stays_in_range(seed):
    for plain, changed in zip(cells_of(noise(seed)), cells_of(2 * noise(seed) + 1), strict=True):
        torch.testing.assert_close(changed, plain, atol=1e-3, rtol=0)
        assert 0 <= plain.min() < plain.max() <= 1


@pytest.mark.parametrize("turn", range(18))
def test_hog_finds_the_direction_of_the_strongest_colour(turn):
    y, x = np.mgrid[-16:16, -16:16]
    ramp = 128 + 5 * (x * np.cos(turn * np.pi / 9) + y * np.sin(turn * np.pi / 9))
    pixels = torch.from_numpy(np.roll(np.stack([ramp, 128 + x, 128 - y]), turn, axis=0).round()).byte()
    cell = cells_of(pixels)[0][2, 2]
    assert (cell[:18].argmax(), cell[18:27].argmax()) == (turn, turn % 9)


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=8))
def test_each_level_of_a_sheet_is_as_if_alone(grids):
    picture, region = Image.fromarray(noise(0).permute(1, 2, 0).numpy()), np.array([10, 20, 74, 68])
    sheet = Pyramid.of([View(picture, region, np.array(grids))], Hardware(torch.device("cpu")))
    for corner, grid in zip(sheet.corners, sheet.grids, strict=True):
        alone = Pyramid.of([View(picture, region, grid[None].numpy())], Hardware(torch.device("cpu"))).cells[0]
        top, left = corner - GAP
        torch.testing.assert_close(sheet.cells[0][top : top + len(alone), left : left + alone.shape[1]], alone)
        assert sheet.boxes(corner[None], grid).tolist() == [region.tolist()]
    assert sheet.fits(torch.tensor([[4, 4]])).sum() == sum((rows + GAP) * (columns + GAP) for rows, columns in grids)


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_cells_and_transform():
    for ours, theirs in zip(cells_of(noise(0)), cells_of(noise(0).cuda()), strict=True):
        torch.testing.assert_close(theirs.cpu(), ours, atol=5e-3, rtol=0)
    scores, costs = maps_and_costs(0, 20, 30)
    on_gpu = distance_transform(scores.cuda(), costs.cuda(), 4, 2)
    torch.testing.assert_close(on_gpu.cpu(), distance_transform(scores, costs, 4, 2))
