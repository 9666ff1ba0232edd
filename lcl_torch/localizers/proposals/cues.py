"""The evidence for each region of a tagged image, in three rounds. A cue is a number for each (tag, region).

1. Before anything is learned: objectness, size, attention, the exemplar cues and the class's name.
2. The first round's posterior gives each class a mean and a linear discriminant, which judge the regions again.
3. A region's chance to be one more instance of the class follows from its place in that ranking.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.learners.base import Sums
from lcl_torch.localizers.proposals.names import KNOWN_LOGIT
from lcl_torch.ops.boxes import box_area, box_intersection, box_iou
from lcl_torch.ops.kmeans import sum_by_group
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.records import Records
from lcl_torch.structures.instances import Drawn
from lcl_torch.structures.tags import ABSENT, Tags

Cues = dict[str, Tensor]  # each [P, N]

FAR_BEHIND = -8.0  # a logit this far below the image's best is as good as any lower one
SELECTED_WEIGHT = 5.0  # in an image's mean and covariance: of a tag's posterior, against 1 for all regions together
RIDGE = 1e-3
SAME_OBJECT_IOU = 0.5
DRAWN_SHARE = 0.25  # in a class's mean: the weight of its drawn images together, against that of its others
LEAST_DRAWN_IOU = 0.2  # a drawn image in which no region fits this well gets no such weight


@dataclass(frozen=True)
class Batch:
    """B images with N regions each, and their P tags."""

    regions: dict[str, Tensor]  # [B, N, …], as `describe_regions` names them
    row: Tensor  # [P]: each tag's image
    label: Tensor  # [P]
    absent: Tensor  # [B, classes] bool
    cues: Cues  # of the first round
    drawn: Tensor | None = None  # [P, G, 4]: each tag's drawn boxes in shares of the image, padded with zeros
    weight: Tensor | float = 1.0  # [P, 1]: of each tag in its class's mean

    @cached_property
    def x(self) -> Tensor:
        """[B, N, D] of length 1: both descriptors."""
        return torch.cat([self.regions["look"], self.regions["inside"]], dim=-1) / 2**0.5

    @cached_property
    def iou(self) -> Tensor:
        """[P, N, N]"""
        return box_iou(self.regions["boxes"][:, :, None], self.regions["boxes"][:, None])[self.row]

    def best_in_image(self, values: Tensor) -> Tensor:
        """[P, N]: for each region, the highest of `values` [P, N] among its image's tags."""
        lowest = torch.full_like(self.regions["objectness"], -torch.inf)
        return lowest.scatter_reduce_(0, self.row[:, None].expand_as(values), values, "amax")[self.row]


