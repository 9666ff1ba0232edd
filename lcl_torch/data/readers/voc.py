"""PASCAL VOC: an XML file for each image, in a folder of their own or beside the images."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from lcl_torch.data.dataset import Listing
from lcl_torch.data.images import SUFFIXES, list_files, suffix_of
from lcl_torch.data.readers.collector import Collector, class_name, stated_size
from lcl_torch.data.readers.files import child_named, load_xml, mentions, reading, subfolders, text_lines, with_suffix
from lcl_torch.data.readers.finder import ImageFinder
from lcl_torch.data.readers.request import Request, split_kind
from lcl_torch.errors import UserError

XML_FOLDERS = ("annotations", "annotation", "xmls", "xml", "labels")
IMAGE_FOLDERS = ("jpegimages", "images", "imgs", "img")


@dataclass(frozen=True)
class Annotation:
    filename: str
    size: tuple[int, int]
    database: str
    objects: list[tuple[str, list[float], bool]]  # class name, box, difficult

    def add_to(self, found: Collector, row: int, names: Mapping[str, str] | None = None) -> None:
        """With `names`, objects are renamed by it, and those that it lacks are left out."""
        for name, box, difficult in self.objects:
            if names is None or name in names:
                found.box(row, name if names is None else names[name], box, difficult)


def read_annotation(file: Path) -> Annotation:
    root = load_xml(file)
    with reading(file, "a VOC annotation"):
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        size = stated_size(_text(root, "size/width"), _text(root, "size/height"))
        objects = [_read_object(node) for node in root.findall("{*}object")]
        return Annotation(_text(root, "filename"), size, _text(root, "source/database"), objects)


def _text(node: Element | None, path: str) -> str:
    """Only direct children are searched: a `part` has a name and a box of its own."""
    for tag in path.split("/"):
        node = None if node is None else next((c for c in node if c.tag.rpartition("}")[2] == tag), None)
    return "" if node is None else (node.text or "").strip()


def _read_object(node: Element) -> tuple[str, list[float], bool]:
    name, corners = class_name(_text(node, "name")), []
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


def recognises(path: Path) -> bool:
    return _xml_folder(path) is not None


def lies_beside_images(path: Path) -> bool:
    """A few XML files among class folders do not make a VOC set of them."""
    files = list_files(path, {".xml", *SUFFIXES}) if path.is_dir() else []
    xmls = [name for name in files if suffix_of(name) == ".xml"]
    enough = 3 * len(xmls) >= len(files) or not any("/" in name for name in files)
    return enough and any(mentions(path / name, b"<annotation") for name in xmls[:20])


def read(path: Path, request: Request) -> Listing:
    folder = _xml_folder(path) or path
    pictures = request.root or (child_named(path, *IMAGE_FOLDERS) if folder != path else None) or path
    xmls = {name[:-4]: name for name in list_files(folder, {".xml"})} if folder.is_dir() else {}
    if not xmls:
        raise UserError(f"{path} is not a VOC folder: it holds no XML files.")
    stems, split = _stems(path, folder, xmls, request)
    annotations = {stem: read_annotation(folder / xmls[stem]) for stem in stems if stem in xmls}
    finder = ImageFinder(pictures)
    files = _image_files(annotations, finder)
    found = Collector()
    for stem, annotation in annotations.items():
        annotation.add_to(found, found.image(files[stem], annotation.size))

    root = request.root or path
    prefix = "" if pictures == root else f"{pictures.name}/"
    unannotated = (
        [stem for stem in stems if stem not in xmls] if split else sorted(set(finder.images) - set(found.rows))
    )
    from_2007 = path.resolve().name.upper() == "VOC2007" or (
        bool(annotations) and all("VOC2007" in annotation.database for annotation in annotations.values())
    )
    return found.listing(
        "voc",
        root,
        [prefix + name for name in found.rows],
        protocol="voc07" if from_2007 else "voc",
        split=split,
        skipped={prefix + name: "no annotation file" for name in unannotated},
        scanned=folder == path and request.root is None,
        notes=finder.notes,
    )


def _stems(path: Path, folder: Path, xmls: Mapping[str, str], request: Request) -> tuple[list[str], str | None]:
    """The split's annotations, by a list in ImageSets or by a folder for each split."""
    sets = child_named(path, "imagesets")
    if sets and (files := with_suffix(child_named(sets, "main") or sets, ".txt")):
        # Lists such as cat_train.txt repeat a split once for each class.
        lists = {file.stem: file for file in files if "_" not in file.stem or file.stem == request.split}
        lists = lists or {file.stem: file for file in files}
        split = request.choose_split(lists, files[0].parent)
        return list(dict.fromkeys(_listed_stem(line, xmls) for line in text_lines(lists[split]) if line)), split
    splits = [child.name for child in subfolders(folder)]
    if folder != path and splits and all(map(split_kind, splits)):
        split = request.choose_split(splits, folder)
        return [stem for stem in xmls if stem.startswith(f"{split}/")], split
    return list(xmls), None


def _listed_stem(line: str, xmls: Mapping[str, str]) -> str:
    """A line is a stem, which may hold spaces; or a stem and a flag; or an image's path."""
    first = line.split()[0].replace("\\", "/")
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
