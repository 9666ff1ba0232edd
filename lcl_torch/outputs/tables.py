"""The boxes of a command, and its row for each image and class."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lcl_torch.outputs.coco import write_coco
from lcl_torch.outputs.exports.annotated import Box
from lcl_torch.outputs.results import Pair, Results
from lcl_torch.outputs.spreadsheet import write_csv


def write_boxes(results: Results, file: Path) -> None:
    """Images come in the order of their names, and each one's boxes from the highest score down."""
    images = results.data.images
    by_name = np.argsort(images.names, kind="stable")

    def each_image() -> Iterator[list[Box]]:
        renumbered = results.boxes.renumbered(images=np.argsort(by_name))
        for image, own in zip(by_name.tolist(), renumbered.by_image(len(images)), strict=True):
            boxes = list(map(Box, own.label.tolist(), own.xyxy.tolist(), own.score.tolist()))
            yield [box._replace(**_doubts(results, image, box.label)) for box in boxes]

    listed = [(images.names[image], *images.sizes[image].tolist()) for image in by_name]
    write_coco(file, results.classes, listed, each_image())


def _doubts(results: Results, image: int, label: int) -> dict[str, Any]:
    if results.command != "train":
        return {}
    return {"suspect": (image, label) in results.suspect, "wrong_probability": _wrong(results, (image, label))}


def _wrong(results: Results, pair: Pair) -> float | None:
    return round(results.wrong[pair], 4) if pair in results.wrong else None


def write_images_table(results: Results, file: Path) -> None:
    """A row for each image and class that was tagged or found."""
    counts = Counter(zip(results.boxes.image.tolist(), results.boxes.label.tolist(), strict=True))
    top = results.all_boxes[results.all_boxes.is_best()]
    scores = dict(zip(zip(top.image.tolist(), top.label.tolist(), strict=True), top.score.tolist(), strict=True))
    tagged, names = set(map(tuple, results.data.tags.pairs.tolist())), results.data.images.names
    rows = (
        (
            *(names[pair[0]], results.classes[pair[1]], int(pair in tagged), round(scores.get(pair, 0), 5)),
            *(counts[pair], int(pair in results.suspect), _wrong(results, pair)),
        )
        for pair in sorted(tagged | counts.keys(), key=lambda pair: (names[pair[0]], pair[1]))
    )
    write_csv(file, ("image", "class", "tagged", "score", "boxes", "suspect", "wrong_probability"), rows)
