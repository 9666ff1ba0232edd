"""LabelMe, and the tools that write its format: a JSON file of shapes and flags for each image."""

import math
import posixpath
from pathlib import Path
from typing import Any

from lcl_torch.data.images import suffix_of
from lcl_torch.data.readers.files import load_json, mentions, reading
from lcl_torch.data.readers.finder import ImageFinder
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows, class_name, stated_size
from lcl_torch.data.readers.splits import split_of_path
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import ABSENT, UNKNOWN

NO_CLASSES = ("__ignore__", "_background_")  # LabelMe's own names


def _is_labelme(file: Path) -> bool:
    return (
        file.is_file()
        and mentions(file, b'"imagePath"')
        and (mentions(file, b'"shapes"') or mentions(file, b'"flags"'))
    )


def is_one_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" and _is_labelme(path)


def _files(path: Path, request: Request) -> list[str]:
    return [name for name in request.files(path) if suffix_of(name) == ".json"]


def lies_beside_images(path: Path, request: Request) -> bool:
    """A few JSON files among class folders do not make a LabelMe set of them."""
    files, images = _files(path, request), request.images(path)
    enough = 2 * len(files) >= len(images) or len(set(map(posixpath.dirname, images))) < 2
    return enough and any(_is_labelme(path / name) for name in files[:20])


def read(path: Path, request: Request) -> Rows:
    home, names = (path.parent, [path.name]) if path.is_file() else (path, _files(path, request))
    if not (names := [name for name in names if _is_labelme(home / name) or not (home / name).stat().st_size]):
        raise UserError(f"{path} holds no LabelMe file: pass another data.path or data.format.")
    found, finder = Collector(), ImageFinder(request.root or home, request)
    for name in names:
        content = load_json(home / name)
        with reading(home / name, "a LabelMe annotation"):
            # `imagePath` is relative to the JSON file, and is stale where the two were renamed or moved.
            written = finder.clean(posixpath.join(posixpath.dirname(name), content["imagePath"].replace("\\", "/")))
            image = finder.respelled(name[:-5]) or (written if finder.exists(written) else posixpath.basename(written))
            _add(content, image, split_of_path(name), found)
    return found.rows("labelme", home, [home / name for name in names], scanned=not request.root)


def _add(content: dict[str, Any], image: str, split: str, found: Collector) -> None:
    flags, size = content.get("flags") or {}, stated_size(content.get("imageWidth"), content.get("imageHeight"))
    row = found.image(image, size, UNKNOWN if flags.get("__ignore__") else ABSENT, split)
    for name in (name for name, is_set in flags.items() if is_set and name not in NO_CLASSES):
        found.tag(row, class_name(name))
    for shape in (shape for shape in content.get("shapes") or () if shape["label"] not in NO_CLASSES):
        points = shape["points"]
        if shape.get("shape_type") == "circle":  # its centre, and a point on it
            (x, y), radius = points[0], math.dist(*points)
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        found.outline(row, class_name(shape["label"]), points)
