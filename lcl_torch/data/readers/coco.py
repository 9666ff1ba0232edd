"""COCO: one JSON file of images, categories and annotations for each split. COCO Camera Traps too."""

import filecmp
import re
from pathlib import Path
from typing import Any

from lcl_torch.data.readers.files import child_named, head, home_of, load_json, mentions, reading, with_suffix
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows, class_name, stated_size
from lcl_torch.data.wording import counted
from lcl_torch.structures.tags import ABSENT, UNKNOWN

MOST_FILES = 50  # more JSON files than this are one for each image, which is not COCO
EXPORTED = ("annotations.json", "annotations/instances_default.json")  # `export=coco` writes the same to both


def _files(path: Path) -> list[Path]:
    folder = child_named(path, "annotations")
    files = with_suffix(path, ".json") + (with_suffix(folder, ".json") if folder and folder.is_dir() else [])
    exported = [path / name for name in EXPORTED]
    if set(files) == set(exported):  # if one has been edited, the user must say which is meant
        files = exported[:1] if filecmp.cmp(exported[0], exported[1], shallow=False) else files
    else:
        files = [file for file in files if file.name.startswith("instances")] or files  # not captions or keypoints
    return [file for file in files[:MOST_FILES] if mentions(file, b'"images"', b'"file_name"')]


def recognises(path: Path) -> bool:
    """Any JSON file that is given and has COCO's words, so that what it lacks is named."""
    if path.is_file() and path.suffix.lower() == ".json":
        listed = head(path).lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"[")
        return mentions(path, b'"image_id"', b'"bbox"') if listed else mentions(path, b'"images"', b'"annotations"')
    return bool(_files(path))


def read(path: Path, request: Request) -> Rows:
    file, split = request.choose_file([path] if path.is_file() else _files(path), path, "COCO file")
    content = load_json(file)
    with reading(file, "a COCO file"):
        found, image_ids, class_ids, notes = _collect(content)
    home = home_of(file)
    root, words = request.root or home, re.split(r"[_.\- ]", file.stem)
    folders = (
        *(folder / word for word in words if word for folder in (root, root / "images")),
        root / "data",
        file.parent,
    )
    numbered = all(type(number) is int for number in (*image_ids, *class_ids))
    ids = {"image_ids": image_ids, "class_ids": class_ids} if numbered else {}
    files = [file, copy] if (copy := path / EXPORTED[1]) != file and copy.is_file() else [file]
    return found.rows("coco", home, files, protocol="coco", split=split, notes=notes, folders=folders, **ids)


def _id(value: Any) -> Any:
    """Some tools write an id as 7 in one list and as "7" in another."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"0|[1-9]\d*", value) else value


def _collect(content: Any) -> tuple[Collector, list[Any], dict[Any, str], list[str]]:
    if not isinstance(content, dict) or not {"images", "annotations", "categories"} <= content.keys():
        raise ValueError("it needs the lists images, annotations and categories")
    class_ids: dict[Any, str] = {}
    for category in content["categories"]:
        name = class_name(category["name"])
        if class_ids.setdefault(_id(category["id"]), name) != name:
            raise ValueError(f"two categories have the id {category['id']}")
    found, rows = Collector(class_ids.values()), dict[Any, int]()
    annotated = {_id(entry["image_id"]) for entry in content["annotations"]}
    says_empty = any(
        not entry.get("bbox") and class_ids.get(_id(entry["category_id"]), "").lower() == "empty"
        for entry in content["annotations"]
    )
    for image in content["images"]:
        size, place = stated_size(image.get("width"), image.get("height")), image.get("location")
        # In a camera-trap file, an empty image has the category `empty`, so one with none has not been looked at.
        rest = UNKNOWN if says_empty and _id(image["id"]) not in annotated else ABSENT
        row = found.image(image["file_name"].strip(), size, rest, group="" if place is None else str(place))
        if rows.setdefault(_id(image["id"]), row) != row:
            raise ValueError(f"two images have the id {image['id']}")
    orphans = 0
    for entry in content["annotations"]:
        image_id, class_id = _id(entry["image_id"]), _id(entry["category_id"])
        if class_id not in class_ids:
            raise ValueError(f"an annotation has the category_id {class_id}, which is not among the categories")
        if image_id not in rows:  # as when a subset was made by shortening the list of images
            orphans += 1
        elif not (box := entry.get("bbox")):  # camera-trap files tag images this way
            found.tag(rows[image_id], class_ids[class_id])
        elif not isinstance(box, list) or len(box) != 4:
            raise ValueError(f"a bbox of the image {image_id} is not four numbers")
        else:
            x, y, width, height = map(float, box)
            crowd = entry.get("iscrowd") in (1, "1")
            found.box(rows[image_id], class_ids[class_id], (x, y, x + width, y + height), crowd)
            if entry.get("score") is not None:
                found.unreviewed.add(rows[image_id])
    notes = [f"Left out {counted(orphans, 'annotation')} of images that the file does not list."] if orphans else []
    return found, list({row: image_id for image_id, row in rows.items()}.values()), class_ids, notes
