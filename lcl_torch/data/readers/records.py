"""JSON that is a table in all but form: a record for each image, in a list or on a line each."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lcl_torch.data.images import FOOTAGE_SUFFIXES, suffix_of
from lcl_torch.data.readers.files import load_json

Record = dict[str, Any]


def record_rows(file: Path) -> Iterator[list[str]]:
    """The header, and then the rows. Lists stay JSON in their cells."""
    if file.suffix.lower() == ".json":
        content = load_json(file)
    else:
        with file.open(encoding="utf-8-sig") as lines:
            content = [json.loads(line) for line in lines if line.strip()]
    if (
        isinstance(content, dict)
        and len(content) == 1
        and isinstance(inner := next(iter(content.values())), list | dict)
    ):
        content = inner if all(isinstance(item, dict | list) for item in inner) or isinstance(inner, dict) else content
    if (
        isinstance(content, dict) and any(content.values()) and all(map(_lists_images, content.values()))
    ):  # by the class's name
        content = [{"image": image, "tags": name} for name, images in content.items() for image in images]
    if isinstance(content, dict):  # by the image's name
        content = [{"image": key} | (own if isinstance(own, dict) else {"tags": own}) for key, own in content.items()]
    if not isinstance(content, list) or not all(isinstance(record, dict) for record in content):
        raise ValueError("it needs a record for each image")
    records = [row for record in content for row in _row_per_object(record)]
    header = list(dict.fromkeys(key for record in records for key in record))
    yield header
    for record in records:
        cells = (record.get(key) for key in header)
        yield ["" if cell is None else cell if isinstance(cell, str) else json.dumps(cell) for cell in cells]


def _lists_images(value: object) -> bool:
    return isinstance(value, list) and all(suffix_of(str(item)) in FOOTAGE_SUFFIXES for item in value)


def _row_per_object(record: Record) -> list[Record]:
    """Hugging Face has `objects`, with COCO's boxes; Create ML has `annotations`, with their centres."""
    key = next(
        (key for key in ("objects", "annotations", "annotation") if isinstance(record.get(key), list | dict)), None
    )
    if key is None:
        return [record]
    objects, rest = record[key], {name: value for name, value in record.items() if name not in (key, "width", "height")}
    if isinstance(objects, dict):  # a list for each field
        objects = [dict(zip(objects, own, strict=True)) for own in zip(*objects.values(), strict=True)]
    rows = []
    for one in objects:
        one = one if isinstance(one, dict) else {"label": one}
        row = rest | {name: value for name, value in one.items() if name not in ("bbox", "coordinates", "id", "area")}
        if place := one.get("coordinates"):
            one = {
                "bbox": [
                    place["x"] - place["width"] / 2,
                    place["y"] - place["height"] / 2,
                    place["width"],
                    place["height"],
                ]
            }
        rows.append(row | (dict(zip(("x", "y", "w", "h"), one["bbox"], strict=True)) if one.get("bbox") else {}))
    return rows or [rest]
