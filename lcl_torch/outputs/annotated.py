"""A finished run's `boxes.json`, image by image. Every export is made from this, so none needs torch."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from lcl_torch.data.video import Frame
from lcl_torch.errors import UserError

LONGEST_STEM = 60  # characters, of up to four bytes each


class Box(NamedTuple):
    label: int
    xyxy: tuple[float, float, float, float]
    score: float
    suspect: bool | None = None  # of its tag, in training
    wrong_probability: float | None = None


@dataclass(frozen=True)
class AnnotatedImage:
    source: Path
    stem: str  # a plain file name, without a suffix, that no other image has
    width: int
    height: int
    boxes: list[Box] = field(default_factory=list)
    group: int | None = None  # shared with the images that must stay in its split
    suspect_tags: set[str] = field(default_factory=set)  # the classes whose tags were judged wrong
    frame: Frame | None = None  # if the source is a video
    name: str = ""  # as in the data

    @property
    def pixels(self) -> str | Frame:
        """What to decode."""
        return self.frame or str(self.source)


@dataclass(frozen=True)
class Annotated:
    classes: list[str]
    images: list[AnnotatedImage]


def read_annotated(file: Path, root: Path, min_score: float | None = None) -> Annotated:
    """`root` is the folder that the file's image names are relative to."""
    try:
        content = json.loads(file.read_bytes())
        labels = {category["id"]: label for label, category in enumerate(content["categories"])}
        stems = plain_stems([_as_file(image) for image in content["images"]])
        classes = [category["name"] for category in content["categories"]]
        images = {
            image["id"]: AnnotatedImage(
                root / image.get("video", image["file_name"]),
                stem,
                int(image["width"]),
                int(image["height"]),
                group=image.get("group"),
                suspect_tags=set(image.get("suspect_tags", ())),
                frame=Frame(str(root / image["video"]), image["frame"], image["time"]) if "video" in image else None,
                name=image["file_name"],
            )
            for image, stem in zip(content["images"], stems, strict=True)
        }
        for found in content["annotations"]:
            left, top, width, height = found["bbox"]
            xyxy = (left, top, round(left + width, 2), round(top + height, 2))
            doubts = found.get("suspect"), found.get("wrong_probability")
            box = Box(labels[found["category_id"]], xyxy, found["score"], *doubts)
            if box.suspect:  # up to 0.3.0, only the boxes said so
                images[found["image_id"]].suspect_tags.add(classes[box.label])
            if box.score >= (min_score or 0):
                images[found["image_id"]].boxes.append(box)
        return Annotated(classes, list(images.values()))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged ({type(error).__name__}: {error}).") from error


def _as_file(image: dict[str, Any]) -> str:
    """A frame is named as a file beside its video would be."""
    if "video" in image:
        return f"{PurePosixPath(image['video']).with_suffix('')}_{image['frame']:07}.jpg"
    return image["file_name"]


def plain_stems(names: list[str]) -> list[str]:
    """Letters, digits, `-` and `_` only, so that no name can lead elsewhere. Twins take their folders' names too."""

    def plain(text: str) -> str:
        return re.sub(r"[^\w-]+", "_", text)[-LONGEST_STEM:].strip("_-") or "image"

    paths = [PurePosixPath(name) for name in names]
    counts = Counter(plain(path.stem).casefold() for path in paths)
    stems, taken = [], Counter[str]()
    for path in paths:
        stem = wanted = plain(path.stem if counts[plain(path.stem).casefold()] == 1 else f"{path.parent}/{path.stem}")
        while taken[stem.casefold()]:  # some file systems ignore the case
            taken[wanted.casefold()] += 1
            stem = f"{wanted}_{taken[wanted.casefold()]}"
        taken[stem.casefold()] += 1
        stems.append(stem)
    return stems
