"""PASCAL VOC: an XML file for each image, in a folder of their own or beside the images, and lists of images."""

import os
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from lcl_torch.data.images import SUFFIXES, suffix_of
from lcl_torch.data.readers.files import (
    child_named,
    head,
    load_xml,
    mentions,
    reading,
    subfolders,
    text_lines,
    with_suffix,
)
from lcl_torch.data.readers.finder import ImageFinder, stem_of
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows, class_name, stated_size
from lcl_torch.data.readers.splits import split_kind
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import ABSENT, PRESENT, UNKNOWN

XML_FOLDERS = ("annotations", "annotation", "xmls", "xml", "labels")
IMAGE_FOLDERS = ("jpegimages", "images", "imgs", "img")
FLAGS = {"1": PRESENT, "0": PRESENT, "-1": ABSENT}  # in a class's list; 0 means that all its objects are difficult


@dataclass(frozen=True)
class Annotation:
    filename: str
    size: tuple[int, int]
    database: str
    objects: list[tuple[str, list[float], bool]]  # class name, box (empty if it is only a tag), difficult
    scored: bool = False  # as predictions are

    def add_to(self, found: Collector, row: int, names: Mapping[str, str] | None = None) -> None:
        """With `names`, objects are renamed by it, and those that it lacks are left out."""
        if self.scored:
            found.unreviewed.add(row)
        for name, box, difficult in self.objects:
            if (own := name if names is None else names.get(name)) and box:
                found.box(row, own, box, difficult)
            elif own:
                found.tag(row, own)


def read_annotation(file: Path) -> Annotation:
    root = load_xml(file)
    with reading(file, "a VOC annotation"):
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        size = stated_size(_text(root, "size/width"), _text(root, "size/height"))
        objects = [_read_object(node) for node in root.findall("{*}object") if _text(node, "deleted") != "1"]
        scored = root.find("{*}object/{*}score") is not None
        return Annotation(_text(root, "filename"), size, _text(root, "source/database"), objects, scored)


def _text(node: Element | None, path: str) -> str:
    """Only direct children are searched: a `part` has a name and a box of its own."""
    for tag in path.split("/"):
        node = None if node is None else next((c for c in node if c.tag.rpartition("}")[2] == tag), None)
    return "" if node is None else (node.text or "").strip()


def _read_object(node: Element) -> tuple[str, list[float], bool]:
    name, corners = class_name(_text(node, "name")), list[float]()
    if node.find("{*}bndbox") is None and (points := node.findall("{*}polygon/{*}pt")):  # LabelMe's web tool
        xs, ys = ([float(_text(point, axis)) for point in points] for axis in "xy")
        return name, [min(xs), min(ys), max(xs), max(ys)], False
    if node.find("{*}bndbox") is None:
        return name, [], False
    for edge in ("xmin", "ymin", "xmax", "ymax"):
        text = _text(node, f"bndbox/{edge}")
        try:
            corners.append(float(text))
            int(corners[-1])  # refuses nan and inf
        except (ValueError, OverflowError):
            raise ValueError(f"the {edge} of an object {name} is {text!r}, not a number") from None
    left, top, right, bottom = corners
    # VOC counts from 1 and includes both edges. Some tools keep the corners in the order of the mouse's drag.
    left, right = (right, left) if right < left - 1 else (left, right)
    top, bottom = (bottom, top) if bottom < top - 1 else (top, bottom)
    return name, [left - 1, top - 1, right, bottom], _text(node, "difficult").lower() in ("1", "1.0", "true", "yes")


def _xml_folder(path: Path) -> Path | None:
    folders = (child_named(path, name) for name in XML_FOLDERS)
    return next(
        (folder for folder in folders if folder and folder.is_dir() and any(folder.rglob("*.[xX][mM][lL]"))), None
    )


def _lists(path: Path) -> list[Path]:
    sets = child_named(path, "imagesets")
    return with_suffix(child_named(sets, "main") or sets, ".txt") if sets else []


def recognises(path: Path) -> bool:
    return _xml_folder(path) is not None or any("_" in file.stem for file in _lists(path) if file.parent.name == "Main")


def lies_beside_images(path: Path, request: Request) -> bool:
    """A few XML files among class folders do not make a VOC set of them."""
    files = [name for name in request.files(path) if suffix_of(name) in SUFFIXES or suffix_of(name) == ".xml"]
    xmls = [name for name in files if suffix_of(name) == ".xml"]
    enough = 3 * len(xmls) >= len(files) or not any("/" in name for name in files)
    return enough and any((path / name).is_file() and mentions(path / name, b"<annotation") for name in xmls[:20])


