"""Maximally stable extremal regions, each described by SIFT."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from lcl_torch.data.images import Images
from lcl_torch.runtime.store import Arrays

SIFT_LENGTH = 128
SIFT_SPAN = 6  # OpenCV's descriptor covers a square of this many times a keypoint's size
CONTEXT = 2  # the square that describes a region is this many times its diameter
SMALLEST, LARGEST = 0.001, 0.25  # a region's share of the image
TYPICAL_REGIONS = 150


@dataclass(frozen=True)
class MserSift:
    """An `Extractor` of `sift` [N, 128] uint8 and `position` [N, 2], x and y within ±½. N can be 0."""

    side: int  # images are squeezed to a square of this many pixels

    title = "MSER regions"
    chunk_size = 32

    @property
    def cache_key(self) -> object:
        import cv2

        return self.title, self.side, CONTEXT, SMALLEST, LARGEST, cv2.__version__

    def order(self, images: Images) -> np.ndarray:
        return np.arange(len(images))

    def stored_bytes(self, sizes: np.ndarray) -> int:
        return len(sizes) * TYPICAL_REGIONS * (SIFT_LENGTH + 8)

    def load(self, images: Images, image: int) -> Arrays:
        import cv2

        picture = images.open(image, 2 * self.side).convert("L").resize((self.side,) * 2, Image.Resampling.BICUBIC)
        grey, area = np.asarray(picture), self.side**2
        # A region is fitted with an ellipse, which takes five points.
        detector = cv2.MSER.create(min_area=max(5, round(SMALLEST * area)), max_area=round(LARGEST * area))
        # Upright descriptors: left and right must stay apart.
        points = [cv2.KeyPoint(p.pt[0], p.pt[1], p.size * CONTEXT / SIFT_SPAN, 0) for p in detector.detect(grey)]
        kept, sift = cv2.SIFT.create().compute(grey, points) if points else ([], np.empty((0, SIFT_LENGTH)))
        centres = np.array([point.pt for point in kept], np.float32).reshape(-1, 2)
        return {"sift": np.asarray(sift, np.uint8), "position": (centres + 0.5) / self.side - 0.5}

    def compute(self, inputs: Sequence[Arrays]) -> list[Arrays]:
        return list(inputs)
