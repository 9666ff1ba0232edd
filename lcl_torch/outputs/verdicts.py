"""A row for every image: whether anything was found in it, how surely, what, and how many."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lcl_torch.outputs.results import Results
from lcl_torch.outputs.spreadsheet import write_csv

COLUMNS = ("image", "found", "score", "classes", "count")


class Verdict(NamedTuple):
    image: str
    score: float  # of its top box, drawn or not
    labels: Sequence[str]  # of its drawn boxes, the surest first

    def row(self) -> tuple[object, ...]:
        count = len(self.labels)
        return self.image, int(count > 0), round(self.score, 5), ";".join(dict.fromkeys(self.labels)), count


def image_verdicts(results: Results) -> Iterator[Verdict]:
    """By name. A file that was merged with a copy of it has that copy's verdict."""
    names, boxes = results.data.images.names, results.boxes
    scores = results.all_boxes.top_scores(len(names)) if results.top_scores is None else results.top_scores
    order = np.lexsort((-boxes.score.numpy(), boxes.image.numpy()))
    labels, starts = boxes.label.numpy()[order], boxes.image.numpy()[order].searchsorted(np.arange(len(names) + 1))
    numbers = {name: image for image, name in enumerate(names)}
    numbers |= {copy: numbers[name] for copy, name in results.data.copies.items() if name in numbers}
    for name, image in sorted(numbers.items()):
        own = labels[starts[image] : starts[image + 1]].tolist()
        yield Verdict(name, float(scores[image]), [results.classes[label] for label in own])


def write_verdicts(verdicts: Iterable[Verdict], file: Path) -> None:
    write_csv(file, COLUMNS, map(Verdict.row, verdicts))