@dataclass(frozen=True)
class Evidence:
    regions: Records
    exemplars: Records
    trust: np.ndarray  # [classes]: in each name
    tags: Tags
    hardware: Hardware
    drawn: Drawn = field(default_factory=dict)  # with boxes in shares of their images

    @cached_property
    def drawn_of(self) -> list[np.ndarray]:
        """For each class, the images in which it is drawn."""
        images: list[list[int]] = [[] for _ in self.tags.classes]
        for image, own in self.drawn.items():
            for label in np.unique(own.labels):
                images[label].append(image)
        return [np.array(own, np.int64) for own in images]

    def load(self, images: np.ndarray) -> Batch:
        put, records, pairs = self.hardware.put, list(self.regions.each(images)), self.tags.pairs
        first, last = (np.searchsorted(pairs[:, 0], images, side) for side in ("left", "right"))
        numbers = np.concatenate(list(map(np.arange, first, last)))
        row, label = put(np.repeat(np.arange(len(images)), last - first)), pairs[numbers, 1]
        names = records[0].keys() - {"named", "best_named"}
        regions = {name: put(np.stack([record[name] for record in records])).float() for name in names}

        size = (regions["boxes"][..., 2:] - regions["boxes"][..., :2]).clamp_min(0.004).log().mean(dim=-1)
        priors = {
            "objectness": regions["objectness"],
            "kind": F.softplus(regions["kind"] - KNOWN_LOGIT),  # low logits are all alike: of no kind
            "scale": regions["scale"].log(),
            "size": size,
            "size_squared": size**2,
        }
        priors |= dict(
            zip(("attention", "ring_attention", "peak_attention"), regions["attention"].unbind(-1), strict=True)
        )
        cues = {name: values[row] for name, values in priors.items()}
        matched = list(self.exemplars.each(numbers))
        for name in self.exemplars[0]:
            cues[name] = put(np.array([own[name] for own in matched], np.float32).reshape(-1, size.shape[1]))
        named, trust = put(np.concatenate([record["named"] for record in records])), put(self.trust[label, None])
        cues["name"] = trust * behind_best(named)
        batch = Batch(regions, row, put(label), put(self.tags.states(images) == ABSENT), cues)
        return self._with_drawn(batch, pairs[numbers].tolist())

    def _with_drawn(self, batch: Batch, pairs: list[list[int]]) -> Batch:
        own = {
            at: self.drawn[image].boxes[self.drawn[image].labels == label]
            for at, (image, label) in enumerate(pairs)
            if image in self.drawn
        }
        if not (most := max(map(len, own.values()), default=0)):
            return batch
        padded, weights = np.zeros((len(pairs), most, 4), np.float32), np.ones((len(pairs), 1), np.float32)
        for at, boxes in own.items():
            tagged, count = (len(images[pairs[at][1]]) for images in (self.tags.images_of, self.drawn_of))
            padded[at, : len(boxes)], weights[at] = boxes, max(1, DRAWN_SHARE * (tagged - count) / max(1, count))
        drawn = self.hardware.put(padded)
        fits = box_iou(batch.regions["boxes"][batch.row, :, None], drawn[:, None]).amax(dim=(1, 2)) > LEAST_DRAWN_IOU
        return replace(batch, drawn=drawn, weight=torch.where(fits[:, None], self.hardware.put(weights), 1))


def behind_best(logits: Tensor) -> Tensor:
    return (logits - logits.amax(dim=1, keepdim=True)).clamp_min(FAR_BEHIND)


def class_sums(batch: Batch, posterior: Tensor) -> Sums:
    """What the classes' models are made of. `posterior` [P, N] sums to 1 for each tag."""
    x, classes = batch.x, batch.absent.shape[1]
    # Selected regions weigh more, so that a class is told from the other classes before it is from the background.
    weight = F.normalize(SELECTED_WEIGHT * sum_by_group(posterior, batch.row, len(x)) + 1 / x.shape[1], p=1, dim=1)
    weighted = x * weight[..., None]
    scenes = F.pad(weighted.sum(dim=1), (0, 1), value=1)  # the 1 counts the images
    typical = [(posterior * batch.cues[name]).sum(dim=1) for name in ("objectness", "size", "size_squared")]
    selected = F.pad(_selected(batch, posterior), (0, 1), value=1)
    return {
        "selected": sum_by_group(selected * batch.weight, batch.label, classes),
        "typical": sum_by_group(torch.stack(typical, dim=1) * batch.weight, batch.label, classes),
        "negatives": batch.absent.T.float() @ scenes,
        "scenes": scenes.sum(dim=0),
        "products": weighted.flatten(0, 1).T @ x.flatten(0, 1),
    }


def sum_shapes(classes: int, width: int) -> dict[str, tuple[int, ...]]:
    by_class = (classes, width + 1)
    return {
        "selected": by_class,
        "typical": (classes, 3),
        "negatives": by_class,
        "scenes": (width + 1,),
        "products": (width, width),
    }


def _selected(batch: Batch, posterior: Tensor) -> Tensor:
    return (posterior[:, None] @ batch.x[batch.row])[:, 0]


