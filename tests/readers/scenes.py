"""One small set of annotated images, and writers that put it into each layout."""

import json
import zlib

import numpy as np
import pytest
from PIL import Image

from lcl_torch.data.dataset import open_dataset
from lcl_torch.data.readers import DataSource
from lcl_torch.errors import UserError
from lcl_torch.runtime.engine import Engine

WIDTH, HEIGHT = 40, 20
BOXES = {
    "a.jpg": [("cat", 2, 4, 12, 14)],
    "b.jpg": [("cat", 0, 0, 10, 10), ("dog", 20, 5, 40, 20)],
    "c.jpg": [("dog", 5, 5, 15, 10), ("dog", 25, 2, 35, 12)],
    "d.jpg": [],
}
TAGS = {"a.jpg": ["cat"], "b.jpg": ["cat", "dog"], "c.jpg": ["dog"], "d.jpg": []}
CLASSES = ["dog", "cat"]  # as the files number them


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def picture(file, like=None):
    """An image whose bytes depend only on its file name, or on `like`."""
    pixels = np.random.default_rng(zlib.crc32((like or file.name).encode())).integers(0, 256, (HEIGHT, WIDTH, 3))
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG")
    return file


def pictures(folder):
    for name in BOXES:
        picture(folder / name)
    return folder


def load(path, default_split="train", shown=False, **settings):
    settings = {name: str(value) if name == "root" else value for name, value in settings.items()}
    listing = DataSource(str(path), **settings).read(default_split)
    return open_dataset(listing, Engine.start("cpu", enable_progress_bar=shown))


def refusal(path, **settings):
    with pytest.raises(UserError) as raised:
        load(path, **settings)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def short(name):
    return name.rpartition("/")[2]


def tags_of(data, state=1, name=short):
    """The classes in this state (by default, present) for each image."""
    states = data.tags.states(np.arange(len(data.tags)))
    return {
        name(image): [data.tags.classes[label] for label in np.flatnonzero(row == state)]
        for image, row in zip(data.images.names, states, strict=True)
    }


def boxes_of(data):
    boxes = {short(name): [] for name in data.images.names}
    truth = data.truth
    for image, label, box in zip(truth.image.tolist(), truth.label.tolist(), truth.xyxy.tolist(), strict=True):
        boxes[short(data.images.names[image])].append((data.tags.classes[label], *(round(x, 2) for x in box)))
    return {name: sorted(own) for name, own in boxes.items()}


def assert_clean(data):
    assert tags_of(data) == TAGS
    assert boxes_of(data) == BOXES


def write_folders(path):
    for name, tags in TAGS.items():
        for tag in tags or ["_background"]:
            picture(path / tag / name)
    return path


def write_table(path):
    write(path / "tags.csv", "image,tags\n" + "".join(f"{name},{';'.join(tags)}\n" for name, tags in TAGS.items()))
    return pictures(path)


def voc_object(name, left, top, right, bottom, extra=""):
    edges = f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
    return f"<object>{extra}<name>{name}</name><bndbox>{edges}</bndbox></object>"


def voc_xml(boxes, head=""):
    return f"<annotation>{head}{''.join(voc_object(*box) for box in boxes)}</annotation>"


def write_voc(path, xmls="Annotations", images="JPEGImages", head=""):
    for name, boxes in BOXES.items():
        write(path / xmls / name.replace(".jpg", ".xml"), voc_xml(boxes, head))
    pictures(path / images)
    return path


def coco_content():
    """With no `info`, and with gaps in all its ids."""
    ids, numbers = dict(zip(BOXES, (90, 7, 31, 0), strict=True)), {"dog": 18, "cat": 3}
    return {
        "images": [{"id": ids[name], "file_name": name, "width": WIDTH, "height": HEIGHT} for name in BOXES],
        "categories": [{"id": number, "name": name} for name, number in numbers.items()],
        "annotations": [
            {"image_id": ids[image], "category_id": numbers[name], "bbox": [left, top, right - left, bottom - top]}
            for image, boxes in BOXES.items()
            for name, left, top, right, bottom in boxes
        ],
    }


def write_coco(path, file="annotations/instances_train2017.json", images="train2017", content=None):
    write(path / file, json.dumps(content or coco_content()))
    pictures(path / images)
    return path


def yolo_line(name, left, top, right, bottom):
    box = ((left + right) / 2 / WIDTH, (top + bottom) / 2 / HEIGHT, (right - left) / WIDTH, (bottom - top) / HEIGHT)
    return " ".join(map(str, (CLASSES.index(name), *box))) + "\n"


def write_yolo(path, description="train: train/images", images="train/images", labels="train/labels"):
    if description is not None:
        write(path / "data.yaml", f"{description}\nnames: [dog, cat]\n")
    for name, boxes in BOXES.items():
        write(path / labels / name.replace(".jpg", ".txt"), "".join(yolo_line(*box) for box in boxes))
    pictures(path / images)
    return path


def rectangle(name, left, top, right, bottom, rotation=0):
    place = {"x": left / WIDTH, "y": top / HEIGHT, "width": (right - left) / WIDTH, "height": (bottom - top) / HEIGHT}
    value = {key: 100 * share for key, share in place.items()} | {"rotation": rotation, "rectanglelabels": [name]}
    return {"type": "rectanglelabels", "original_width": WIDTH, "original_height": HEIGHT, "value": value}


def studio_tasks(address="/data/local-files/?d=images/{}", key="annotations"):
    return [
        {"data": {"image": address.format(name)}, key: [{"result": [rectangle(*box) for box in boxes]}]}
        for name, boxes in BOXES.items()
    ]


def write_studio(path, tasks=None):
    write(path / "tasks.json", json.dumps(tasks or studio_tasks()))
    pictures(path / "images")
    return path


def write_box_table(path):
    rows = [",".join(map(str, (name, *box))) for name, boxes in BOXES.items() for box in boxes or [[""] * 5]]
    write(path / "boxes.csv", "\n".join(["image,class,xmin,ymin,xmax,ymax", *rows]))
    return pictures(path)


BOX_WRITERS = [write_voc, write_coco, write_yolo, write_studio, write_box_table]
WRITERS = [write_folders, write_table, *BOX_WRITERS]


def mask(file, *boxes):
    image = Image.new("L", (WIDTH, HEIGHT))
    for box in boxes or [(2, 4, 12, 14)]:
        image.paste(255, box)
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file)


def lay_out(path, images, files=None):
    """`images` names different photos, with spaces between them; a name that starts with ! is a mask."""
    for name in images.split():
        mask(path / name[1:]) if name[0] == "!" else picture(path / name, like=name)
    for name, content in (files or {}).items():
        write(path / name, content if isinstance(content, str | bytes) else json.dumps(content))
    return path


def reading_of(data):
    """As in `a.jpg=cat+dog b.jpg=`, sorted by name."""
    return " ".join(f"{name}={'+'.join(tags)}" for name, tags in sorted(tags_of(data, name=str).items()))
