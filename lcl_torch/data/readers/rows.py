"""What every reader gives: plain rows of image, class, state, box, split and group, as its files have them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lcl_torch.data.listing import BoxRows, Listing
from lcl_torch.structures.tags import ABSENT, PRESENT, Tags, classes_of

LARGEST_FRACTION = 2  # a box may pass the edge, but a number above this is in pixels


@dataclass(frozen=True)
class Rows(Listing):
    """Images are named as the annotations name them, and may be of any split. `assembly.py` does the rest."""

    splits: Sequence[str] | None = None  # [images], "" where none is given; None if `split` holds for all
    folders: tuple[Path, ...] = ()  # besides the root, those in which this layout may keep its images
    located: bool = False  # whether the names are known to be those of files
    elsewhere: frozenset[str] | None = None  # the stems of the other splits' files; None if those were not read
    species: bool = False  # whether the tags are said to be names of species, which share words
    background: tuple[str, ...] = ()  # names that mean "nothing here" in this layout
    unreviewed: tuple[int, ...] = ()  # the images that have predictions or no label file, as the reader numbers them


def class_name(value: object) -> str:
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError("a class has no name")
    return str(value)


class Collector:
    """Gathers rows one statement at a time. Bad values raise `ValueError`."""

    def __init__(self, declared: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self.unreviewed: set[int] = set()
        self._rows: dict[tuple[str, str], int] = {}  # by name and split
        self._codes = {name: code for code, name in enumerate(dict.fromkeys(declared))}
        self._rest: list[int] = []
        self._sizes: list[Sequence[int]] = []
        self._groups: list[str] = []
        self._statements: list[tuple[int, int, int]] = []  # image, code of the class name, state
        self._boxes: list[tuple[float, ...]] = []  # image, code, left, top, right, bottom, difficult

    def image(
        self, name: str, size: Sequence[int] = (0, 0), rest: int = ABSENT, split: str = "", group: str = ""
    ) -> int:
        """The image's row. `rest` is the state of the classes of which nothing is said."""
        if (row := self._rows.setdefault((name, split), len(self.names))) == len(self.names):
            self.names.append(name)
            self._rest.append(rest)
            self._sizes.append(size)
            self._groups.append(group)
        return row

    def tag(self, row: int, name: str, state: int = PRESENT) -> None:
        self._statements.append((row, self._codes.setdefault(name, len(self._codes)), state))

    def box(self, row: int, name: str, corners: Iterable[float], difficult: bool = False) -> None:
        """A box tags its image whatever its corners are, so that training never depends on them."""
        x0, y0, x1, y1 = corners
        if not math.isfinite(x0 + y0 + x1 + y1):
            raise ValueError(f"a box of {name} has a corner that is not a number")
        self.tag(row, name)
        self._boxes.append((row, self._codes[name], min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1), difficult))

    def outline(self, row: int, name: str, points: Iterable[Sequence[float]]) -> None:
        """The box around (x, y) points. A single point only tags its image."""
        xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
        if len(xs) == 1:
            self.tag(row, name)
        else:
            self.box(row, name, (min(xs), min(ys), max(xs), max(ys)))

    def rows(self, layout: str, root: Path, files: Iterable[Path], **details: Any) -> Rows:
        """`files` are those that were read, and `details` further fields of the result."""
        classes, labels = classes_of(list(self._codes))
        image, code, state = np.array(self._statements, np.int64).reshape(-1, 3).T
        tags = Tags.from_statements(classes, np.array(self._rest, np.int8), image, labels[code], state)
        if len(set(self._groups)) > 1:  # a single group would leave nothing to hold out
            tags = replace(tags, group=group_numbers(self._groups, np.arange(len(self.names))))
        table = np.array(self._boxes, np.float64).reshape(-1, 7)
        image, code = table[:, :2].astype(np.int64).T
        boxes = BoxRows(image, labels[code], table[:, 2:6].astype(np.float32), table[:, 6].astype(bool))
        splits = [split for _, split in self._rows]
        own: dict[str, Any] = {
            "splits": splits if any(splits) else None,
            "unreviewed": tuple(self.unreviewed),
            "sizes": np.array(self._sizes, np.int64).reshape(-1, 2),
        }
        return Rows(layout, root, self.names, tags, boxes or None, files=tuple(files), **own | details)


def group_numbers(values: Sequence[str], codes: np.ndarray) -> np.ndarray:
    """[images], from each image's place in `values`. An image with an empty value is a group of its own."""
    spellings, number = classes_of(values)
    given = np.array([bool(value) for value in values])[codes]
    return np.where(given, number[codes], len(spellings) + np.arange(len(codes)))


def stated_size(width: Any, height: Any) -> tuple[int, int]:
    """An annotated size. It only serves a warning, so one that makes no sense counts as not stated."""
    try:
        size = round(float(width)), round(float(height))
    except (TypeError, ValueError, OverflowError):
        return 0, 0
    return size if 0 < min(size) <= max(size) < 2**31 else (0, 0)
