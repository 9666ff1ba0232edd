"""Boxes as `xyxy` in the last axis. Every function broadcasts over the other axes."""

import torch
from torch import Tensor

NEGLIGIBLE = 1e-4  # the head reports the root of a score, and none under 0.01


def box_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]).clamp_min(0) * (boxes[..., 3] - boxes[..., 1]).clamp_min(0)


def box_intersection(a: Tensor, b: Tensor) -> Tensor:
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    return width.clamp_min(0) * height.clamp_min(0)


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    overlap = box_intersection(a, b)
    return overlap / (box_area(a) + box_area(b) - overlap).clamp_min(1e-9)


def box_iou_and_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU, and IoU less the empty share of the box around both (Rezatofighi et al., 2019).

    torchvision's GIoU loss gives no IoU, and indexes by a mask, which makes every training step wait for the GPU.
    """
    overlap = box_intersection(a, b)
    union = (box_area(a) + box_area(b) - overlap).clamp_min(1e-9)
    hull = (torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])).unbind(-1)
    return overlap / union, overlap / union - 1 + union / (hull[0] * hull[1]).clamp_min(1e-9)


def centredness(points: Tensor, boxes: Tensor) -> Tensor:
    """1 for a point [..., 2] at its box's centre, falling towards the sides (Tian et al., 2019)."""
    before, after = (points - boxes[..., :2]).clamp_min(0.3), (boxes[..., 2:] - points).clamp_min(0.3)
    return (before.minimum(after) / before.maximum(after)).prod(dim=-1).sqrt()


def shrink_boxes(boxes: Tensor, margin: float, extent: Tensor) -> Tensor:
    """Move each side in by `margin`, at most a quarter of the box. Sides on the edge of `extent` [..., 2] stay."""
    start, end = boxes[..., :2], boxes[..., 2:]
    step = ((end - start) / 4).clamp_max(margin)
    return torch.cat([start + step.minimum(start), end - step.minimum(extent - end)], dim=-1)


def box_offsets(boxes: Tensor, targets: Tensor) -> Tensor:
    """R-CNN's regression targets: the centre's shift in shares of the sides, and the logs of the sides' ratios."""
    sides, wanted = ((own[..., 2:] - own[..., :2]).clamp_min(1e-6) for own in (boxes, targets))
    shift = targets[..., :2] + wanted / 2 - boxes[..., :2] - sides / 2
    return torch.cat([shift / sides, (wanted / sides).log()], dim=-1)


def offset_boxes(boxes: Tensor, offsets: Tensor) -> Tensor:
    """Apply `box_offsets` to boxes in shares of their image, which they do not leave."""
    sides = boxes[..., 2:] - boxes[..., :2]
    centre = (boxes[..., :2] + sides * (0.5 + offsets[..., :2])).clamp(0, 1)
    half = sides * offsets[..., 2:].exp() / 2
    return torch.cat([centre - half, centre + half], dim=-1).clamp(0, 1)


def vote_and_suppress(
    boxes: Tensor, scores: Tensor, limit: int, suppress_iou: float, vote_iou: float, floor: float, fewest: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """Greedy non-maximum suppression of many lists at once, each winner moved to its voters' mean.

    `boxes` [..., N, 4] broadcasts against `scores` [..., N]. Returns, for up to `limit` winners a list,
    their boxes [..., M, 4], scores [..., M] (0 once a list is spent) and their voters' total score [..., M].
    Beyond its `fewest` first winners, a list is spent once it is down to `floor`.
    """
    boxes = boxes.expand(*scores.shape, 4)
    remaining, winners = scores.clone(), []
    for rank in range(limit):
        score, best = remaining.max(dim=-1, keepdim=True)
        overlap = box_iou(boxes, boxes.gather(-2, best[..., None].expand(*best.shape, 4)))
        votes = remaining * (overlap >= vote_iou)
        total = votes.sum(dim=-1)
        winners.append(
            ((votes[..., None] * boxes).sum(dim=-2) / total[..., None].clamp_min(1e-12), score[..., 0], total)
        )
        remaining = (remaining * (overlap <= suppress_iou)).scatter_(-1, best, 0)
        if rank % 8 == 7 and rank + 1 >= fewest and not bool((remaining > floor).any()):  # the only wait for the device
            break
    voted, kept, support = zip(*winners, strict=True)
    score = torch.stack(kept, dim=-1)
    score[..., fewest:] *= score[..., fewest:] > floor  # so that no list depends on how long the others ran
    return torch.stack(voted, dim=-2), score, torch.stack(support, dim=-1)


def vote_after_nms(
    boxes: Tensor, scores: Tensor, limit: int, suppress_iou: float, vote_iou: float, floor: float, fewest: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """`vote_and_suppress` without its loop, for export: one image's `boxes` [1, 1, N, 4] and `scores` [1, T, N].

    Winners that score under `NEGLIGIBLE` are left out, which spares NMS most of its work.
    """
    from torchvision.ops import nms

    boxes, scores = boxes[0, 0], scores[0]
    lists, members = (scores > NEGLIGIBLE).nonzero(as_tuple=True)
    apart = boxes[members] + (lists * (boxes.max() + 1))[:, None]  # so that lists do not suppress each other
    won = nms(apart, scores[lists, members], suppress_iou)
    winning = torch.zeros_like(scores).index_put((lists[won], members[won]), scores[lists[won], members[won]])
    score, best = winning.sort(descending=True, stable=True)
    rank = torch.arange(score.shape[1], device=score.device)
    score = score * ((rank < limit) & ((rank < fewest) | (score > floor)))
    (ranks,) = ((score > 0).any(dim=0) | (rank == 0)).nonzero(as_tuple=True)
    torch._check(ranks.shape[0] <= limit)  # the exporter needs a bound
    score, overlap = score[:, ranks], box_iou(boxes[best[:, ranks]][:, :, None], boxes)  # [T, M], [T, M, N]
    covers = (overlap > suppress_iou).float()
    votes = scores[:, None] * ((overlap >= vote_iou) & (covers.cumsum(dim=1) == covers))  # no earlier winner took it
    total = votes.sum(dim=-1)
    return (votes @ boxes / total[..., None].clamp_min(1e-12))[None], score[None], total[None]


def box_cover(boxes: Tensor, rows: int, columns: int) -> Tensor:
    """[..., rows, columns]: the share of each cell of a grid that lies in each box [..., 4], given in cells."""
    spans = []
    for axis, length in enumerate((columns, rows)):
        cell = torch.arange(length, device=boxes.device)
        spans.append((boxes[..., axis + 2, None].minimum(cell + 1) - boxes[..., axis, None].maximum(cell)).clamp_min(0))
    across, down = spans
    return down[..., :, None] * across[..., None, :]
