"""The user's own proposals, from a COCO file."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from lcl_torch.data.images import Images
from lcl_torch.errors import UserError
from lcl_torch.papers.lcl.features.proposals import BYTES_PER_IMAGE, proposal_record
from lcl_torch.runtime.store import Arrays


@dataclass(frozen=True)
class ListedProposals:
    """An `Extractor` of `xyxy` [N, 4]. Categories and scores in the file are not read."""

    title = "region proposals"
    chunk_size = 256

    file: Path

    def _content(self) -> bytes:
        try:
            return self.file.read_bytes()
        except OSError as error:
            raise UserError(f"The proposals {self.file} cannot be read: {error.strerror}.") from error

    @cached_property
    def cache_key(self) -> object:
        return "listed", hashlib.sha256(self._content()).hexdigest()

    @cached_property
    def _boxes(self) -> dict[str, np.ndarray]:
        """`xywh` boxes by `file_name`, and by its last part where no other image has the same."""
        try:
            coco, listed = json.loads(self._content()), defaultdict(list)
            for annotation in coco["annotations"]:
                listed[annotation["image_id"]].append(annotation["bbox"])
            boxes = {
                PurePosixPath(image["file_name"]): np.array(own := listed[image["id"]], float).reshape(len(own), 4)
                for image in coco["images"]
            }
        except (ValueError, KeyError, TypeError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"The proposals {self.file} are not a COCO file of images and boxes ({cause}).") from error
        uses = Counter(path.name for path in boxes)
        short = {path.name: own for path, own in boxes.items() if uses[path.name] == 1}
        return short | {str(path): own for path, own in boxes.items()}

    def order(self, images: Images) -> np.ndarray:
        return np.arange(len(images))

    def stored_bytes(self, sizes: np.ndarray) -> int:
        return len(sizes) * BYTES_PER_IMAGE

    def load(self, images: Images, image: int) -> Arrays:
        name, size = images.names[image], images.sizes[image]
        boxes = self._boxes.get(name, self._boxes.get(PurePosixPath(name).name))
        if boxes is None:
            raise UserError(f"The proposals {self.file} do not list the image {name}.")
        boxes = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).clip(0, np.tile(size, 2))
        return proposal_record(boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)], size)

    def compute(self, inputs: Sequence[Arrays]) -> list[Arrays]:
        return list(inputs)
