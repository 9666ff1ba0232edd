"""Label Studio's JSON export: tasks with rectangles, polygons or choices."""

import math
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lcl_torch.data.dataset import Listing
from lcl_torch.data.images import SUFFIXES, suffix_of
from lcl_torch.data.readers.collector import Collector, class_name
from lcl_torch.data.readers.files import load_json, mentions, reading, with_suffix
from lcl_torch.data.readers.finder import ImageFinder
from lcl_torch.data.readers.request import Request
from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import UNKNOWN

_SERVED = re.compile(r"(\w+://[^/]+)?/data/(local-files/?\?d=|upload/\d+/)")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # put before the name of an uploaded file


def _files(path: Path) -> list[Path]:
    files = with_suffix(path, ".json")[:50]
    return [file for file in files if mentions(file, b'"data"', b'"result"') and not mentions(file, b'"categories"')]


def recognises(path: Path) -> bool:
    return bool(_files(path))


def read(path: Path, request: Request) -> Listing:
    files = [path] if path.is_file() else _files(path)
    if len(files) != 1:
        have = (
            f"several Label Studio files ({some([file.name for file in files])})" if files else "no Label Studio file"
        )
        raise UserError(f"{path} holds {have}: pass one as data.path.")
    file, found, predicted = files[0], Collector(), 0
    tasks = load_json(file)
    with reading(file, "a Label Studio JSON export"):
        for task in [tasks] if isinstance(tasks, dict) else tasks:
            name = _image_name(task["data"])
            done = [entry for entry in task.get("annotations") or () if not entry.get("was_cancelled")]
            # The ordinary export gives predictions by number only.
            guesses = [entry for entry in task.get("predictions") or () if isinstance(entry, dict)]
            if not done and (task.get("annotations") or not guesses):
                found.image(name, rest=UNKNOWN)
                continue
            predicted += not done
            _add_regions((done or guesses)[-1]["result"], found, found.image(name))

    finder, names = ImageFinder(request.root or file.parent), list(found.rows)
    as_uploaded = finder.find(names)
    originals = finder.locate([_UPLOAD_PREFIX.sub("", name) for name in names]) if None in as_uploaded else names
    names = [uploaded or original for uploaded, original in zip(as_uploaded, originals, strict=True)]
    notes = [f"Took the predictions for {counted(predicted, 'task')} that nobody has annotated."] if predicted else []
    return found.listing("label_studio", finder.root, names, fractional=True, notes=notes + finder.notes)


def _image_name(data: dict[str, Any]) -> str:
    texts = [data["image"]] if "image" in data else [value for value in data.values() if isinstance(value, str)]
    for text in texts:
        served = _SERVED.match(text)
        name = unquote(text[served.end() :]) if served else unquote(text.partition("?")[0]) if "://" in text else text
        if "image" in data or suffix_of(name) in SUFFIXES:
            return name
    raise ValueError("a task names no image")


def _add_regions(results: list[dict[str, Any]], found: Collector, row: int) -> None:
    shapes = {result.get("id") for result in results if {"x", "points"} & result.get("value", {}).keys()}
    for result in results:
        value = result.get("value", {})
        of_region = result.get("id", "") in shapes - {None}  # a choice such as "occluded" is then not a class
        kinds = [kind for kind in value if kind.endswith("labels") or (kind == "choices" and not of_region)]
        for name in (class_name(name) for kind in kinds for name in value[kind]):
            if "points" in value:
                xs, ys = zip(*value["points"], strict=True)
            elif "height" in value:
                xs, ys = _corners(
                    value, float(result.get("original_width", 1)) / float(result.get("original_height", 1))
                )
            else:
                found.tag(row, name)
                continue
            found.box(row, name, (min(xs) / 100, min(ys) / 100, max(xs) / 100, max(ys) / 100))


def _corners(value: dict[str, float], aspect: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """In percent of the image. A rectangle turns clockwise about its top left corner, in pixels."""
    x, y, width, height = (float(value[key]) for key in ("x", "y", "width", "height"))
    angle = math.radians(float(value.get("rotation") or 0))
    steps = [(across, down) for across in (0, width) for down in (0, height)]
    return (
        tuple(x + across * math.cos(angle) - down * math.sin(angle) / aspect for across, down in steps),
        tuple(y + across * math.sin(angle) * aspect + down * math.cos(angle) for across, down in steps),
    )
