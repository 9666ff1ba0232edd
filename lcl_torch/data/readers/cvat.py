"""CVAT's own XML, for images and for the frames of a video."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from lcl_torch.data.limits import MAX_FILE_BYTES
from lcl_torch.data.readers.files import child_named, head, home_of, load_xml, reading, with_suffix
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows, class_name, stated_size

MOST_FILES = 10  # more XML files than this are one for each image


def _files(path: Path) -> list[Path]:
    files = with_suffix(path, ".xml") or with_suffix(child_named(path, "annotations") or path, ".xml")
    heads = {file: head(file).replace(b"\0", b"") for file in files[:MOST_FILES]}
    return [f for f, text in heads.items() if b"<annotations" in text and (b"<version" in text or b" name=" in text)]


def recognises(path: Path) -> bool:
    return bool(_files(path))


def read(path: Path, request: Request) -> Rows:
    file, split = request.choose_file([path] if path.is_file() else _files(path), path, "CVAT file")
    root, found, home = load_xml(file, MAX_FILE_BYTES), Collector(), home_of(file)
    with reading(file, "a CVAT annotation"):
        for image in root.findall("image"):
            size = stated_size(image.get("width"), image.get("height"))
            name, subset = image.attrib["name"], image.get("subset", "")
            if subset and (home / "images" / subset / name).exists():  # as a project is exported
                name = f"images/{subset}/{name}"
            row = found.image(name, size, split=subset)
            for shape in image:
                _add(shape, class_name(shape.get("label")), found, row)
        if not found.names:
            _add_frames(root, found)
    return found.rows("cvat", home, [file], split=split)


def _add_frames(root: Element, found: Collector) -> None:
    """A track has a shape in each frame, and is marked `outside` where its object has left."""
    first, last = (int(root.findtext(f"meta/*/{edge}_frame") or 0) for edge in ("start", "stop"))
    frames = range(first, last + 1)
    for frame in frames if len(frames) == int(root.findtext("meta/*/size") or 0) <= 10**7 else ():
        found.image(f"frame_{frame:06}")
    for track in root.findall("track"):
        for shape in track.findall("*[@outside='0']"):
            _add(shape, class_name(track.get("label")), found, found.image(f"frame_{int(shape.attrib['frame']):06}"))


def _add(shape: Element, name: str, found: Collector, row: int) -> None:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    turn = math.radians(float(shape.get("rotation", 0)))  # about the centre
    cos, sin = abs(math.cos(turn)), abs(math.sin(turn))
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        x, y, across, down = (left + right) / 2, (top + bottom) / 2, abs(right - left) / 2, abs(bottom - top) / 2
        across, down = across * cos + down * sin, across * sin + down * cos
        found.box(row, name, (x - across, y - down, x + across, y + down))
    elif shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        across, down = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
        found.box(row, name, (x - across, y - down, x + across, y + down))
    elif shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        found.box(row, name, (left, top, left + width, top + height))
    elif shape.tag in ("polygon", "polyline"):
        found.outline(row, name, (list(map(float, point.split(","))) for point in shape.attrib["points"].split(";")))
    else:  # a tag, points, a skeleton or a cuboid
        found.tag(row, name)
