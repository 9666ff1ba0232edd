"""Label Studio's exports: JSON, JSON-MIN and CSV, with regions, choices or a taxonomy."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lcl_torch.data.images import SUFFIXES, suffix_of
from lcl_torch.data.readers.files import has_headings, load_json, mentions, reading, with_suffix
from lcl_torch.data.readers.finder import ImageFinder
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows, class_name
from lcl_torch.data.readers.sheets import heading_key, read_sheet
from lcl_torch.data.readers.table_columns import TAG_HEADING
from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import UNKNOWN

# What JSON-MIN and CSV add to a task's own fields.
BOOKKEEPING = {
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
    "was_cancelled",
}
SIGNS = ((b"annotationid", b"annotator"), (b"annotationid", b"leadtime"), (b"rectanglelabels",), (b"polygonlabels",))
ORIGINAL = "original_file"  # in the tasks that we export: the name of the image of which a copy is served

Task = dict[str, Any]


def _is_export(file: Path) -> bool:
    if any(has_headings(file, *sign) for sign in SIGNS):
        return not mentions(file, b'"categories"')
    return (
        file.suffix.lower() == ".json"
        and mentions(file, b'"data"', b'"result"')
        and not mentions(file, b'"categories"')
    )


def _files(path: Path) -> list[Path]:
    files = [file for file in with_suffix(path, ".json", ".csv", ".tsv")[:50] if _is_export(file)]
    return [file for file in files if file.suffix.lower() == ".json"] or files


def recognises(path: Path) -> bool:
    return bool(_files(path))


def read(path: Path, request: Request) -> Rows:
    file, split = request.choose_file([path] if path.is_file() else _files(path), path, "Label Studio file")
    split = None if path.is_file() else split
    found, predicted, unread = Collector(), 0, set[str]()
    tasks = load_json(file) if file.suffix.lower() == ".json" else _table_rows(file, request)
    with reading(file, "a Label Studio export"):
        tasks = [tasks] if isinstance(tasks, dict) else tasks
        if not all(isinstance(task.get("data"), dict) for task in tasks):
            tasks = list(_in_full(tasks, file, request))
        for task, name in zip(tasks, _image_names(tasks, request.root or file.parent, request), strict=True):
            given = task.get("annotations") or task.get("completions") or ()
            done = [entry for entry in given if not entry.get("was_cancelled")]
            # The ordinary export gives predictions by number only.
            guesses = [entry for entry in task.get("predictions") or () if isinstance(entry, dict)]
            if not done and (given or not guesses):
                found.image(name, rest=UNKNOWN)
                continue
            predicted += not done
            results = (done or guesses)[-1]["result"]
            results = [own for own in results if request.tag_column in (None, own.get("from_name"))]
            unread |= _add_regions(results, found, found.image(name))
            if not done:
                found.unreviewed.add(found.image(name))
    notes = [f"Took the predictions for {counted(predicted, 'task')} that nobody has annotated."] if predicted else []
    notes += [f"Results that name no class are not used: {some(sorted(unread))}."] if unread else []
    return found.rows("label_studio", file.parent, [file], split=split, fractional=True, notes=notes)


def _table_rows(file: Path, request: Request) -> list[Task]:
    """The CSV export is JSON-MIN with a column for each field, and JSON in its cells."""
    columns = read_sheet(file, ["annotationid"], request.encoding).columns
    with reading(file, "a Label Studio export"):
        values = [[json.loads(v) if v.startswith(('{"', "[{", '["', "[[")) else v for v in c.values] for c in columns]
    rows = zip(*(map(own.__getitem__, c.codes) for own, c in zip(values, columns, strict=True)), strict=True)
    own = {heading_key(key): key for key in (*BOOKKEEPING, "image")}
    keys = [own.get(heading_key(column.heading), column.heading) for column in columns]
    return [{key: cell for key, cell in zip(keys, row, strict=True) if cell != ""} for row in rows]


def _in_full(rows: list[Task], file: Path, request: Request) -> Iterator[Task]:
    """The tasks of JSON-MIN, which has a row for each annotation and does not tell its results from the task's data."""
    keys = list(dict.fromkeys(key for row in rows for key, value in row.items() if not _is_image(key, value)))
    keys = [key for key in keys if key not in (*BOOKKEEPING, ORIGINAL)]
    fields = [key for key in keys if key == request.tag_column] if request.tag_column else None
    if fields is None:
        fields = [key for key in keys if any(isinstance(row.get(key), dict | list) for row in rows)]
        named = [key for key in keys if TAG_HEADING.fullmatch(heading_key(key)) or "choice" in key.lower()]
        fields = list(dict.fromkeys(fields + named)) or (keys if len(keys) == 1 else [])
    if not fields:
        raise UserError(
            f"{file} has no evident field of tags: set data.tag_column to one of {some(list(rows[0]), 10)}."
        )
    for row in {_image_name(row): row for row in rows}.values():
        results = [{"from_name": key, "value": value} for key in fields if key in row for value in _values(row[key])]
        looked_at = (results or row.get("annotation_id") not in (None, "")) and not row.get("was_cancelled")
        yield {"data": row, "annotations": [{"result": results}] if looked_at else []}


