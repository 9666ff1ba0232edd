"""The annotation formats of other tools. Each writer fills a folder that stands alone."""

import html
import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import yaml

from lcl_torch import __version__
from lcl_torch.outputs.annotated import Annotated, AnnotatedImage, Box
from lcl_torch.outputs.coco import write_coco
from lcl_torch.outputs.drawing import class_colour
from lcl_torch.outputs.exports.pictures import Pictures
from lcl_torch.outputs.exports.split import validation_split
from lcl_torch.outputs.spreadsheet import write_csv
from lcl_torch.runtime.files import printable
from lcl_torch.runtime.progress import say

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def coco(annotated: Annotated, pictures: Pictures, folder: Path, home: Path) -> None:
    names = pictures.place(folder / "images")
    images = [(name, image.width, image.height) for name, image in zip(names, annotated.images, strict=True)]
    write_coco(folder / "annotations.json", annotated.classes, images, (image.boxes for image in annotated.images))
    (folder / "annotations").mkdir()
    shutil.copyfile(folder / "annotations.json", folder / "annotations/instances_default.json")  # where Datumaro looks


def yolo(annotated: Annotated, pictures: Pictures, folder: Path, home: Path) -> None:
    held_out = validation_split(annotated, pictures.thumbnails()).tolist()
    say("export=yolo has no image for val: they are too few, or all of one group.", not any(held_out))
    for split in ("train", "val"):
        images = [image for image, held in zip(annotated.images, held_out, strict=True) if held == (split == "val")]
        replace(pictures, annotated=replace(annotated, images=images)).place(folder / "images" / split)
        (folder / "labels" / split).mkdir(parents=True)
        for image in images:
            lines = []
            for box in image.boxes:
                left, top, width, height = _shares(box, image)
                lines.append(f"{box.label} {left + width / 2:.6f} {top + height / 2:.6f} {width:.6f} {height:.6f}\n")
            (folder / "labels" / split / f"{image.stem}.txt").write_text("".join(lines))
    # YOLOv5 takes a relative path from its own checkout, and before 6.2 it needs `nc` and a list of names.
    places = {"path": home.resolve().as_posix(), "train": "images/train", "val": "images/val"}
    described = yaml.safe_dump(places | {"nc": len(annotated.classes), "names": annotated.classes}, sort_keys=False)
    (folder / "data.yaml").write_text(f"# Correct `path` if you move or copy this folder.\n{described}")


def voc(annotated: Annotated, pictures: Pictures, folder: Path, home: Path) -> None:
    folder /= "VOCdevkit/VOC2012"  # where torchvision looks
    names = pictures.place(folder / "JPEGImages", formats=("JPEG",))
    for part in ("Annotations", "ImageSets/Main"):
        (folder / part).mkdir(parents=True)
    for name, image in zip(names, annotated.images, strict=True):
        root = ElementTree.Element("annotation")
        _add(root, folder=folder.name, filename=name, size={"width": image.width, "height": image.height, "depth": 3})
        for box in image.boxes:
            left, top, right, bottom = map(round, box.xyxy)
            left, top = min(left + 1, image.width), min(top + 1, image.height)
            edges = {"xmin": left, "ymin": top, "xmax": max(left, right), "ymax": max(top, bottom)}
            about = {"name": annotated.classes[box.label], "pose": "Unspecified", "truncated": 0, "difficult": 0}
            _add(root, object={**about, "score": box.score, "bndbox": edges})
        _write_xml(root, folder / "Annotations" / f"{image.stem}.xml")
    # Without this, Datumaro knows only the twenty classes of PASCAL VOC.
    labels = [NOT_IN_XML.sub("\ufffd", name) for name in annotated.classes]
    (folder / "dataset_meta.json").write_text(json.dumps({"labels": labels}))
    for split in ("train", "trainval"):
        stems = "".join(f"{image.stem}\n" for image in annotated.images)
        (folder / "ImageSets/Main" / f"{split}.txt").write_text(stems, encoding="utf-8")


