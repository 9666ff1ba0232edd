"""Which pictures the report shows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from lcl_torch.data.decoding import DECODE_ERRORS, open_image, upright_size
from lcl_torch.data.video import Frame
from lcl_torch.localizers.base import Category
from lcl_torch.ops.boxes import box_intersection
from lcl_torch.outputs.report.mistakes import Mistakes
from lcl_torch.outputs.report.thumbnails import Corners, Thumbnail, around, centred
from lcl_torch.outputs.results import Pair, Results
from lcl_torch.structures.boxes import Boxes, GroundTruth

WHOLE_SIDE, CROP_SIDE = 320, 112  # pixels
MOST_BOXES = 20  # in one picture
CHOSEN_FROM = 0.5  # of the weight of the class's best category
SMALL = 1 / 8  # of the image's long side: a smaller box is shown enlarged
CLOSE_UP_SIDE, CLOSE_UP_ROOM, SMALLEST_WINDOW = 240, 3, 48  # its window is so many boxes high, or so many pixels


@dataclass(frozen=True)
class Example:
    thumbnail: Thumbnail
    caption: str
    score: float | None
    note: str = ""


@dataclass(frozen=True)
class ShownCategory:
    weight: float
    chosen: bool
    examples: list[Thumbnail]  # empty for all but a few of a class


@dataclass(frozen=True)
class Galleries:
    results: Results
    width: int  # pictures in a row

    @cached_property
    def _top(self) -> Boxes:
        """The top box of each image and class, the surest first."""
        top = self.results.boxes[self.results.boxes.is_best()]
        return top[top.score.argsort(descending=True, stable=True)]

    def of_class(self, label: int) -> dict[str, list[Example]]:
        """The images with the highest, the middle and the lowest scores. None is shown twice."""
        top = self._top[self._top.label == label]
        high, middle, low = np.array_split(np.arange(len(top)), 3)
        start = max(0, (len(middle) - self.width) // 2)
        rows = {
            "Surest": high[: self.width],
            "Typical": middle[start:][: self.width],
            "Least sure": low[-self.width :],
        }
        shown = {
            title: [
                Example(thumbnail, "", float(top.score[row]))
                for row in own
                if (thumbnail := self._boxed(int(top.image[row]), label))
            ]
            for title, own in rows.items()
        }
        shown["Small boxes, enlarged"] = self._small(label)
        return {title: examples for title, examples in shown.items() if examples}

    def _small(self, label: int) -> list[Example]:
        """From the surest to the least sure, if they are a good part of the class's boxes."""
        own = self.results.boxes[self.results.boxes.label == label]
        small = own[_is_small(own.xyxy, torch.from_numpy(self.results.data.images.sizes)[own.image])]
        if 4 * len(small) < len(own):
            return []
        order = small.score.argsort(descending=True, stable=True)
        small = small[order[np.linspace(0, len(small) - 1, min(self.width, len(small))).round().astype(int)]]
        return [
            Example(replace(shown, boxes=[box]), "", score)
            for image, _, box, score in _rows(small)
            if (shown := self._boxed(image, label, box))
        ]

    def false_alarms(self, mistakes: Mistakes, most: int) -> list[Example]:
        """The surest of each class."""
        return [
            Example(replace(shown, boxes=[box]), self.results.classes[label], score)
            for image, label, box, score in _in_turns(Boxes.joined([mistakes.untagged, mistakes.false_boxes]), most)
            if (shown := self._boxed(image, label, box))
        ]

    def misses(self, mistakes: Mistakes, most: int) -> list[Example]:
        """The worst of each class. Where an object lies is not known from a tag, so its whole image is shown."""
        classes, unfound = self.results.classes, replace(mistakes.unfound, score=-mistakes.unfound.score)
        objects = [
            Example(replace(shown, truth=[box]), classes[label], None, f"IoU {1 - distance:.2f}")
            for image, label, box, distance in _in_turns(mistakes.missed_objects, most)
            if (shown := self._boxed(image, label, box))
        ]
        return objects + [
            Example(
                replace(whole, boxes=[box] if score else []), classes[label], -score or None, "" if score else "no box"
            )
            for image, label, box, score in _in_turns(unfound, most - len(objects))
            if (whole := self._boxed(image, label))
        ]

    def suspects(self, count: int) -> list[Example]:
        """The tags that are likeliest to be wrong."""
        wrong = self.results.wrong_probability
        return self._questioned({pair: wrong(*pair) for pair in self.results.suspect}, count)

    def missing(self, count: int) -> list[Example]:
        """The tags that are likeliest to be missing."""
        return self._questioned(self.results.missing, count)

    def _questioned(self, scores: Mapping[Pair, float | None], count: int) -> list[Example]:
        pairs = sorted(scores, key=lambda pair: (-(scores[pair] or 0), pair))[:count]
        return [
            Example(thumbnail, f"{self.results.classes[label]}?", scores[image, label])
            for image, label in pairs
            if (thumbnail := self._boxed(image, label))
        ]

    def categories(self, label: int, most: int) -> list[ShownCategory]:
        """By falling weight. The best and the worst have pictures, so that one sees what was left out."""
        own = sorted(
            (category for category in self.results.categories if category.label == label), key=lambda c: -c.score
        )
        pictured = [at for at, category in enumerate(own) if category.examples]
        first = (2 * self.width + 2) // 3
        pictured = pictured[:first] + pictured[first:][::-1][: self.width - first]
        shown = [
            ShownCategory(c.score, c.score >= CHOSEN_FROM * own[0].score > 0, self._crops(c) if at in pictured else [])
            for at, c in enumerate(own)
        ]
        return [category for at, category in enumerate(shown) if at < most or category.examples]

    def _crops(self, category: Category) -> list[Thumbnail]:
        crops = []
        for image, (left, top, right, bottom) in category.examples[: 4 if self.width > 2 else 2]:
            if whole := self._whole(image):
                box = (left, top, right, bottom)
                crops.append(replace(whole, window=around(box, whole.size), side=CROP_SIDE, boxes=[box]))
        return crops

    def _boxed(self, image: int, label: int, focus: Corners | None = None) -> Thumbnail | None:
        """With the class's boxes. If the box `focus` is small, only its surroundings show."""
        if not (whole := self._whole(image)):
            return None
        shown = _close_up(whole, focus) if focus else whole

        def corners(boxes: Boxes | GroundTruth | None) -> list[Corners]:
            if boxes is None:
                return []
            own = boxes[torch.from_numpy(np.flatnonzero(boxes.image.numpy() == image))]
            own = own[(own.label == label) & (box_intersection(own.xyxy, torch.tensor(shown.window)) > 0)]
            xyxy = own.xyxy[own.score.argsort(descending=True, stable=True)] if isinstance(own, Boxes) else own.xyxy
            return [tuple(box) for box in xyxy[:MOST_BOXES].tolist()]

        return replace(shown, boxes=corners(self.results.boxes), truth=corners(self.results.data.truth))

    def _whole(self, image: int) -> Thumbnail | None:
        """None if there is no such file: another tool's detections can be scored without the images."""
        source = self.results.data.images.sources[image]
        if isinstance(source, Frame):
            size: tuple[int, int] = tuple(self.results.data.images.sizes[image].tolist())
        else:
            try:
                with open_image(str(source)) as opened:
                    size = upright_size(opened)
            except DECODE_ERRORS:
                return None
        return Thumbnail(source, size, (0, 0, *size), min(WHOLE_SIDE, max(size)), self.results.data.images.names[image])