class ClassModels:
    """Linear discriminant analysis, from the `class_sums` of all images."""

    def __init__(self, sums: Sums) -> None:
        self.selected, self.count = sums["selected"][:, :-1].float(), sums["selected"][:, -1:].float()
        self.typical = sums["typical"].float() / self.count.clamp_min(1)
        scenes, negatives = sums["scenes"], sums["negatives"]
        negatives = torch.where(negatives[:, -1:] > 0, negatives, scenes)
        self.negative, mean = (negatives[:, :-1] / negatives[:, -1:]).float(), scenes[:-1] / scenes[-1]
        covariance = sums["products"] / scenes[-1] - mean[:, None] * mean
        self.precision = torch.linalg.inv(covariance + RIDGE * torch.eye(len(mean), device=mean.device)).float()

    def cues(self, batch: Batch, posterior: Tensor, summed: Tensor | None = None) -> Cues:
        """The second round. An image's own share is taken out of the mean, or it would confirm its first choice.

        `summed` is the posterior that `class_sums` was given, if that was another.
        """
        x, label = batch.x[batch.row], batch.label
        own = batch.weight * _selected(batch, posterior if summed is None else summed)
        others, negative = self.count[label] - batch.weight, self.negative[label]
        mean = (self.selected[label] - own) / others.clamp_min(1) * (others > 0.5)
        direction = (mean - negative) @ self.precision
        direction = direction / (direction * (mean - negative)).sum(dim=1, keepdim=True).clamp_min(1e-6)
        discriminant = _dot(x - negative[:, None], direction)  # 0 at the negatives' mean, 1 at the class's
        inner = F.normalize(mean[:, -batch.regions["inside"].shape[2] :], dim=1)
        return batch.cues | {
            "likeness": _dot(x, F.normalize(mean, dim=1)) - mean.norm(dim=1, keepdim=True),
            "inside_likeness": _dot(batch.regions["inside"][batch.row], inner),
            "ring_likeness": _dot(batch.regions["ring"][batch.row], inner),  # high around a part
            "discriminant": discriminant,
            "rival": batch.best_in_image(discriminant) - discriminant,  # another of the image's tags claims it
            "first_choice": (_dot(batch.iou**2, posterior) + 0.003).log(),
        }

    def instance_cues(self, batch: Batch, cues: Cues, scores: Tensor) -> tuple[Cues, Tensor]:
        """The third round, from the second's cues and `scores` [P, N]; and which regions no better one repeats."""
        rank = scores.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        better = rank[:, None, :] < rank[:, :, None]  # [P, region, other]
        distinct = (batch.iou * better).amax(dim=2) <= SAME_OBJECT_IOU
        better &= distinct[:, None, :]
        boxes = batch.regions["boxes"]
        within = box_intersection(boxes[:, :, None], boxes[:, None]) / box_area(boxes).clamp_min(1e-9)[..., None]
        within, behind = within[batch.row], behind_best(scores)
        objectness, size, size_squared = self.typical[batch.label].split(1, dim=1)
        return {
            "constant": torch.ones_like(scores),
            "best": (rank == 0).float(),
            "behind": behind,
            "posterior": scores.log_softmax(dim=1).clamp_min(2 * FAR_BEHIND),
            "part_of_better": (within * better).amax(dim=2),
            "holds_better": (within.mT * better).amax(dim=2),
            "objectness": cues["objectness"] - objectness,
            "odd_size": ((cues["size"] - size) ** 2 / (size_squared - size**2 + 0.02)).log1p(),
            "discriminant": cues["discriminant"].clamp(-0.5, 1),
            **{name: cues[name] for name in ("likeness", "rival", "name")},
        }, distinct


def _dot(rows: Tensor, vector: Tensor) -> Tensor:
    """[P, N, D] and [P, D] to [P, N]."""
    return (rows @ vector[..., None])[..., 0]