def csv(annotated: Annotated, pictures: Pictures, folder: Path, home: Path) -> None:
    """No image is copied: the paths lead from the table to the originals."""
    rows, home, folders = [], home.resolve(), {image.source.parent for image in annotated.images}
    ways = {own: _way(home, own.resolve()) for own in folders}
    for image in annotated.images:
        path = (ways[image.source.parent] / image.source.name).as_posix()
        path = image.frame.name(path) if image.frame else path
        cells: list[tuple[object, ...]] = [(annotated.classes[box.label], *box.xyxy, box.score) for box in image.boxes]
        about = image.width, image.height, int(bool(image.suspect_tags))
        rows += [(path, *own, *about) for own in cells or [("",) * 6]]
    folder.mkdir(parents=True)
    header = ("image", "class", "xmin", "ymin", "xmax", "ymax", "score", "width", "height", "suspect")
    write_csv(folder / "boxes.csv", header, rows)


def _way(start: Path, target: Path) -> Path:
    try:
        return Path(os.path.relpath(target, start))
    except ValueError:  # no relative path leads to another Windows drive
        return target


def label_studio(annotated: Annotated, pictures: Pictures, folder: Path, home: Path) -> None:
    """The boxes are predictions, which Label Studio offers as the start of each annotation."""
    from lcl_torch.data.readers.label_studio import ORIGINAL  # the readers load SciPy, which no other export needs

    def region(number: int, box: Box, image: AnnotatedImage) -> dict[str, Any]:
        percent = (round(100 * share, 5) for share in _shares(box, image))
        value = dict(zip(("x", "y", "width", "height"), percent, strict=True))
        return {
            **{"id": f"box{number}", "type": "rectanglelabels", "from_name": "label", "to_name": "image"},
            **{"original_width": image.width, "original_height": image.height, "image_rotation": 0},
            "value": {**value, "rotation": 0, "rectanglelabels": [annotated.classes[box.label]]},
            "score": box.score,
        }

    def task(name: str, image: AnnotatedImage) -> dict[str, Any]:
        weakest = min((box.score for box in image.boxes), default=1)
        prediction = {
            "model_version": f"lcl_torch {__version__}",
            "score": 0 if image.suspect_tags else weakest,  # sort by it to see the doubtful first
            "result": [region(number, box, image) for number, box in enumerate(image.boxes, 1)],
        }
        data = {"image": f"/data/local-files/?d=images/{quote(name)}", "suspect": ", ".join(sorted(image.suspect_tags))}
        return {"data": data | {ORIGINAL: printable(image.name)}, "predictions": [prediction]}

    names = pictures.place(folder / "images")
    (folder / "tasks.json").write_text(json.dumps(list(map(task, names, annotated.images))))
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    labels = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image", strokeWidth="3")
    for label, name in enumerate(annotated.classes):
        button = ElementTree.SubElement(labels, "Label", value=name, background=f"#{bytes(class_colour(label)).hex()}")
        if "$" in name:  # which would be shown as the task's field of that name
            button.set("html", html.escape(name).replace("$", "&#36;"))
    _write_xml(view, folder / "labeling_config.xml")


# A writer is given the folder to fill, and `home`: where that folder will be moved.
WRITERS: dict[str, Callable[[Annotated, Pictures, Path, Path], None]] = {
    writer.__name__: writer for writer in (coco, yolo, voc, csv, label_studio)
}
FOR_TRAINING = ("coco", "yolo", "voc")  # a trainer would not see a mark, so these leave out images with a suspect tag


def _shares(box: Box, image: AnnotatedImage) -> tuple[float, float, float, float]:
    """Left, top, width and height, as shares of the image's."""
    left, top, right, bottom = box.xyxy
    return left / image.width, top / image.height, (right - left) / image.width, (bottom - top) / image.height


def _add(parent: ElementTree.Element, /, **children: Any) -> None:
    for tag, content in children.items():
        child = ElementTree.SubElement(parent, tag)
        if isinstance(content, dict):
            _add(child, **content)
        else:
            child.text = str(content)


def _write_xml(root: ElementTree.Element, file: Path) -> None:
    ElementTree.indent(root)
    file.write_text(NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, "unicode")) + "\n", encoding="utf-8")