def read(path: Path, request: Request) -> Rows:
    folder, lists = _xml_folder(path) or path, _lists(path)
    pictures = request.root or (child_named(path, *IMAGE_FOLDERS) if folder != path or lists else None) or path
    xmls = {name[:-4]: name for name in request.files(folder) if suffix_of(name) == ".xml"}
    by_split = _stems(path, folder, xmls, lists)
    split = request.choose_split(by_split, path) if by_split else None
    stems = by_split[split] if split else list(xmls)
    flags = _class_lists(lists, split, xmls)
    if not xmls and not flags:
        raise UserError(f"{path} is not a VOC folder: it holds no XML files.")
    blank = Annotation("", (0, 0), "", [])
    annotations = {
        stem: read_annotation(folder / xmls[stem]) if stem in xmls else blank
        for stem in stems
        if stem in xmls or stem in flags
    }
    finder, found = ImageFinder(pictures, request, split), Collector()
    files = _image_files(annotations, finder)
    for stem, annotation in annotations.items():
        row = found.image(files[stem], annotation.size, ABSENT if stem in xmls else UNKNOWN)
        annotation.add_to(found, row)
        for name, state in flags.get(stem, {}).items():
            found.tag(row, name, state)

    unannotated = (
        [stem for stem in stems if stem not in annotations] if split else sorted(set(finder.images) - set(found.names))
    )
    from_2007 = path.resolve().name.upper() == "VOC2007" or (
        bool(annotations) and all("VOC2007" in annotation.database for annotation in annotations.values())
    )
    return found.rows(
        "voc",
        pictures,
        [*lists, *(folder / xmls[stem] for stem in stems if stem in xmls)],
        protocol="voc07" if from_2007 else "voc",
        split=split,
        skipped=dict.fromkeys(unannotated, "no annotation file"),
        scanned=pictures == folder == path,
        notes=finder.notes,
        located=True,
        elsewhere=frozenset(stem_of(f"{stem}.xml") for own in by_split.values() for stem in own),
    )


def _stems(path: Path, folder: Path, xmls: Mapping[str, str], lists: list[Path]) -> dict[str, list[str]]:
    """Each split's annotations, by the lists in ImageSets or by a folder for each split."""
    names = {file.stem for file in lists}
    by_split: dict[str, dict[str, None]] = {}
    for file in lists:
        # Lists such as cat_train.txt repeat a split once for each class, and stand in for it where it has no list.
        split = _split_of_class_list(file, names) or file.stem
        if split == file.stem or split not in names:
            by_split.setdefault(split, {}).update((_listed_stem(line, xmls), None) for line in text_lines(file) if line)
    splits = [child.name for child in subfolders(folder)]
    if not lists and folder != path and all(map(split_kind, splits)):
        return {split: [stem for stem in xmls if stem.startswith(f"{split}/")] for split in splits}
    return {split: list(stems) for split, stems in by_split.items()}


def _split_of_class_list(file: Path, names: Collection[str]) -> str | None:
    """None if the file is a split's own list. A class's list has a flag on each line."""
    endings = [file.stem[at + 1 :] for at, letter in enumerate(file.stem) if letter == "_"]
    first = head(file).split(b"\n")[0].split()
    if not endings or (first and (len(first) < 2 or first[-1].decode("latin-1") not in FLAGS)):
        return None
    return next((ending for ending in endings if ending in names), endings[-1])


def _class_lists(lists: list[Path], split: str | None, xmls: Mapping[str, str]) -> dict[str, dict[str, int]]:
    """For each image, the states that the lists CLASS_SPLIT.txt give."""
    names, flags = {file.stem for file in lists}, dict[str, dict[str, int]]()
    for file in (file for file in lists if split and _split_of_class_list(file, names) == split):
        name = file.stem.removesuffix(f"_{split}")
        with reading(file, "a list of image and 1, 0 or -1"):
            for line in filter(None, text_lines(file)):
                flags.setdefault(_listed_stem(line, xmls), {})[name] = FLAGS[line.split()[-1]]
    return flags


def _listed_stem(line: str, xmls: Mapping[str, str]) -> str:
    """A line is a stem, which may hold spaces; or a stem and a flag; or an image's path."""
    first = line.split()[0].replace("\\", "/")
    line = line if line in xmls else re.sub(r"\s+(-?1|0)$", "", line)
    spellings = (line, first, os.path.splitext(line)[0], Path(first).stem)  # noqa: PTH122 (keeps the folders)
    return next((stem for stem in spellings if stem in xmls), line)


def _image_files(annotations: Mapping[str, Annotation], finder: ImageFinder) -> dict[str, str]:
    """An XML file belongs to the image of its own name. `filename` is often stale, so it comes second."""
    files = dict(zip(annotations, finder.find(list(annotations)), strict=True))
    taken, result = set(files.values()), {}
    for stem, file in files.items():
        if file is None:
            named = finder.clean(annotations[stem].filename)
            spellings = (posixpath.join(posixpath.dirname(stem), posixpath.basename(named)), named)
            file = next((name for name in spellings if name not in taken and finder.exists(name)), f"{stem}.jpg")
            taken.add(file)
        result[stem] = file
    return result
