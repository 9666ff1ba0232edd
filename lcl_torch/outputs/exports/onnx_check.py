"""Run an ONNX file, and compare its boxes with the PyTorch model's."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lcl_torch.evaluation.matching import rivals
from lcl_torch.ops.boxes import box_iou
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances


def open_session(model: bytes) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3  # errors only
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_boxes(session: Any, images: Iterable[np.ndarray]) -> Boxes:
    found = (session.run(["boxes", "labels", "scores"], {"image": image}) for image in images)
    return Boxes.from_instances(Instances(*columns) for columns in found)


@dataclass(frozen=True)
class Tolerance:
    iou: float
    score: float
    share: float  # of the boxes must match

    def accepts(self, matches: torch.Tensor) -> bool:
        """Among few boxes one may differ: rounding can tip NMS between two that score alike."""
        return int(matches.sum()) >= min(self.share * len(matches), max(1, len(matches) - 1))

    def matches(self, ours: Boxes, theirs: Boxes, thresholds: Sequence[float]) -> torch.Tensor:
        """For each drawn box of either, whether the other has its like.

        `ours` are PyTorch's, with their long tail. One that barely reaches its threshold may be missing from `theirs`.
        """
        own, other = rivals(ours, theirs)
        alike = box_iou(ours.xyxy[own], theirs.xyxy[other]) >= self.iou
        alike &= (ours.score[own] - theirs.score[other]).abs() <= self.score
        sure = ours.score >= torch.tensor(thresholds)[ours.label] + self.score
        missed = sure & ~torch.isin(torch.arange(len(ours)), own[alike])
        return torch.cat([torch.isin(torch.arange(len(theirs)), other[alike]), ~missed[missed]])
