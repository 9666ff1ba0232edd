"""OpenCV's selective search on one image. Worker processes import this, so it stays free of torch."""

from typing import Any

import cv2
import numpy as np


def selective_search(pixels: np.ndarray, scale: int) -> np.ndarray:
    """[height, width, 3] uint8 RGB to the boxes of OpenCV's fast mode, as `sorted_boxes` gives them."""
    opencv, search = cv2.ximgproc.segmentation, fast_search(pixels, scale)
    # That mode groups each segmentation in two ways, and measures its textures for each. One object does it once.
    texture = opencv.createSelectiveSearchSegmentationStrategyTexture()
    fill = opencv.createSelectiveSearchSegmentationStrategyFill()
    size = opencv.createSelectiveSearchSegmentationStrategySize()
    colour = opencv.createSelectiveSearchSegmentationStrategyColor()
    search.clearStrategies()
    search.addStrategy(opencv.createSelectiveSearchSegmentationStrategyMultiple(colour, fill, texture, size))
    search.addStrategy(opencv.createSelectiveSearchSegmentationStrategyMultiple(fill, texture, size))
    return sorted_boxes(search)


def fast_search(pixels: np.ndarray, scale: int) -> Any:
    """The search as OpenCV sets it up."""
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast(scale, scale)
    return search


def sorted_boxes(search: Any) -> np.ndarray:
    """Run a search. Its distinct `xyxy` boxes [N, 4] int64 are sorted, since OpenCV's order is random."""
    boxes = np.array(search.process(), np.int64).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return np.unique(boxes, axis=0)
