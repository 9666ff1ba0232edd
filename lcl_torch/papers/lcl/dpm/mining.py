"""Find the examples of a round: the best reading of each object, and the worst false alarms."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.data.images import Images
from lcl_torch.localizers.base import Localization
from lcl_torch.ops.boxes import box_iou
from lcl_torch.papers.lcl.dpm.examples import Examples
from lcl_torch.papers.lcl.dpm.model import PartModel
from lcl_torch.papers.lcl.dpm.objects import Objects
from lcl_torch.papers.lcl.dpm.pyramid import Pyramid
from lcl_torch.papers.lcl.dpm.scanning import Scanner
from lcl_torch.papers.lcl.dpm.views import Scales, around
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.tags import ABSENT, PRESENT, Tags

OBJECTS_PER_SHEET = 8
READINGS = 3  # examples from each object: more than one keeps the filters from learning its alignment by heart
FALSE_ALARMS_PER_IMAGE = 8  # for each component
HARD_SCORE = -1.05  # a negative below -1 has no loss, but one just below soon may
FEW_NEGATIVE_IMAGES = 10  # a class with fewer also learns from the background of its own images
BACKGROUND_IOU = 0.3


@dataclass(frozen=True)
class Miner:
    """Serves a group of classes. Models and `objects` number them by their place in `labels`."""

    images: Images
    tags: Tags
    found: Localization
    labels: np.ndarray
    objects: Objects
    scales: Scales
    root_area: int
    min_overlap: float
    stage: Stage

    def positives(self, title: str, model: PartModel, first: bool = False) -> Examples:
        """For each object, its component's best windows, one a scale, among those that overlap it enough.

        If none does, the one that overlaps most serves, as it does the `first` time, with no model to ask.
        """
        objects, hardware, alone = self.objects, self.stage.hardware, model.one_by_one()
        rows = objects.label * model.bias.shape[1] + objects.component
        enough = 1.0 if first else self.min_overlap

        def load(chunk: np.ndarray) -> tuple[np.ndarray, Pyramid]:
            views = [around(self.images, objects.image[at], objects.xyxy[at], self.root_area) for at in chunk]
            return chunk, Pyramid.of(views, hardware)

        def place(batch: tuple[np.ndarray, Pyramid]) -> list[Arrays]:
            chunk, pyramid = batch
            columns = (*np.unique(rows[chunk], return_inverse=True), objects.xyxy[chunk])
            served, own, boxes = (hardware.put(column) for column in columns)
            scanner = Scanner(alone[served], hardware.dtype)
            scan, view = scanner.scan(pyramid), pyramid.view[pyramid.level]  # each window serves its own view's object
            score, side = scan.scores.take_along_dim(own[view][None, None], dim=0)[0].flatten(1).max(dim=0)
            windows = pyramid.boxes(pyramid.places, scanner.templates.shapes[own[view], 0])
            overlap = box_iou(windows, boxes[view]).flatten().clamp_max(enough).masked_fill(score.isinf(), -1)
            best = _best_windows(score, overlap, pyramid.level.flatten(), len(pyramid.view), len(chunk))
            own = own.repeat_interleave(READINGS)
            described = scanner.describe(pyramid, scan, own, side[best], pyramid.places.flatten(0, 1)[best])
            examples = _on_host(served[own], best, score[best], *described)
            return [examples[at : at + READINGS].record() for at in range(0, len(examples), READINGS)]

        items = np.arange(len(objects.image))
        return Examples.none(model).extended(self.stage.map(title, items, load, place, OBJECTS_PER_SHEET).each(items))

    def negative_images(self) -> np.ndarray:
        """The images in which some class of the group can find negatives."""
        return np.flatnonzero(self._searched(np.arange(len(self.tags))).any(axis=1))

    def negatives(self, title: str, model: PartModel, images: np.ndarray, known: Examples) -> Examples:
        """Those `known`, and each component's highest peaks in the images that are searched for its class."""
        hardware = self.stage.hardware
        scanner = Scanner(model, hardware.dtype)

        def load(chunk: np.ndarray) -> tuple[int, Pyramid]:
            return chunk[0], Pyramid.of([self.scales.whole(self.images, chunk[0])], hardware)

        def search(batch: tuple[int, Pyramid]) -> list[Arrays]:
            image, pyramid = batch
            scan = scanner.scan(pyramid)
            scores = scan.scores.unflatten(1, (2, -1))
            either = scores.amax(dim=1).masked_fill_(self._barred(image, pyramid, model), -torch.inf)
            peaks = either.masked_fill(either < _neighbourhood_max(either), -torch.inf).flatten(2)
            top, at = peaks.topk(FALSE_ALARMS_PER_IMAGE, dim=2)
            label, component, rank = (top > HARD_SCORE).nonzero().T
            at, row = at[label, component, rank], label * scanner.components + component
            template = component + scanner.components * scores.flatten(3)[label, :, component, at].argmax(dim=1)
            described = scanner.describe(pyramid, scan, label, template, pyramid.places.flatten(0, 1)[at])
            window = (at * model.bias.numel() + row) * len(self.images) + int(image)
            return [_on_host(row, window, top[label, component, rank], *described).record()]

        return known.extended(self.stage.map(title, images, load, search, 1).each(images))

    def _searched(self, images: np.ndarray) -> np.ndarray:
        """[images, classes of the group] bool."""
        states = np.stack([self.tags.state_of(images, np.full_like(images, label)) for label in self.labels], axis=1)
        return (states == ABSENT) | ((states == PRESENT) & (self.tags.absent_counts[self.labels] < FEW_NEGATIVE_IMAGES))

    def _barred(self, image: int, pyramid: Pyramid, model: PartModel) -> Tensor:
        """[C, K, H, W] bool: the windows that may show their class."""
        put, searched = self.stage.hardware.put, self._searched(np.array([image]))[0]
        barred = put(~searched)[:, None, None, None].repeat(1, model.bias.shape[1], *pyramid.level.shape)
        found = self.found.instances[image]
        for box, label in zip(*((found.labels[:, None] == self.labels) & searched).nonzero(), strict=True):
            windows = pyramid.boxes(pyramid.places[None], model.shapes[label, :, None, None])
            barred[label] |= box_iou(windows, put(torch.tensor(found.boxes[box]))) > BACKGROUND_IOU
        return barred


def _best_windows(score: Tensor, overlap: Tensor, level: Tensor, levels: int, objects: int) -> Tensor:
    """[objects × READINGS] windows. Each object has an equal run of levels; the best stands in for any it lacks."""
    mine = (level == torch.arange(levels, device=level.device)[:, None]).view(objects, -1, len(level))
    allowed = mine & (overlap >= overlap.where(mine, -1).amax(dim=(1, 2), keepdim=True))
    top, window = score.where(allowed, -torch.inf).max(dim=2)
    top, scale = top.topk(READINGS, dim=1)
    return window.gather(1, scale.where(top.isfinite(), scale[:, :1])).flatten()


def _neighbourhood_max(maps: Tensor) -> Tensor:
    """The largest of each 3 × 3 in maps [..., H, W]. On a CPU, `max_pool2d` takes several times as long."""
    maps = F.pad(maps, (1, 1, 1, 1), value=-torch.inf)
    maps = maps[..., :-2].maximum(maps[..., 1:-1]).maximum(maps[..., 2:])
    return maps[..., :-2, :].maximum(maps[..., 1:-1, :]).maximum(maps[..., 2:, :])


def _on_host(*columns: Tensor) -> Examples:
    return Examples(*(column.cpu().numpy() for column in columns))
