"""OpenCV's selective search on one image. Worker processes import this, so it stays free of torch."""

import cv2
import numpy as np


def selective_search(pixels: np.ndarray, scale: int) -> np.ndarray:
    """[height, width, 3] uint8 RGB to distinct `xyxy` boxes [N, 4] int64, sorted: OpenCV's order is random."""
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast(scale, scale)
    boxes = np.array(search.process(), np.int64).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return np.unique(boxes, axis=0)