def _values(cell: Any) -> list[dict[str, Any]]:
    """A single choice is written as its bare name."""
    items = cell if isinstance(cell, list) else [cell]
    return [item if isinstance(item, dict) else {"choices": [item]} for item in items if item not in (None, "")]


def _is_image(key: str, value: object) -> bool:
    return isinstance(value, str) and (
        key == "image" or suffix_of(value.split("?")[0]) in SUFFIXES or suffix_of(value) in SUFFIXES
    )


def _image_names(tasks: list[Task], root: Path, request: Request) -> list[str]:
    """Our export's copies have other names than the originals. The root shows which of the two are meant."""
    served = [_image_name(task["data"]) for task in tasks]
    originals = [str(task["data"].get(ORIGINAL) or name) for task, name in zip(tasks, served, strict=True)]
    finder = ImageFinder(root, request)

    def misfits(names: list[str]) -> tuple[int, int]:
        return finder.find(names).count(None), sum(not finder.exists(finder.clean(name)) for name in names)

    return served if originals == served else min(originals, served, key=misfits)


def _image_name(data: Task) -> str:
    for key in sorted(data, key=lambda key: key != "image"):
        if _is_image(key, data[key]):
            return data[key]
    raise ValueError("a task names no image")


def _add_regions(results: list[dict[str, Any]], found: Collector, row: int) -> set[str]:
    """Returns the types of the results that name no class."""
    values = [(result.get("id"), result.get("value", {})) for result in results]
    shapes = {key: value for key, value in values if key and {"x", "points"} & value.keys()}
    labelled = {key for key, value in values if key and any(kind.endswith("labels") for kind in value)}
    unread = set()
    for result, (key, value) in zip(results, values, strict=True):
        names = [name for kind in value if kind.endswith("labels") for name in value[kind]]
        if key not in labelled:  # a region's choice, such as "occluded", is no class if it has a label
            chosen = [*value.get("choices", ()), *value.get("taxonomy", ())]
            names += [name[-1] if isinstance(name, list) else name for name in chosen]  # a taxonomy gives paths
        if not names and key not in shapes and not {"choices", "taxonomy"} & value.keys():
            unread.add(str(result.get("type", result.get("from_name"))))
        shape = {**result, **shapes.get(key, {}), **value}
        for name in map(class_name, names):
            if points := shape.get("points") or _corners(shape):
                found.outline(row, name, ((x / 100, y / 100) for x, y in points))
            else:
                found.tag(row, name)
    return unread


def _corners(shape: dict[str, Any]) -> list[tuple[float, float]]:
    """In percent of the image. A rectangle turns clockwise about its top left corner, in pixels."""
    if "radiusX" in shape:
        x, y, across, down = (float(shape[key]) for key in ("x", "y", "radiusX", "radiusY"))
        return [(x - across, y - down), (x + across, y + down)]
    if "height" not in shape:
        return []
    x, y, width, height = (float(shape[key]) for key in ("x", "y", "width", "height"))
    aspect = float(shape.get("original_width", 1)) / float(shape.get("original_height", 1))
    angle = math.radians(float(shape.get("rotation") or 0))
    cos, sin = math.cos(angle), math.sin(angle)
    steps = [(across, down) for across in (0, width) for down in (0, height)]
    return [(x + across * cos - down * sin / aspect, y + across * sin * aspect + down * cos) for across, down in steps]
