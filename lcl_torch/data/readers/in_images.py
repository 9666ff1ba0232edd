"""Tags that each image carries itself: keywords in its metadata, or a class in its file name."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import cast
from xml.etree import ElementTree

from PIL import IptcImagePlugin
from PIL.ImageFile import ImageFile

from lcl_torch.data.decoding import DECODE_ERRORS, open_image
from lcl_torch.data.readers.files import load_xml
from lcl_torch.data.readers.finder import stem_of
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows
from lcl_torch.data.readers.splits import split_in, split_of_path

IPTC_KEYWORDS, WINDOWS_KEYWORDS = (2, 25), 0x9C9E
_SUBJECTS = ".//{http://purl.org/dc/elements/1.1/}subject//{*}li"
_TREES = {".//{*}hierarchicalSubject//{*}li": "|", ".//{*}TagsList//{*}li": "/"}  # Lightroom's and digiKam's
_NUMBERED = re.compile(r"([^\W\d_](?:[^\W\d]|[ -])*?)[ _.-]*\(?\d+\)?")  # cat.12, Bombay_7, benign (3)
_ANY_PHOTO = re.compile(
    r"(im(g|age|ag)?|dsc|photo|pic(ture|t)?|frame|pxl|gopr|dji|screenshot|scan|download).?|.{1,2}", re.I
)


def _sidecar(file: Path) -> Path | None:
    names = (f"{stem}.{suffix}" for stem in (file.name, file.stem) for suffix in ("xmp", "XMP"))
    return next((sidecar for name in names if (sidecar := file.with_name(name)).is_file()), None)


def _xmp_keywords(xmp: ElementTree.Element) -> list[str]:
    """Of `Species|Fox` only the leaf counts, though the flat list of keywords often repeats its parents."""
    paths = [(node.text or "").split(mark) for query, mark in _TREES.items() for node in xmp.iterfind(query)]
    parents = {name for path in paths for name in path[:-1]}
    words = [node.text or "" for node in xmp.iterfind(_SUBJECTS)] + [path[-1] for path in paths]
    return [word for word in dict.fromkeys(words) if word not in parents]


def keywords_of(file: Path) -> list[str]:
    """From the first that has any of: an .xmp file beside the image, its XMP, its IPTC, and Windows' tags."""
    sidecar = _sidecar(file)
    words = _xmp_keywords(load_xml(sidecar)) if sidecar else []
    with suppress(*DECODE_ERRORS, ElementTree.ParseError, TypeError), open_image(str(file)) as image:
        if not words and (xmp := image.info.get("xmp")):
            words = _xmp_keywords(ElementTree.fromstring(xmp.strip(b"\0 \r\n")))
        if not words and (iptc := (IptcImagePlugin.getiptcinfo(cast(ImageFile, image)) or {}).get(IPTC_KEYWORDS)):
            words = [word.decode(errors="replace") for word in (iptc if isinstance(iptc, list) else [iptc])]
        if not words and "exif" in image.info:
            words = bytes(image.getexif().get(WINDOWS_KEYWORDS, b"")).decode("utf-16-le").strip("\0").split(";")
    return [leaf for word in words if (leaf := word.rpartition("|")[2].strip())]  # Animals|Fox is a path in a tree


def read_keywords(path: Path, request: Request) -> Rows:
    """An image with no keyword has not been looked at. Each top folder, as a camera's station, is a group."""
    found, skipped, sidecars = Collector(), {}, list[Path]()
    names = request.images(path)
    grouped = len({name.split("/")[0] for name in names if "/" in name and not split_of_path(name)}) > 1
    for name in names:
        sidecars += filter(None, [_sidecar(path / name)])
        for word in (words := keywords_of(path / name)):
            found.tag(found.image(name, split=split_of_path(name), group=name.split("/")[0] if grouped else ""), word)
        if not words:
            skipped[name] = "has no keyword"
    return found.rows("keywords", path, sidecars, skipped=skipped, scanned=True, located=True)


def _class_in(name: str) -> str | None:
    match = _NUMBERED.fullmatch(stem_of(name))
    return match[1] if match and not _ANY_PHOTO.fullmatch(match[1]) and not split_in(match[1]) else None


def classes_in_names(names: list[str]) -> list[str]:
    """The classes, if nearly all of these files are named as one of several classes and a number."""
    counts = Counter(map(_class_in, names))
    classes = [name for name, count in counts.items() if name and count > 1]
    return classes if len(classes) > 1 and sum(map(counts.__getitem__, classes)) >= 0.9 * len(names) else []


def read_file_names(path: Path, request: Request) -> Rows:
    found, skipped = Collector(), {}
    for name in request.images(path):
        if word := _class_in(name):
            found.tag(found.image(name, split=split_of_path(name)), word)
        else:
            skipped[name] = "has no class in its name"
    return found.rows("file_names", path, (), skipped=skipped, scanned=True, located=True)
