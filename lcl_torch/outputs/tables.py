"""The boxes of a command, and its row for each image and class."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lcl_torch.data.video import Frame, video_of
from lcl_torch.outputs.annotated import Box
from lcl_torch.outputs.coco import write_coco
from lcl_torch.outputs.results import Results
from lcl_torch.outputs.spreadsheet import write_csv


def write_boxes(results: Results, file: Path) -> None:
    """Images come in the order of their names, and each one's boxes from the highest score down."""
    images, by_name = results.data.images, _by_name(results)

    def each_image() -> Iterator[list[Box]]:
        renumbered = results.boxes.renumbered(images=np.argsort(by_name))
        for image, own in zip(by_name.tolist(), renumbered.by_image(len(images)), strict=True):
            boxes = list(map(Box, own.label.tolist(), own.xyxy.tolist(), own.score.tolist()))
            yield [box._replace(**_doubts(results, image, box.label)) for box in boxes]

    listed = ((images.names[at], int(images.sizes[at, 0]), int(images.sizes[at, 1])) for at in by_name)
    write_coco(file, results.classes, listed, each_image(), _details(results))


def _details(results: Results) -> dict[str, dict[str, Any]]:
    """What exports need to know of some images: that others share their group, that a tag is suspect or seems
    missing, that a person drew their boxes, or that it is a frame."""
    names, details = results.data.images.names, defaultdict[str, dict[str, Any]](dict)
    group = results.data.tags.group if results.group is None else results.group
    _, number, counts = np.unique(group, return_inverse=True, return_counts=True)
    for image in np.flatnonzero(counts[number] > 1).tolist():
        details[names[image]]["group"] = int(number[image])
    for image in results.data.drawn:
        details[names[image]]["drawn"] = True
    for image, label in sorted(results.suspect):
        details[names[image]].setdefault("suspect_tags", []).append(results.classes[label])
    for image, label in sorted(results.missing):
        details[names[image]].setdefault("missing_tags", []).append(results.classes[label])
    for name, source in zip(names, results.data.images.sources, strict=True):
        if isinstance(source, Frame):
            details[name] |= {"video": video_of(name), "frame": source.number, "time": round(source.time, 4)}
    return details


def _doubts(results: Results, image: int, label: int) -> dict[str, Any]:
    if results.command != "train":
        return {}
    return {"suspect": (image, label) in results.suspect, "wrong_probability": results.wrong_probability(image, label)}


def _by_name(results: Results) -> np.ndarray:
    names = results.data.images.names
    return np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)


def write_images_table(results: Results, file: Path) -> None:
    """A row for each image and class that was tagged or found."""
    top = results.all_boxes[results.all_boxes.is_best()]
    drawn, best = (results.pair_numbers(boxes.image, boxes.label).numpy() for boxes in (results.boxes, top))
    pairs = np.union1d(results.tagged, drawn)
    listed, scores = np.isin(best, pairs), np.zeros(len(pairs))
    scores[pairs.searchsorted(best[listed])] = top.score.numpy()[listed]
    tagged, counts = np.isin(pairs, results.tagged), np.bincount(pairs.searchsorted(drawn), minlength=len(pairs))
    images, labels = np.divmod(pairs, len(results.classes))

    def row(at: int) -> tuple[object, ...]:
        image, label = pair = int(images[at]), int(labels[at])
        return (
            *(results.data.images.names[image], results.classes[label], int(tagged[at]), round(float(scores[at]), 5)),
            *(int(counts[at]), int(pair in results.suspect), results.wrong_probability(*pair)),
        )

    rows = map(row, np.argsort(np.argsort(_by_name(results))[images], kind="stable"))
    write_csv(file, ("image", "class", "tagged", "score", "boxes", "suspect", "wrong_probability"), rows)


def write_missing_tags(results: Results, file: Path) -> None:
    """The surest first."""
    names, listed = results.data.images.names, sorted(results.missing.items(), key=lambda item: -item[1])
    rows = ((names[image], results.classes[label], round(score, 3)) for (image, label), score in listed)
    write_csv(file, ("image", "class", "score"), rows)
