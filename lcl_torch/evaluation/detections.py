"""Another tool's detections, matched to a data set's images and classes."""

import csv
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lcl_torch.data.cells import from_text
from lcl_torch.data.dataset import Dataset, Listing, open_dataset
from lcl_torch.data.images import Images
from lcl_torch.data.video import video_of
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.evaluation.class_names import near_miss, unmatched
from lcl_torch.evaluation.image_names import match_images
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.progress import say
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import class_key

# An image and a class are each given by name or by the data set's own id. Then the score, and the box as `xyxy`.
Row = tuple[str | int, str | int, float, Sequence[float]]

LARGEST_FILE = 2**31
CSV_COLUMNS = ("image", "class", "score", "xmin", "ymin", "xmax", "ymax")
FORMS = (
    f"COCO JSON, a CSV with the columns {', '.join(CSV_COLUMNS)}, "
    "or lines of `image class score xmin ymin xmax ymax` as the ILSVRC and VOC devkits take them"
)


def open_detections(path: Path, listing: Listing, engine: Engine) -> tuple[Dataset, Boxes]:
    """The data set and the file's boxes in it. Images are opened only if the ground truth needs their sizes."""
    boxes, strangers = read_detections(path, listing)
    if strangers:
        note = (
            f"Left out {strangers.total():,} detection(s) whose image or class is not in the data: {some(strangers)}."
        )
        say(note, engine.leads)
        listing = replace(listing, notes=[*listing.notes, note])
    if listing.fractional:
        data = open_dataset(listing, engine, trains=False).with_classes(listing.tags.classes)
        rows = {name: image for image, name in enumerate(data.images.names)}
        rows = {video_of(name): image for name, image in rows.items()} | rows  # a whole video's boxes go to one frame
        return data, boxes.renumbered(images=np.array([rows.get(name, -1) for name in listing.names]))
    # In the order of their ids, by which pycocotools settles tied scores.
    order = np.argsort(listing.image_ids or range(len(listing.names)), kind="stable")
    names, position = [listing.names[row] for row in order], np.argsort(order)
    images = Images(names, [str(listing.root / name) for name in names], np.zeros((len(names), 2), np.int64), [])
    truth = None if listing.truth is None else listing.truth.renumbered(images=position)
    data = Dataset(images, listing.tags.select(order), truth, listing.protocol, listing.skipped, listing.notes)
    return data, boxes.renumbered(images=position)


def read_detections(path: Path, listing: Listing) -> tuple[Boxes, Counter[str]]:
    """The boxes in the file's order, and how many more name each image or class that the data lacks."""
    if path.stat().st_size > LARGEST_FILE:
        raise UserError(f"{path} is larger than {LARGEST_FILE >> 30} GB, the limit for a detections file.")
    reader = (
        _voc_rows if path.is_dir() else {".json": _coco_rows, ".csv": _csv_rows}.get(path.suffix.lower(), _devkit_rows)
    )
    labels = _labels(listing)
    try:
        rows = list(reader(path))
        images = match_images({row[0] for row in rows}, listing)
        image = np.array([images[row[0]] for row in rows], np.int64)
        label = np.array([labels.get(_key(row[1]), -1) for row in rows], np.int64)
        numbers = np.array([(row[2], *row[3]) for row in rows], np.float32).reshape(len(rows), 5)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise UserError(f"{path} cannot be read as detections ({cause}): it must be {FORMS}.") from error
    if not np.isfinite(numbers).all():
        raise UserError(f"{path} has a score or a coordinate that is not a finite number.")
    named = [name for name in dict.fromkeys(row[1] for row in rows) if isinstance(name, str)]
    if near := near_miss(unmatched(named, listing.left_out), listing.tags.classes):
        raise UserError(f"The class {near[0]} in {path} is not the data's {near[1]}: give them one name.")
    for column, (what, found) in enumerate({"images": image, "classes": label}.items()):
        if len(rows) and (found < 0).all():
            raise UserError(
                f"None of the {what} in {path}, such as {rows[0][column]}, is in the data at {listing.root}."
            )
    boxes = Boxes(*map(torch.from_numpy, (image, label, numbers[:, 1:], numbers[:, 0])))
    known = (boxes.image >= 0) & (boxes.label >= 0)
    return boxes[known], Counter(str(rows[at][0 if image[at] < 0 else 1]) for at in np.flatnonzero(~known.numpy()))


def _key(given: str | int) -> str | int:
    return class_key(given) if isinstance(given, str) else given


def _labels(listing: Listing) -> dict[str | int, int]:
    """By name and by id. An id in a text file is text, and a name that reads the same comes first."""
    by_name: dict[str | int, int] = {class_key(name): label for label, name in enumerate(listing.tags.classes)}
    by_id = {number: by_name.get(class_key(name), -1) for number, name in (listing.class_ids or {}).items()}
    return {form(number): label for number, label in by_id.items() for form in (int, str)} | by_name


def _coco_rows(file: Path) -> Iterator[Row]:
    """A list of results has the data set's ids. A whole COCO file has its own, so its names are used."""
    content: Any = json.loads(file.read_bytes() or b"[]")
    whole = content if isinstance(content, dict) else {"annotations": content}
    images = {image["id"]: image["file_name"] for image in whole.get("images", ())}
    classes = {category["id"]: category["name"] for category in whole.get("categories", ())}
    for found in whole["annotations"]:
        image, label, (left, top, width, height) = found["image_id"], found["category_id"], found["bbox"]
        box = (left, top, left + width, top + height)
        yield images.get(image, image), classes.get(label, label), found["score"], box


def _csv_rows(file: Path) -> Iterator[Row]:
    with file.open(encoding="utf-8-sig", newline="") as lines:
        table = csv.DictReader(lines, restval="")
        table.fieldnames = [name.strip().lower() for name in table.fieldnames or ()]
        for row in table:
            image, name, score, *box = (row[column].strip() for column in CSV_COLUMNS)
            if name:  # without one, the row says that the image has no box
                yield from_text(image), from_text(name), float(score), [float(edge) for edge in box]


def _devkit_rows(file: Path, name: str | None = None) -> Iterator[Row]:
    """Pixels count from 1, and both edges are inside the box. With `name`, the lines have no class."""
    for image, *cells in filter(None, map(str.split, file.read_text(encoding="utf-8-sig").splitlines())):
        score, left, top, right, bottom = map(float, cells[-5:])
        yield image, name or " ".join(cells[:-5]), score, (left - 1, top - 1, right, bottom)


def _voc_rows(folder: Path) -> Iterator[Row]:
    """A file for each class: `comp4_det_test_CLASS.txt`, or `CLASS.txt`."""
    files = sorted(folder.glob("*.txt"))
    if not files:
        raise ValueError("the folder has no .txt file")
    for file in files:
        yield from _devkit_rows(file, file.stem.split("_", 3)[-1] if "_det_" in file.stem else file.stem)
