"""Gather what annotation files say, one statement at a time, into a listing."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lcl_torch.data.dataset import Listing
from lcl_torch.structures.boxes import GroundTruth
from lcl_torch.structures.tags import ABSENT, PRESENT, Tags, classes_of


def class_name(value: object) -> str:
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError("a class has no name")
    return str(value)


class Collector:
    """Images are known by any text until `listing` is given their files. Bad values raise `ValueError`."""

    def __init__(self, declared: Iterable[str] = ()) -> None:
        self.rows: dict[str, int] = {}
        self._codes = {name: code for code, name in enumerate(dict.fromkeys(declared))}
        self._rest: list[int] = []
        self._sizes: list[Sequence[int]] = []
        self._statements: list[tuple[int, int, int]] = []  # image, code of the class name, state
        self._boxes: list[tuple[float, ...]] = []  # image, code, left, top, right, bottom, difficult

    def image(self, name: str, size: Sequence[int] = (0, 0), rest: int = ABSENT) -> int:
        """The image's row. `rest` is the state of the classes of which nothing is said."""
        if name not in self.rows:
            self.rows[name] = len(self.rows)
            self._rest.append(rest)
            self._sizes.append(size)
        return self.rows[name]

    def tag(self, row: int, name: str, state: int = PRESENT) -> None:
        self._statements.append((row, self._codes.setdefault(name, len(self._codes)), state))

    def box(self, row: int, name: str, corners: Iterable[float], difficult: bool = False) -> None:
        """A box tags its image whatever its corners are, so that training never depends on them."""
        x0, y0, x1, y1 = corners
        if not math.isfinite(x0 + y0 + x1 + y1):
            raise ValueError(f"a box of {name} has a corner that is not a number")
        self.tag(row, name)
        self._boxes.append((row, self._codes[name], min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1), difficult))

    def listing(self, layout: str, root: Path, names: list[str], **details: Any) -> Listing:
        """`names` has the file of each row; `details` are further fields of the listing."""
        classes, labels = classes_of(list(self._codes))
        image, code, state = np.array(self._statements, np.int64).reshape(-1, 3).T
        tags = Tags.from_statements(classes, np.array(self._rest, np.int8), image, labels[code], state)
        boxes = torch.tensor(self._boxes, dtype=torch.float64).reshape(-1, 7)
        label = torch.from_numpy(labels)[boxes[:, 1].long()]
        truth = GroundTruth(boxes[:, 0].long(), label, boxes[:, 2:6].float(), boxes[:, 6].bool())
        sizes = np.array(self._sizes, np.int64).reshape(-1, 2)
        return Listing(layout, root, names, tags, truth if len(truth) else None, sizes=sizes, **details)


def stated_size(width: Any, height: Any) -> tuple[int, int]:
    """An annotated size. It only serves a warning, so one that makes no sense counts as not stated."""
    try:
        size = round(float(width)), round(float(height))
    except (TypeError, ValueError, OverflowError):
        return 0, 0
    return size if 0 < min(size) <= max(size) < 2**31 else (0, 0)
