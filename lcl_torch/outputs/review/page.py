"""Write the page. All that it shows is in one block of JSON, from which `page.js` builds it."""

import hashlib
import json
import shlex
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from lcl_torch import __version__
from lcl_torch.evaluation.diagnosis import VERDICTS
from lcl_torch.ops.boxes import box_area
from lcl_torch.outputs.pages import script_of, templates
from lcl_torch.outputs.report.privacy import without_folders
from lcl_torch.outputs.report.thumbnails import Corners, Thumbnail, around
from lcl_torch.outputs.results import Results
from lcl_torch.outputs.review.order import review_order
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import PRESENT

HERE = Path(__file__).parent
IMAGES, IMAGE_SIDE, IMAGE_BYTES = 40, 1600, 300_000
ASKED_CLASSES, CHOICES, EXAMPLE_SIDE, EXAMPLE_BYTES = 12, 8, 140, 8000


def write_review(results: Results, file: Path) -> None:
    """There is no page if every tagged image is drawn already."""
    data = results.data
    group = data.tags.group if results.group is None else results.group
    verdicts = results.metrics.get("verdicts", {})
    urgency = [VERDICTS.index(verdicts[name]["verdict"]) if verdicts else 0 for name in results.classes]
    # Held-out images come last: once drawn they are held out no more, and the next run's scores would not compare.
    held, order = results.held_out.images.tolist() if results.held_out else [], list[int]()
    for spared in (held, []):
        order += review_order(
            results.boxes, data.tags, group, [*data.drawn, *order, *spared], IMAGES - len(order), urgency
        )
    if not order:
        return
    labels = dict.fromkeys(label for states in data.tags.states(np.array(order)) for label in _present(states))
    content = {
        "version": __version__,
        "classes": results.classes,
        "images": [_to_review(results, image) for image in order],
        "questions": _questions(results, list(labels)[:ASKED_CLASSES]) if results.steerable else [],
        # Earlier work is saved again with the new, so that one file holds it all.
        "drawn": [_named(results, image) | {"boxes": _drawn(own)} for image, own in data.drawn.items()],
        "chosen": _chosen(results),
    }
    key = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]  # under which the browser keeps the work
    page = templates(HERE).get_template("page.html")
    text = page.render(content=content | {"key": key}, command=_command(results), **script_of(HERE))
    file.write_bytes(text.encode(errors="backslashreplace"))


def _present(states: np.ndarray) -> list[int]:
    return np.flatnonzero(states == PRESENT).tolist()


def _named(results: Results, image: int) -> dict[str, Any]:
    """The next run finds the image by its digest, so a name that is no plain relative path can be cut."""
    images = results.data.images
    name, digest, (width, height) = images.names[image], images.digests[image], images.sizes[image].tolist()
    if without_folders(name, Path()) != name:
        name = f"{digest[:8]}/{PureWindowsPath(name).name}"
    return {"file_name": name, "digest": digest, "width": width, "height": height}


def _rounded(boxes: Any) -> list[Any]:
    return np.asarray(boxes, np.float64).round(2).tolist()


def _drawn(own: Instances) -> list[dict[str, Any]]:
    assert own.weights is not None
    rows = zip(own.labels.tolist(), _rounded(own.boxes), (own.weights == 0).tolist(), strict=True)
    return [{"label": label, "xyxy": xyxy, "crowd": crowd} for label, xyxy, crowd in rows]


def _picture(results: Results, image: int, window: Corners, side: int, most_bytes: int) -> str:
    width, height = results.data.images.sizes[image].tolist()
    return Thumbnail(results.data.images.sources[image], (width, height), window, side).data_uri(most_bytes)


def _to_review(results: Results, image: int) -> dict[str, Any]:
    named, boxes = _named(results, image), results.boxes[results.boxes.image == image]
    width, height = named["width"], named["height"]
    boxes = boxes[box_area(boxes.xyxy) >= 1]  # nobody could see or select a smaller one
    rows = zip(boxes.label.tolist(), _rounded(boxes.xyxy.numpy()), strict=True)
    return named | {
        "picture": _picture(results, image, (0, 0, width, height), min(IMAGE_SIDE, max(width, height)), IMAGE_BYTES),
        "tags": _present(results.data.tags.states(np.array([image]))[0]),
        "boxes": [{"label": label, "xyxy": xyxy} for label, xyxy in rows],
        "proposals": _rounded(results.proposals(image)) if results.proposals else [],
    }


def _questions(results: Results, labels: list[int]) -> list[dict[str, Any]]:
    """For each class that has no drawn box, its latent categories."""

    def example(image: int, box: list[float]) -> dict[str, Any]:
        left, top, right, bottom = box
        width, height = results.data.images.sizes[image].tolist()
        window = around((left, top, right, bottom), (width, height))
        picture = _picture(results, image, window, EXAMPLE_SIDE, EXAMPLE_BYTES)
        return {
            "digest": results.data.images.digests[image],
            "xyxy": _rounded(box),
            "window": window,
            "picture": picture,
        }

    drawn = {label for own in results.data.drawn.values() for label in own.labels.tolist()}
    questions = []
    for label in labels:
        categories = [own for own in results.categories if own.label == label][:CHOICES]
        if len(categories) > 1 and label not in drawn:
            questions.append(
                {"label": label, "rows": [[example(*pair) for pair in own.examples] for own in categories]}
            )
    return questions


def _chosen(results: Results) -> dict[int, list[dict[str, Any]]]:
    chosen = defaultdict(list)
    for image, own in results.data.chosen.items():
        for label, xyxy in zip(own.labels.tolist(), _rounded(own.boxes), strict=True):
            chosen[label].append({"digest": results.data.images.digests[image], "xyxy": xyxy})
    return chosen


def _command(results: Results) -> str:
    """A path that would tell where the files lie is left for the user to fill in."""

    def shown(path: str, instead: str) -> str:
        return path if without_folders(path, Path()) == path else instead

    config = results.config
    path, out = str(config.get("data", {}).get("path") or ""), str(config["out"]).rstrip("/\\")
    has_head = str((config.get("detector") or {}).get("_target_")).endswith(".HeadTrainer")
    settings = {
        "data.path": shown(path, "PATH"),
        "boxes": "corrections.json",
        "start_from": has_head and shown(out, "THIS_RUN"),
        "out": f"{shown(out, PureWindowsPath(out).name)}-2",
    }
    return shlex.join(["lcl-train", *(f"{name}={value}" for name, value in settings.items() if value)])
