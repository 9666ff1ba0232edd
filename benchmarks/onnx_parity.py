"""A run's ONNX files beside its PyTorch model, on a data set with ground truth.

    python -m benchmarks.onnx_parity RUN DATA [--split val] [--images N] [--python PATH]

The files are exported anew with `min_score=0.01`, as AP needs the long tail. All three get the same decoded pixels.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import lcl_torch
from lcl_torch.data.dataset import open_dataset
from lcl_torch.data.images import Images
from lcl_torch.data.readers import DataSource
from lcl_torch.detectors.base import TAIL_SCORE
from lcl_torch.evaluation.matching import best_overlaps
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.model import load_model
from lcl_torch.outputs.exports.export import ONNX_FORMATS
from lcl_torch.outputs.exports.onnx_export import CPU
from lcl_torch.runtime.engine import Engine
from lcl_torch.structures.boxes import Boxes
from lcl_torch.tiles.detection import predict_whole


def compare(run: Path, path: str, split: str, most: int, python: str) -> dict[str, dict[str, float]]:
    """`matched` is the share of both models' drawn boxes that the other has at IoU 0.9, with any score."""
    model, detector = load_model(run, CPU)
    data = open_dataset(DataSource(path).read(split), Engine.start("cpu")).with_classes(model.classes)
    rows = np.arange(min(most, len(data.images)))
    pictures = [data.images.open(row) for row in rows.tolist()]
    images = Images(data.images.names[:most], [*pictures], data.images.sizes[rows], data.images.digests[:most])
    scorer = Scorer(data.tags, data.truth, "voc").select(rows)
    found = {"pytorch": predict_whole(detector, images, model.tile, CPU)}
    with tempfile.TemporaryDirectory() as out:
        lcl_torch.export(run, ONNX_FORMATS, out=out, min_score=TAIL_SCORE)
        np.savez(pixels := Path(out, "images.npz"), *map(np.asarray, pictures))
        for name in ONNX_FORMATS:
            file, result = Path(out, "export", name, "model.onnx"), Path(out, f"{name}.npz")
            subprocess.run([python, "-I", Path(__file__).with_name("onnx_alone.py"), file, pixels, result], check=True)
            found[name] = Boxes(**{key: torch.from_numpy(column) for key, column in np.load(result).items()})
    table = {}
    for name, boxes in found.items():
        both = boxes, found["pytorch"]
        overlaps = [best_overlaps(own[model.confident(own, None)], other)[0] for own, other in (both, both[::-1])]
        table[name] = {
            "ap50": scorer.detection(boxes, boxes[model.confident(boxes, None)], model.thresholds)["ap"]["mean"],
            "drawn": len(overlaps[0]),
            "matched": round(100 * float((np.concatenate(overlaps) >= 0.9).mean()), 1),
        }
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data")
    parser.add_argument("--split", default="val")
    parser.add_argument("--images", type=int, default=200, help="the most to score; all are held in memory")
    parser.add_argument("--python", default=sys.executable, help="runs the files: it needs only onnxruntime and NumPy")
    given = parser.parse_args()
    print(json.dumps(compare(given.run, given.data, given.split, given.images, given.python), indent=2))
