"""COCO: one JSON file of images, categories and annotations for each split."""

import os
import re
from pathlib import Path
from typing import Any

from lcl_torch.data.dataset import Listing
from lcl_torch.data.readers.collector import Collector, class_name, stated_size
from lcl_torch.data.readers.files import child_named, load_json, mentions, reading, with_suffix
from lcl_torch.data.readers.finder import ImageFinder
from lcl_torch.data.readers.request import Request, split_kind
from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError

MOST_FILES = 50  # more JSON files than this are one for each image, which is not COCO


def _files(path: Path) -> list[Path]:
    folder = child_named(path, "annotations")
    files = with_suffix(path, ".json") + (with_suffix(folder, ".json") if folder and folder.is_dir() else [])
    files = [file for file in files if file.name.startswith("instances")] or files  # not captions or keypoints
    return [file for file in files[:MOST_FILES] if mentions(file, b'"images"', b'"file_name"')]


def recognises(path: Path) -> bool:
    return bool(_files(path)) or (path.is_file() and path.suffix.lower() == ".json")


def _split_of(file: Path) -> str | None:
    return next((word for word in re.split(r"[_.\- ]", file.stem) if split_kind(word)), None)


def read(path: Path, request: Request) -> Listing:
    files = [path] if path.is_file() else _files(path)
    if not files:
        raise UserError(f"{path} holds no COCO file.")
    splits = {_split_of(file): file for file in files}
    if len(files) > 1 and (None in splits or len(splits) < len(files)):
        raise UserError(f"{path} holds several COCO files ({some([f.name for f in files])}): pass one as data.path.")
    split = None if None in splits else request.choose_split([name for name in splits if name], path)
    file = splits[split]
    content = load_json(file)
    with reading(file, "a COCO file"):
        found, image_ids, class_ids, notes = _collect(content)

    home = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
    root = request.root or home
    finder = _finder(root, [root / file.parent.name] if root == home != file.parent else [], split, list(found.rows))
    prefix = "" if finder.root == root else Path(os.path.relpath(finder.root, root)).as_posix() + "/"
    names = [name if name.startswith("/") else prefix + name for name in finder.locate(list(found.rows))]
    numbered = all(type(number) is int for number in (*image_ids, *class_ids))
    ids = {"image_ids": image_ids, "class_ids": class_ids} if numbered else {}
    return found.listing("coco", root, names, protocol="coco", split=split, notes=notes + finder.notes, **ids)


def _finder(root: Path, further: list[Path], split: str | None, names: list[str]) -> ImageFinder:
    """File names are relative to a folder that COCO does not record: take the usual one that has the most."""
    folders = [root / split, root / "images" / split] if split else []
    finders = [ImageFinder(folder) for folder in (root, *folders, root / "images", root / "data", *further)]
    return max(finders, key=lambda finder: sum(finder.exists(finder.clean(name)) for name in names[:1000]))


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
    for image in content["images"]:
        row = found.image(image["file_name"].strip(), stated_size(image.get("width"), image.get("height")))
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
    notes = [f"Left out {counted(orphans, 'annotation')} of images that the file does not list."] if orphans else []
    return found, list({row: image_id for image_id, row in rows.items()}.values()), class_ids, notes
