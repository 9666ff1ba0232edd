import pytest
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from lcl_torch.ops.boxes import box_iou, box_iou_and_giou, vote_and_suppress
from lcl_torch.ops.linear import linear_scores, logistic_sums, softmax_sums, top_share_weights
from lcl_torch.ops.masks import diffuse, mask_boxes, split_components
from lcl_torch.ops.tokens import attend, attention_reach, quantize
from tests.simulated_gpu import SimulatedGpu

SEEDS = st.integers(0, 10**6)


def random_boxes(count):
    corner = torch.rand(count, 2) * 10
    return torch.cat([corner, corner + 0.5 + torch.rand(count, 2) * 8], dim=1)


@given(SEEDS)
def test_overlaps_match_torchvision(seed):
    torch.manual_seed(seed)
    a, b = random_boxes(5), random_boxes(7)
    torch.testing.assert_close(box_iou(a[:, None], b), torchvision.ops.box_iou(a, b))
    torch.testing.assert_close(box_iou_and_giou(a[:, None], b)[1], torchvision.ops.generalized_box_iou(a, b))


@given(SEEDS)
def test_suppression_keeps_what_greedy_nms_keeps(seed):
    torch.manual_seed(seed)
    boxes, scores = random_boxes(30), torch.rand(3, 30) + 0.01
    voted, kept, _ = vote_and_suppress(boxes, scores, 30, suppress_iou=0.4, vote_iou=0.999, floor=0)
    for row in range(3):
        expected = torchvision.ops.nms(boxes, scores[row], 0.4)
        assert kept[row][kept[row] > 0].tolist() == scores[row, expected].tolist()
        torch.testing.assert_close(voted[row, : len(expected)], boxes[expected])


@pytest.mark.simulated_gpu
@pytest.mark.parametrize(("objects", "fewest", "waits", "rounds"), [(3, 0, 1, 8), (3, 24, 1, 24), (30, 0, 4, 32)])
def test_suppression_waits_for_the_device_once_in_eight_rounds_and_stops_when_spent(objects, fewest, waits, rounds):
    apart = torch.arange(objects)[:, None] * 2.0 + torch.tensor([0, 0, 1, 1])
    with SimulatedGpu() as gpu:
        boxes, scores = apart.to("cuda", non_blocking=True), torch.ones(5, objects, device="cuda")
        before = gpu.waits.total()
        _, kept, _ = vote_and_suppress(boxes, scores, 512, 0.5, 0.7, 0.1, fewest)
        assert (gpu.waits.total() - before, kept.shape[1]) == (waits, rounds)


def test_a_winner_moves_to_its_voters_mean():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 12]])
    voted, kept, votes = vote_and_suppress(boxes, torch.tensor([0.75, 0.25]), 2, 0.5, 0.6, 0)
    assert (voted[0].tolist(), kept.tolist(), votes[0]) == ([0, 0, 10, 10.5], [0.75, 0], 1)


@given(SEEDS)
def test_gradients_match_autograd(seed):
    torch.manual_seed(seed)
    models = torch.randn(3, 5, requires_grad=True)
    x, sides = torch.randn(6, 3, 4), torch.rand(2, 6, 3)
    gradient, loss = logistic_sums(x, models, sides)
    torch.testing.assert_close(gradient.sum(dim=0), torch.autograd.grad(loss.sum(), models)[0])
    points, target = torch.randn(9, 4), torch.rand(3, 9)
    gradient, loss = softmax_sums(points, models, target)
    torch.testing.assert_close(loss, F.cross_entropy(linear_scores(points, models).T, target.T, reduction="sum"))
    torch.testing.assert_close(gradient, torch.autograd.grad(loss, models)[0])


@given(SEEDS, st.floats(0, 1))
def test_the_top_share_ignores_padding(seed, share):
    torch.manual_seed(seed)
    scores, valid = torch.randn(2, 3, 20), torch.arange(20) < torch.tensor([[20], [7]])
    pooled = (top_share_weights(scores, valid, share) * scores).sum(dim=-1)
    alone = (top_share_weights(scores[1:, :, :7], valid[1:, :7], share) * scores[1:, :, :7]).sum(dim=-1)
    torch.testing.assert_close(pooled[1:], alone)
    assert (pooled[0] >= scores[0].mean(dim=-1) - 1e-5).all()


def test_diffusion_evens_out_patches_that_look_alike():
    tokens = torch.eye(2)[torch.tensor([[0, 0, 1, 1, 0]])]
    maps = diffuse(torch.tensor([[[1.0, 0, 0.2, 0.2, 9]]]), tokens, torch.arange(5)[None] < 4, 0.01, 1)
    torch.testing.assert_close(maps[0, 0], torch.tensor([0.5, 0.5, 0.2, 0.2, 0]))


def test_components_are_found_within_each_map():
    maps = torch.zeros(2, 6, 8)
    maps[0, 1:3, 1:4] = maps[0, 4:, 6:] = maps[1, :2, :2] = 1
    source, masks = split_components(maps, limit=5)
    assert source.tolist() == [0, 0, 1]
    assert mask_boxes(masks).tolist() == [[1, 1, 4, 3], [6, 4, 8, 6], [0, 0, 2, 2]]
    assert split_components(maps, limit=1)[0].tolist() == [0, 1]


@given(SEEDS)
def test_quantizing_loses_at_most_half_a_step(seed):
    torch.manual_seed(seed)
    x = torch.randn(4, 16) * torch.tensor([[0.0], [1e-3], [1], [1e3]])
    values, scale = quantize(x)
    assert ((values * scale - x).abs() <= x.abs().amax(dim=1, keepdim=True) / 253).all()


def test_attention_in_bf16_is_close_to_the_exact_one():
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 3, 20, 16).bfloat16()
    k = k + 6  # a large shared part, as trained transformers have
    exact = F.scaled_dot_product_attention(q.double(), k.double(), v.double())
    assert (attend(q, k, v) - exact).norm() / exact.norm() < 0.02


@pytest.mark.parametrize("width", [4, 16])
def test_reach_equals_the_plain_sum_over_attention(width):
    torch.manual_seed(0)
    q, k = torch.randn(2, 1, 2, 15, width)
    attention = (q @ k.mT / width**0.5).softmax(dim=-1)
    row, column = torch.arange(15) // 5, torch.arange(15) % 5
    across, down = column - column[:, None], row - row[:, None]
    expected = torch.stack([(attention * o.clamp_min(0)).sum(dim=-1) for o in (-across, -down, across, down)], dim=-1)
    torch.testing.assert_close(attention_reach(q, k, 3, 5), expected.log1p().transpose(1, 2).flatten(2))
