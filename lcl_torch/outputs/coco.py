"""Boxes as a whole COCO file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lcl_torch import __version__
from lcl_torch.outputs.annotated import Box


def write_coco(
    file: Path,
    classes: Sequence[str],
    images: Iterable[tuple[str, int, int]],
    boxes: Iterable[Iterable[Box]],
    details: Mapping[str, Mapping[str, object]] | None = None,
) -> None:
    """`images` are names, widths and heights, and `boxes` are each one's. Images and classes count from 1.

    `details` are further fields of images, by name.
    """
    head = {"info": {"description": f"Model-labelled boxes from lcl_torch {__version__}"}, "licenses": []}
    each = ((image, box) for image, own in enumerate(boxes, 1) for box in own)
    lists: dict[str, Iterable[dict[str, object]]] = {
        "images": (
            {"id": number, "file_name": name, "width": width, "height": height, **(details or {}).get(name, {})}
            for number, (name, width, height) in enumerate(images, 1)
        ),
        "categories": ({"id": label, "name": name} for label, name in enumerate(classes, 1)),
        "annotations": (_annotation(number, image, box) for number, (image, box) in enumerate(each, 1)),
    }
    with file.open("w", encoding="utf-8") as content:  # a line for each item, so that they need not all be in memory
        content.write(json.dumps(head).removesuffix("}"))
        for name, items in lists.items():
            content.write(f', "{name}": [')
            content.writelines((",\n" if at else "\n") + json.dumps(item) for at, item in enumerate(items))
            content.write("\n]")
        content.write("}\n")


def _annotation(number: int, image: int, box: Box) -> dict[str, object]:
    left, top, right, bottom = (round(edge, 2) for edge in box.xyxy)
    width, height = round(right - left, 2), round(bottom - top, 2)
    doubts = {"suspect": box.suspect, "wrong_probability": box.wrong_probability}
    return {
        "id": number,
        "image_id": image,
        "category_id": box.label + 1,
        "bbox": [left, top, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "segmentation": [],  # Datumaro warns of each box without it
        "score": round(box.score, 5),
        **{key: value for key, value in doubts.items() if value is not None},
    }
