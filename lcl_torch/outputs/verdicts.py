"""A row for every image, frame and video: whether anything was found in it, how surely, what, and how many."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lcl_torch.data.video import Frame, video_of
from lcl_torch.outputs.results import Results
from lcl_torch.outputs.spreadsheet import write_csv

COLUMNS = ("image", "found", "score", "classes", "count", "frame", "time")  # the last two only with videos


class Verdict(NamedTuple):
    image: str
    score: float  # of its top box, drawn or not
    drawn: Sequence[tuple[float, int]]  # the score and label of each drawn box
    boxes: int  # drawn at once
    frame: Frame | None = None


def write_verdicts(results: Results, file: Path) -> None:
    width = len(COLUMNS) if any(isinstance(source, Frame) for source in results.data.images.sources) else -2

    def row(own: Verdict) -> tuple[object, ...]:
        classes = ";".join(dict.fromkeys(results.classes[label] for _, label in sorted(own.drawn, reverse=True)))
        place = (own.frame.number, round(own.frame.time, 4)) if own.frame else (None, None)
        return (own.image, int(own.boxes > 0), round(own.score, 5), classes, own.boxes, *place)[:width]

    write_csv(file, COLUMNS[:width], map(row, _with_videos(_of_images(results))))


def _of_images(results: Results) -> Iterator[Verdict]:
    """By name. A file that was merged with a copy of it has that copy's verdict."""
    images, boxes = results.data.images, results.boxes[results.boxes.image.argsort()]
    tops = results.all_boxes.top_scores(len(images)) if results.top_scores is None else results.top_scores
    scores, labels = boxes.score.numpy(), boxes.label.numpy()
    starts = boxes.image.numpy().searchsorted(np.arange(len(images) + 1))
    numbers = {name: image for image, name in enumerate(images.names)}
    numbers |= {copy: numbers[name] for copy, name in results.data.copies.items() if name in numbers}
    for name, image in sorted(numbers.items()):
        own, source = slice(starts[image], starts[image + 1]), images.sources[image]
        drawn = list(zip(scores[own].tolist(), labels[own].tolist(), strict=True))
        yield Verdict(name, float(tops[image]), drawn, len(drawn), source if isinstance(source, Frame) else None)


def _with_videos(verdicts: Iterator[Verdict]) -> Iterator[Verdict]:
    """A video's row comes before its frames'. Its count is its fullest frame's, as an object shows in many."""
    for video, group in groupby(verdicts, lambda own: video_of(own.image) if own.frame else None):
        if video is None:
            yield from group
            continue
        frames = list(group)
        drawn = [box for own in frames for box in own.drawn]
        yield Verdict(video, max(own.score for own in frames), drawn, max(own.boxes for own in frames))
        yield from frames
