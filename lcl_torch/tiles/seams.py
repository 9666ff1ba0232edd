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

    def largest(values: Tensor) -> Tensor:
        """For each box, the maximum [boxes, k] over the pieces of its object."""
        index = pieces_of[:, None].expand_as(values)
        return torch.zeros_like(values).scatter_reduce_(0, index, values, "amax", include_self=False)[pieces_of]

    score = largest(boxes.score[:, None])[:, 0]
    heard, outwards = boxes.score >= LEAST_SAY * score, torch.tensor([-1, -1, 1, 1])
    hull = largest((placed.xyxy * outwards).masked_fill(~heard[:, None], -torch.inf))
    # A tile that sees all of the object knows its box best. If there is none, the pieces add up.
    whole = heard & (windows * outwards - hull > MARGIN * float(tiles.sizes.max())).logical_or(
        windows * outwards == largest(windows * outwards)  # no other piece's tile sees further
    ).all(dim=1)
    speaks = Boxes(pieces_of, boxes.label, placed.xyxy, boxes.score + 2 * whole).is_best()
    return Boxes(parent, boxes.label, torch.where(whole[:, None], placed.xyxy, hull * outwards), score)[speaks]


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
        low, high = windows[:, :2].amax(dim=0).repeat(2), windows[:, 2:].amin(dim=0).repeat(2)
        ours, theirs = (boxes[starts[tile] : starts[tile + 1]] for tile in pair)
        a, b = ours.xyxy.clamp(low, high)[:, None], theirs.xyxy.clamp(low, high)
        agree = box_intersection(a, b) > AGREEMENT * box_area(a).minimum(box_area(b))
        merit = box_iou(a, b) * (ours.score[:, None] * theirs.score + 1e-12).sqrt()
        merit *= agree & (ours.label[:, None] == theirs.label)
        best, match = merit.max(dim=1)
        (own,) = ((best > 0) & (merit.argmax(dim=0)[match] == torch.arange(len(ours)))).nonzero(as_tuple=True)
        links.append(torch.stack([own, match[own]], dim=1).numpy() + starts[pair])
    return np.concatenate(links)
