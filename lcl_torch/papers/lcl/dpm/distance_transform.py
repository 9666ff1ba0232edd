"""The best place for a part near each anchor: its score there, less the cost of moving there.

A part's `costs` are 4 numbers, the weights of (dy², dy, dx², dx) for a move of (dy, dx).
"""

import torch
from torch import Tensor


def move_features(moves: Tensor) -> Tensor:
    """Moves [..., 2] as (dy, dx), to the [..., 4] terms that `costs` weigh."""
    return torch.stack([moves * moves, moves], dim=-1).flatten(-2)


def distance_transform(scores: Tensor, costs: Tensor, reach: int, stride: int = 1) -> Tensor:
    """For maps [H, W, P] and costs [P, 4], the best value at every `stride`-th row and column.

    A part moves at most `reach` along each axis and stays on the map. The cost is a sum over the
    axes, so two passes of 2 × `reach` comparisons do the work of (2 × `reach` + 1)².
    """
    return _along(_along(scores, 0, costs[:, :2], reach, stride), 1, costs[:, 2:], reach, stride)


def _along(scores: Tensor, axis: int, costs: Tensor, reach: int, stride: int) -> Tensor:
    moves = torch.arange(-reach, reach + 1, device=scores.device)[:, None, None]
    scores = scores.movedim(axis, 0).contiguous()
    prices = (costs[:, 0] * moves**2 + costs[:, 1] * moves).to(scores.dtype)
    prices = prices.repeat(1, scores.shape[1], 1)  # whole rows vectorise several times better than a broadcast
    best = scores[::stride].clone()
    scratch = torch.empty_like(best)
    for move, price in enumerate(prices, start=-reach):
        first = max(0, -(move // stride))  # the first anchor that this move keeps on the map
        moved = scores[first * stride + move :: stride][: max(0, len(best) - first)]
        if move:
            best[first : first + len(moved)].clamp_min_(torch.sub(moved, price, out=scratch[: len(moved)]))
    return best.movedim(0, axis)


def best_moves(scores: Tensor, costs: Tensor, reach: int, anchors: Tensor, part: Tensor) -> Tensor:
    """The moves [..., 2] that give `distance_transform` its values at anchors [..., 2] of maps `part` [...]."""
    steps = torch.arange(-reach, reach + 1, device=scores.device)
    moves = torch.cartesian_prod(steps, steps)
    places = anchors[..., None, :] + moves
    on_map = places.clamp_min(0).minimum(places.new_tensor(scores.shape[:2]) - 1)
    values = scores[on_map[..., 0], on_map[..., 1], part[..., None]] - costs[part] @ move_features(moves).float().T
    return moves[values.masked_fill((on_map != places).any(dim=-1), -torch.inf).argmax(dim=-1)]
