"""Candidate boxes from selective search. Every image gets at least one: the whole image."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np
import torch
from PIL import Image

from lcl_torch.data.images import Images
from lcl_torch.runtime.store import Arrays

WIDEST = 2  # OpenCV can crash on images over about 2.4 times as wide as high, so longer ones are squeezed to this
BYTES_PER_IMAGE = 32_000

Search = Literal["rounds", "opencv"]


def proposal_record(boxes: np.ndarray, size: np.ndarray) -> Arrays:
    """The distinct boxes, sorted, and the whole image among them."""
    return {"xyxy": np.unique(np.vstack([boxes, [0, 0, *size]]), axis=0).astype(np.float32)}


def thinned(boxes: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of an image's boxes, taken evenly from the largest to the smallest."""
    if len(boxes) <= most:
        return boxes
    by_area = np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable")
    return boxes[by_area[np.arange(most) * len(boxes) // most]]


@dataclass(frozen=True)
class SelectiveSearch:
    """An `Extractor` of `xyxy` [N, 4] float32."""

    title = "region proposals"

    size: int  # the long side at which images are segmented
    scale: int  # the segmentation's k: larger gives fewer, larger regions
    min_width: int  # in pixels of the original image
    method: Search

    @property
    def cache_key(self) -> object:
        return "selective search", asdict(self)

    @property
    def chunk_size(self) -> int:
        return 16 * torch.get_num_threads()

    def order(self, images: Images) -> np.ndarray:
        return np.arange(len(images))

    def stored_bytes(self, sizes: np.ndarray) -> int:
        return len(sizes) * BYTES_PER_IMAGE

    def load(self, images: Images, image: int) -> tuple[np.ndarray, np.ndarray]:
        """The resized pixels, and the image's own width and height."""
        size = images.sizes[image]
        shape = np.maximum(self.size // WIDEST, np.round(size * self.size / size.max())).astype(int).tolist()
        return np.asarray(images.open(image, self.size).resize(shape, Image.Resampling.BILINEAR)), size

    def compute(self, inputs: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Arrays]:
        from joblib import Parallel, delayed

        from lcl_torch.papers.lcl.features.grouping import grouped_boxes
        from lcl_torch.papers.lcl.features.selective_search import selective_search

        search = grouped_boxes if self.method == "rounds" else selective_search
        # joblib keeps its processes between calls, and starts none for one image or one thread.
        workers = Parallel(torch.get_num_threads() if len(inputs) > 1 else 1)
        found = workers(delayed(search)(pixels, self.scale) for pixels, _ in inputs)
        records = []
        for boxes, (pixels, size) in zip(found, inputs, strict=True):
            boxes = boxes * np.tile(size, 2) / np.tile(pixels.shape[1::-1], 2)
            wide = boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= self.min_width]
            records.append(proposal_record(wide, size))
        return records
