"""Which pictures the report shows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lcl_torch.data.decoding import DECODE_ERRORS, open_image, upright_size
from lcl_torch.data.video import Frame
from lcl_torch.localizers.base import Category
from lcl_torch.outputs.report.thumbnails import Corners, Thumbnail, around
from lcl_torch.outputs.results import Results
from lcl_torch.structures.boxes import Boxes, GroundTruth

WHOLE_SIDE, CROP_SIDE = 320, 112  # pixels
MOST_BOXES = 20  # in one picture
CHOSEN_FROM = 0.5  # of the weight of the class's best category


@dataclass(frozen=True)
class Example:
    thumbnail: Thumbnail
    caption: str
    score: float | None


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
            "Confident": high[: self.width],
            "Typical": middle[start:][: self.width],
            "Doubtful": low[-self.width :],
        }
        shown = {
            title: [
                Example(thumbnail, "", float(top.score[row]))
                for row in own
                if (thumbnail := self._boxed(int(top.image[row]), label))
            ]
            for title, own in rows.items()
        }
        return {title: examples for title, examples in shown.items() if examples}

    def suspects(self, count: int) -> list[Example]:
        """The tags that are likeliest to be wrong."""
        wrong = self.results.wrong_probability
        pairs = sorted(self.results.suspect, key=lambda pair: (-(wrong(*pair) or 0), pair))[:count]
        return [
            Example(thumbnail, self.results.classes[label], wrong(image, label))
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

    def _boxed(self, image: int, label: int) -> Thumbnail | None:
        def corners(boxes: Boxes | GroundTruth | None) -> list[Corners]:
            if boxes is None:
                return []
            own = boxes[(boxes.image == image) & (boxes.label == label)]
            xyxy = own.xyxy[own.score.argsort(descending=True, stable=True)] if isinstance(own, Boxes) else own.xyxy
            return [tuple(box) for box in xyxy[:MOST_BOXES].tolist()]

        whole = self._whole(image)
        return whole and replace(whole, boxes=corners(self.results.boxes), truth=corners(self.results.data.truth))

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
