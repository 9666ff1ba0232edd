"""Boxes as a whole COCO file."""

import json
from pathlib import Path

import numpy as np

from lcl_torch import __version__
from lcl_torch.outputs.results import Results
from lcl_torch.runtime.files import write_text


def write_coco(results: Results, file: Path) -> None:
    """Images are numbered from 1 in the order of their names; classes from 1 in the model's order."""
    images, boxes = results.images, results.boxes
    by_name = np.argsort(images.names, kind="stable")
    image_id = np.argsort(by_name) + 1
    order = np.lexsort((-boxes.score.numpy(), image_id[boxes.image.numpy()]))
    corners = boxes.xyxy.double().numpy()[order].round(2)
    xywh = np.concatenate([corners[:, :2], (corners[:, 2:] - corners[:, :2]).round(2)], axis=1)
    suspect = set(map(tuple, results.suspect.tolist()))
    columns = (boxes.image.numpy()[order], boxes.label.numpy()[order], xywh, boxes.score.numpy()[order])
    annotations = [
        {
            "id": number,
            "image_id": int(image_id[image]),
            "category_id": label + 1,
            "bbox": box,
            "area": round(box[2] * box[3], 2),
            "iscrowd": 0,
            "score": round(score, 5),
            **({"suspect": True} if (image, label) in suspect else {}),
        }
        for number, (image, label, box, score) in enumerate(zip(*(c.tolist() for c in columns), strict=True), 1)
    ]
    content = {
        "info": {"description": f"Model-labelled boxes from lcl_torch {__version__}"},
        "licenses": [],
        "images": [
            {"id": number, "file_name": images.names[image], "width": width, "height": height}
            for number, (image, (width, height)) in enumerate(
                zip(by_name, images.sizes[by_name].tolist(), strict=True), 1
            )
        ],
        "categories": [{"id": label, "name": name} for label, name in enumerate(results.classes, 1)],
        "annotations": annotations,
    }
    write_text(file, json.dumps(content))