def _rows(boxes: Boxes) -> list[tuple[int, int, Corners, float]]:
    corners = map(tuple, boxes.xyxy.tolist())
    return list(zip(boxes.image.tolist(), boxes.label.tolist(), corners, boxes.score.tolist(), strict=True))


def _in_turns(boxes: Boxes, most: int) -> list[tuple[int, int, Corners, float]]:
    """The classes take turns with their highest scores, so that none fills a gallery. An image comes once a class."""
    boxes = boxes[boxes.is_best()]
    boxes = boxes[torch.from_numpy(np.lexsort((-boxes.score.numpy(), boxes.label.numpy())))]
    turn = torch.arange(len(boxes)) - torch.searchsorted(boxes.label, boxes.label)
    return _rows(boxes[torch.from_numpy(np.lexsort((-boxes.score.numpy(), turn.numpy()))[:most])])


def _is_small(xyxy: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    return (xyxy[..., 2:] - xyxy[..., :2]).amax(dim=-1) < SMALL * sizes.amax(dim=-1)


def _close_up(whole: Thumbnail, box: Corners) -> Thumbnail:
    """A window on the box if that is small, in the shape of the page's frames."""
    if not _is_small(torch.tensor(box), torch.tensor(whole.size)):
        return whole
    height = max(SMALLEST_WINDOW, CLOSE_UP_ROOM * max(box[2] - box[0], box[3] - box[1]))
    return replace(whole, window=centred(box, whole.size, 4 / 3 * height, height), side=CLOSE_UP_SIDE)
