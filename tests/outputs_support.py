"""What the tests of commands and their outputs share."""

import json
import os
import sys
from unittest import mock

import numpy as np
import torch

from lcl_torch import cli
from lcl_torch.structures.boxes import Boxes, GroundTruth


def run_command(name, *arguments):
    """Run a command line in this process, and return its exit status."""
    with mock.patch.object(sys, "argv", [f"lcl-{name}", *map(str, arguments)]), mock.patch.dict(os.environ):
        try:
            getattr(cli, name)()
        except SystemExit as stop:
            return stop.code
    return 0


def read_json(file):
    return json.loads(file.read_bytes())


def files_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def rows_of(coco_file):
    """(file name, class, left, top, right, bottom) of each box, in the file's order."""
    coco = read_json(coco_file)
    names = {image["id"]: image["file_name"] for image in coco["images"]}
    classes = {category["id"]: category["name"] for category in coco["categories"]}
    return [
        (names[a["image_id"]], classes[a["category_id"]], *a["bbox"][:2], *np.add(a["bbox"][:2], a["bbox"][2:]))
        for a in coco["annotations"]
    ]


def _columns(rows):
    table = torch.tensor(rows, dtype=torch.float32).reshape(-1, 7)
    return table[:, 0].long(), table[:, 1].long(), table[:, 2:6], table[:, 6]


def found(*rows):
    """From rows of image, class, left, top, right, bottom, score."""
    return Boxes(*_columns(rows))


def true(*rows):
    """From rows of image, class, left, top, right, bottom, and optionally difficult."""
    *columns, difficult = _columns([(*row, 0)[:7] for row in rows])
    return GroundTruth(*columns, difficult.bool())


def as_written_by_0_3_0(run):
    """Take from a run what later releases add, and put the images' folder where 0.3.0 has it."""
    added = ["image_root.txt", "model/training_hashes.safetensors"]
    metrics = read_json(run / "metrics.json") | {"image_root": (run / added[0]).read_text().strip()}
    (run / "metrics.json").write_text(json.dumps(metrics))
    for name in added:
        (run / name).unlink()
    listed = read_json(run / ".lcl_torch_files.json")
    (run / ".lcl_torch_files.json").write_text(json.dumps({name: None for name in listed if name not in added}))
    return run
