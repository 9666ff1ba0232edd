"""Proposals from small copies of the images, beside selective search on the images themselves."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from joblib import Parallel, delayed

from benchmarks.speed.inputs import Bench
from benchmarks.speed.timing import NotRun, Race, Unmatched
from lcl_torch.features.bank import FeatureBank
from lcl_torch.ops.boxes import box_iou
from lcl_torch.papers.lcl.features.proposals import SelectiveSearch
from lcl_torch.papers.lcl.features.selective_search import fast_search, sorted_boxes

OPENCV_SCALE = 150  # its default
LARGER_SIZES = (400, 500)
LEEWAY = 0.02  # of recall: on a few dozen images that is one object


def proposals(bench: Bench, large: bool) -> Race:
    if not hasattr(cv2, "ximgproc"):
        raise NotRun("this OpenCV lacks its contrib modules")
    data = bench.dataset(bench.images or (24 if large else 4))
    images, truth, everyone = data.images, data.truth, np.arange(len(data.images))
    assert truth is not None
    truth = truth[~truth.difficult]
    features = FeatureBank(images, bench.backbone, bench.engine, cache=None)
    settings = bench.defaults("localizer", "localizer=regions").regions
    default = SelectiveSearch(settings.search_size, settings.search_scale, settings.min_width, settings.search)

    def peer() -> list[np.ndarray]:
        search = delayed(lambda pixels: sorted_boxes(fast_search(pixels, OPENCV_SCALE)))
        return Parallel(bench.threads)(search(np.asarray(images.open(at))) for at in everyone.tolist())

    def ours(size: int) -> list[np.ndarray]:
        return [record["xyxy"] for record in features.read(replace(default, size=size), everyone)]

    def recall(found: Sequence[np.ndarray]) -> float:
        best = [
            box_iou(box, torch.tensor(found[at]).float()).max() for at, box in zip(truth.image, truth.xyxy, strict=True)
        ]
        return float((torch.stack(best) >= 0.5).float().mean())

    level, start = recall(peer()), bench.clock()
    usual, seconds = recall(ours(default.size)), bench.clock() - start
    if usual >= level - LEEWAY:
        size, reached = default.size, usual
    else:
        tried = ((size, recall(ours(size))) for size in LARGER_SIZES)
        size, reached = next((pair for pair in tried if pair[1] >= level - LEEWAY), (0, 0))
    at_default = f"at the default {default.size} pixels it is {usual:.1%}, in {seconds:.3g} s"
    if not size:
        raise Unmatched(f"no size reached OpenCV's recall of {level:.1%}; {at_default}")
    note = f"{len(images)} images, {len(truth)} objects: recall {reached:.1%} at {size} pixels against {level:.1%}"
    note += " of OpenCV's fast selective search at full size" + f"; {at_default}" * (size != default.size)
    return Race(lambda: ours(size), peer, note)
