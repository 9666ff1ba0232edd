"""Each reader, the results of a run and each export. The exports are then what their readers read."""

import json
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import lcl_torch
from benchmarks.calls.layouts import LAYOUTS
from benchmarks.calls.tables import CLASSES, Calls
from benchmarks.speed.inputs import VOC_SIZE, generated_scene
from lcl_torch.data.dataset import Dataset, open_dataset
from lcl_torch.data.images import Images
from lcl_torch.data.readers import DataSource
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.outputs import folder
from lcl_torch.outputs.exports.formats import WRITERS
from lcl_torch.outputs.report.page import write_report
from lcl_torch.outputs.results import Results
from lcl_torch.outputs.tables import write_boxes, write_images_table
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.seeds import torch_rng
from lcl_torch.structures.boxes import Boxes, GroundTruth
from lcl_torch.structures.tags import Tags

OBJECTS = 3  # in each image


def link(files: Iterable[Path], originals: list[Path]) -> None:
    """The originals in turn, as hard links: they take no space, and readers cannot tell them from files."""
    for number, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.hardlink_to(originals[number % len(originals)])


def made_up_results(root: Path, names: list[str]) -> Results:
    """Of a training whose boxes are a little off the ground truth."""
    rng, count = torch_rng(0), len(names)
    image = torch.arange(count).repeat_interleave(OBJECTS)
    corner, sides = 150 * torch.rand(2, len(image), 2, generator=rng)
    xyxy, classes = torch.cat([corner, corner + sides + 50], dim=1), [f"class {at:02}" for at in range(CLASSES)]
    truth = GroundTruth(image, image % CLASSES, xyxy, image < 0)
    boxes = Boxes(image, truth.label, xyxy + 20, torch.rand(len(image), generator=rng))
    tags = Tags.from_pairs(classes, count, image.numpy(), truth.label.numpy())
    images = Images(names, [str(root / name) for name in names], np.tile(VOC_SIZE, (count, 1)), names)
    scorer = Scorer(tags, truth, "voc")
    costs = {"images": count, "skipped": 0, "features_computed": {}, "hardware": "", "ranks": 1, "stages": {}}
    metrics = costs | {"localizer": scorer.localization(boxes)}
    data, wrong = Dataset(images, tags, truth, "voc", {}), np.zeros(count)
    return Results(
        boxes, boxes, [0] * CLASSES, metrics, scorer, wrong=wrong, command="train", config={}, root=root, data=data
    )


def calls(scratch: Path, count: int) -> Calls:
    def read(path: Path, layout: str = "auto") -> None:
        splits = ("train", "val") if any(path.glob("images/val/*")) else ("train",)  # the YOLO export holds some out
        listed = sum(len(DataSource(str(path), layout).read(split).names) for split in splits)
        assert listed == count, f"{listed} images were read in {path}"

    originals = [scratch / f"{number}.jpg" for number in range(CLASSES)]
    for number, file in enumerate(originals):
        generated_scene(number)[0].save(file, quality=90)
    flat, names = scratch / "flat", [f"{number:06}.jpg" for number in range(count)]
    link((flat / name for name in names), originals)
    (flat / "tags.csv").write_text("image,tags\n" + "".join(f"{n},c{at % CLASSES}\n" for at, n in enumerate(names)))
    yield "read tags.csv", partial(read, flat)
    listing = DataSource(str(flat)).read("train")
    yield "check and hash the images", partial(open_dataset, listing, Engine.start("cpu"))

    homes = [scratch / "classes" / f"c{number % CLASSES}" for number in range(count)]
    link((home / name for home, name in zip(homes, names, strict=True)), originals)
    yield "read folders", partial(read, scratch / "classes")
    Image.new("L", VOC_SIZE, 255).save(mask := scratch / "mask.png")
    link((home / "GroundTruth" / f"{number:06}.png" for number, home in enumerate(homes)), [mask])
    yield "read object_discovery", partial(read, scratch / "classes")

    tagged = [(f"kind{chr(97 + at % CLASSES)}_{at}", f"c{at % CLASSES}") for at in range(count)]
    for layout, annotations in LAYOUTS.items():
        link((scratch / layout / f"{stem}.jpg" for stem, _ in tagged), originals)
        for name, text in annotations(tagged).items():
            (scratch / layout / name).write_text(text)
        yield f"read {layout}", partial(read, scratch / layout, layout)
        shutil.rmtree(scratch / layout)

    results, run = made_up_results(flat, names), scratch / "run"
    run.mkdir()
    (run / folder.METRICS).write_text(json.dumps({"image_root": str(flat)}))
    yield f"write {folder.BOXES}", partial(write_boxes, results, run / folder.BOXES)
    yield f"write {folder.IMAGES}", partial(write_images_table, results, run / folder.IMAGES)
    yield f"write {folder.REPORT}", partial(write_report, results, run / folder.REPORT)
    for name in WRITERS:
        yield f"export {name}", partial(lcl_torch.export, run, name, out=scratch / name)
        yield f"read {name}", partial(read, exported := scratch / name / folder.EXPORT / name)
        if name == "coco":
            found = scratch / "detections.json"  # as another tool's: a run's own boxes are refused as ground truth
            boxes = json.loads((exported / "annotations.json").read_bytes())["annotations"]
            found.write_text(json.dumps([{"score": 1} | box for box in boxes]))
            given = {"detections": found, "out": scratch / "scored", "report": False}
            yield "evaluate(detections=…), COCO AP", partial(lcl_torch.evaluate, None, exported, **given)
        if name == "voc":
            yield "read ilsvrc", partial(read, _as_ilsvrc(exported / "VOCdevkit/VOC2012", scratch / "ilsvrc", results))
        shutil.rmtree(scratch / name)
    yield "export draw=true", partial(lcl_torch.export, run, draw=True, out=scratch / "drawn")


def _as_ilsvrc(voc: Path, home: Path, results: Results) -> Path:
    """Move a VOC export's files to where ILSVRC has its training images."""
    for part, place in {"Annotations": "Annotations/DET", "JPEGImages": "Data/DET"}.items():
        (home / place).mkdir(parents=True)
        (voc / part).rename(home / place / "train")
    (home / "map_det.txt").write_text("".join(f"n{at} {at + 1} {name}\n" for at, name in enumerate(results.classes)))
    (home / "ImageSets/DET").mkdir(parents=True)
    for label, images in enumerate(results.data.tags.images_of):
        (home / f"ImageSets/DET/train_{label + 1}.txt").write_text("".join(f"{image:06} 1\n" for image in images))
    return home
