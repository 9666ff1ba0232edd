"""PASCAL VOC: a folder of XML files, a folder of images and, optionally, lists of splits."""

from pathlib import Path
from xml.etree import ElementTree

import torch

from lcl_torch.data.boxes import TrueBoxes
from lcl_torch.data.dataset import Listing
from lcl_torch.data.images import list_images
from lcl_torch.data.tags import Tags, class_key
from lcl_torch.errors import UserError

Annotation = tuple[str, list[float], bool]  # class name, box, difficult


def _child(folder: Path, *names: str) -> Path | None:
    return next((child for child in sorted(folder.iterdir()) if child.name.lower() in names), None)


def recognises(path: Path) -> bool:
    annotations = _child(path, "annotations") if path.is_dir() else None
    return annotations is not None and any(annotations.glob("*.xml"))


def read(path: Path, split: str) -> Listing:
    annotations, pictures = _child(path, "annotations"), _child(path, "jpegimages", "images")
    if annotations is None or pictures is None:
        raise UserError(f"{path} is not a VOC folder: it needs Annotations and JPEGImages.")
    lists = path / "ImageSets" / "Main"
    if not lists.is_dir():
        stems = sorted(file.stem for file in annotations.glob("*.xml"))
    elif (lists / f"{split}.txt").is_file():
        stems = list(dict.fromkeys((lists / f"{split}.txt").read_text(encoding="utf-8-sig").split()))
    else:
        raise UserError(f"{lists} has no list for the split {split}.")
    files = {name.rpartition(".")[0]: name for name in list_images(pictures)}
    objects = [_read_objects(annotations / f"{stem}.xml") for stem in stems]
    tags = Tags.from_names([[name for name, _, _ in found] for found in objects])
    labels = {class_key(name): label for label, name in enumerate(tags.classes)}
    rows = [(image, *annotation) for image, found in enumerate(objects) for annotation in found]
    truth = TrueBoxes(
        torch.tensor([row[0] for row in rows], dtype=torch.int64),
        torch.tensor([labels[class_key(row[1])] for row in rows], dtype=torch.int64),
        torch.tensor([row[2] for row in rows]).reshape(-1, 4),
        torch.tensor([row[3] for row in rows], dtype=torch.bool),
    )
    names = [f"{pictures.name}/{files.get(stem, stem + '.jpg')}" for stem in stems]
    protocol = "voc07" if "2007" in path.resolve().name else "voc"
    return Listing("voc", path, names, tags, truth, protocol, split if lists.is_dir() else None)


def _read_objects(file: Path) -> list[Annotation]:
    try:
        objects = []
        for node in ElementTree.parse(file).findall("object"):
            left, top, right, bottom = (
                float(node.findtext(f"bndbox/{e}", "")) for e in ("xmin", "ymin", "xmax", "ymax")
            )
            difficult = node.findtext("difficult", "0").strip() == "1"
            objects.append((node.findtext("name", ""), [left - 1, top - 1, right, bottom], difficult))
    except (OSError, ElementTree.ParseError, ValueError) as error:
        raise UserError(f"{file} is not a readable VOC annotation: {error}.") from error
    return objects
