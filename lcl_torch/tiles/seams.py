"""From the boxes of tiles to those of whole images, with no object twice and none in halves."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from lcl_torch.ops.boxes import box_area, box_intersection, box_iou
from lcl_torch.structures.boxes import Boxes
from lcl_torch.tiles.grid import Tiles

AGREEMENT = 0.5  # of the smaller of two boxes lies in the other, where both their tiles look
LEAST_SAY = 0.3  # of an object's best score, for a piece to widen its box
MARGIN = 0.02  # of a tile's side: a box that ends this near a seam may have been cut by it
ROUNDS = 8  # of joining in an exported graph: each about doubles the length of the chains of pieces that are joined


def join_tiles(boxes: Boxes, tiles: Tiles) -> Boxes:
    """`boxes` are numbered by tile and lie in its pixels. Those returned are numbered by `tiles.parent`."""
    if not len(boxes):
        return boxes
    boxes = boxes[boxes.image.argsort(stable=True)]
    windows, parent = torch.from_numpy(tiles.windows).float()[boxes.image], torch.from_numpy(tiles.parent)[boxes.image]
    placed = Boxes(boxes.image, boxes.label, boxes.xyxy + windows[:, :2].repeat(1, 2), boxes.score)
    links = _links(placed, tiles)
    graph = csr_array((np.ones(len(links), bool), tuple(links.T)), shape=(len(boxes),) * 2)
    pieces_of = torch.from_numpy(connected_components(graph, directed=False)[1]).long()
    xyxy, score, say = _joined(placed.xyxy, boxes.score, windows, pieces_of, float(tiles.sizes.max()))
    return Boxes(parent, boxes.label, xyxy, score)[Boxes(pieces_of, boxes.label, xyxy, say).is_best()]


def join_one_image(
    boxes: Tensor, scores: Tensor, labels: Tensor, tile: Tensor, windows: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`join_tiles` in tensor operations alone, for export. Its memory grows with the square of the boxes' number.

    `tile` [N] is each box's row in `windows` [tiles, 4]. Returns each box's object's box and score, and a mask [N]
    that keeps one for each object.
    """
    own, number = windows[tile], torch.arange(tile.shape[0])
    placed = boxes + own[:, :2].repeat(1, 2)
    a, b = ((box_intersection(placed[:, None], placed) > 0) & (labels[:, None] == labels)).nonzero(as_tuple=True)
    merit = _merit(placed[a], placed[b], scores[a] * scores[b], own[a], own[b]) * (tile[a] != tile[b])
    ours, theirs = a * windows.shape[0] + tile[b], b * windows.shape[0] + tile[a]  # a box, and the other's tile
    best = torch.zeros(tile.shape[0] * windows.shape[0]).scatter_reduce(0, ours, merit, "amax")
    partner = torch.where((merit > 0) & (merit == best[ours]) & (merit == best[theirs]), b, a)
    pieces_of = number
    for _ in range(ROUNDS):  # connected components: take the lowest number among the partners, then that one's
        pieces_of = pieces_of.scatter_reduce(0, a, pieces_of[partner], "amin")
        pieces_of = pieces_of[pieces_of]
    xyxy, score, say = _joined(placed, scores, own, pieces_of, (windows[:, 2:] - windows[:, :2]).max())
    candidate = (number + 1.0) * (say == _largest(say[:, None], pieces_of)[:, 0])
    return xyxy, score, candidate == _largest(candidate[:, None], pieces_of)[:, 0]


def _largest(values: Tensor, pieces_of: Tensor) -> Tensor:
    """For each box, the maximum [boxes, k] over the pieces of its object."""
    index = pieces_of[:, None].expand_as(values)
    return torch.full_like(values, -torch.inf).scatter_reduce(0, index, values, "amax")[pieces_of]


def _joined(
    xyxy: Tensor, scores: Tensor, windows: Tensor, pieces_of: Tensor, side: float | Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For each piece: its object's box and score, and its say. The piece with the most say stands for the object."""
    score = _largest(scores[:, None], pieces_of)[:, 0]
    heard, outwards = scores >= LEAST_SAY * score, torch.tensor([-1, -1, 1, 1])
    hull = _largest((xyxy * outwards).masked_fill(~heard[:, None], -torch.inf), pieces_of)
    # A tile that sees all of the object knows its box best. If there is none, the pieces add up.
    whole = heard & (windows * outwards - hull > MARGIN * side).logical_or(
        windows * outwards == _largest(windows * outwards, pieces_of)  # no other piece's tile sees further
    ).all(dim=1)
    return torch.where(whole[:, None], xyxy, hull * outwards), score, scores + 2 * whole


def _merit(a: Tensor, b: Tensor, scores: Tensor, window_a: Tensor, window_b: Tensor) -> Tensor:
    """How well two boxes match in the part that both their tiles show, or 0. `scores` is the product of theirs."""
    low, high = window_a[..., :2].maximum(window_b[..., :2]), window_a[..., 2:].minimum(window_b[..., 2:])
    a, b = (own.maximum(torch.cat([low, low], dim=-1)).minimum(torch.cat([high, high], dim=-1)) for own in (a, b))
    agree = box_intersection(a, b) > AGREEMENT * box_area(a).minimum(box_area(b))
    return box_iou(a, b) * (scores + 1e-12).sqrt() * agree


def _links(boxes: Boxes, tiles: Tiles) -> np.ndarray:
    """[n, 2]: boxes of overlapping tiles that are each other's best match in the part that both tiles show."""
    side = int(tiles.sizes.max())
    overlapping = KDTree(np.column_stack([tiles.windows[:, :2], tiles.parent * side])).query_pairs(
        side - 1, p=np.inf, output_type="ndarray"
    )
    starts = np.searchsorted(boxes.image.numpy(), np.arange(len(tiles) + 1))
    links = [np.empty((0, 2), np.int64)]
    for pair in overlapping[(np.diff(starts)[overlapping] > 0).all(axis=1)]:
        windows = torch.from_numpy(tiles.windows[pair]).float()
        ours, theirs = (boxes[starts[tile] : starts[tile + 1]] for tile in pair)
        merit = _merit(ours.xyxy[:, None], theirs.xyxy, ours.score[:, None] * theirs.score, windows[0], windows[1])
        merit *= ours.label[:, None] == theirs.label
        best, match = merit.max(dim=1)
        (own,) = ((best > 0) & (merit.argmax(dim=0)[match] == torch.arange(len(ours)))).nonzero(as_tuple=True)
        links.append(torch.stack([own, match[own]], dim=1).numpy() + starts[pair])
    return np.concatenate(links)
