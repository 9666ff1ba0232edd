"""The parts of the ONNX graph that are traced from PyTorch. Their inputs and outputs are in the order of `forward`."""

import logging
import warnings
from typing import Any

import onnx
import torch
from onnxscript import opset18 as op
from torch import Tensor, nn

from lcl_torch.detectors.head.detector import HeadDetector
from lcl_torch.tiles.seams import join_one_image

OPSET = 18  # the first whose Resize can antialias


class _Detect(nn.Module):
    def __init__(self, detector: HeadDetector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, patches: Tensor, size: Tensor, least: Tensor) -> tuple[Tensor, ...]:
        """`patches` [rows, stride, columns, stride, 3] is the resized image: so the tracer knows that patches are
        whole. `size` [2] is the width and height that it had, and `least` [classes] the thresholds."""
        tokens = self.detector.tokens(patches.flatten(2, 3).flatten(0, 1)[None])
        (found,) = self.detector.find(tokens, size[None])
        kept = found.scores >= least[found.labels]
        return found.boxes[kept], found.scores[kept], found.labels[kept]


class _Join(nn.Module):
    def forward(
        self, boxes: Tensor, scores: Tensor, labels: Tensor, tile: Tensor, windows: Tensor, least: Tensor
    ) -> tuple[Tensor, ...]:
        boxes, scores, speaks = join_one_image(boxes, scores, labels, tile, windows)
        scores, order = scores.masked_fill(~speaks | (scores < least[labels]), 0).sort(descending=True)
        kept = order[scores > 0]
        return boxes[kept], scores[scores > 0], labels[kept]


def trace_detector(detector: HeadDetector) -> onnx.ModelProto:
    stride = detector.backbone.stride
    _ = detector.backbone.widths  # a first pass, which makes the constants that the backbone keeps
    patches = torch.zeros(7, stride, 11, stride, 3, dtype=torch.uint8)
    example = patches, torch.tensor([640, 480]), torch.zeros(detector.network.classes)
    return _trace(_Detect(detector), example, [(0, 2), (), ()])


def trace_join(classes: int) -> onnx.ModelProto:
    labels, tile = torch.zeros(5, dtype=torch.int64), torch.zeros(5, dtype=torch.int64)
    example = torch.zeros(5, 4), torch.zeros(5), labels, tile, torch.zeros(3, 4), torch.zeros(classes)
    return _trace(_Join(), example, [(0,)] * 5 + [()])


def _stable_sort(values: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """The exporter has no translation of its own. TopK puts the first of equal values first."""
    axis: Any = op.Constant(value_ints=[dim])
    return op.TopK(values, op.Gather(op.Shape(values), axis), axis=dim, largest=descending)


def _trace(module: nn.Module, example: tuple[Tensor, ...], free_axes: list[tuple[int, ...]]) -> onnx.ModelProto:
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free_axes)
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # the exporter's remarks are about its own workings
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                example,
                dynamic_shapes=shapes,
                opset_version=OPSET,
                custom_translation_table={torch.ops.aten.sort.stable: _stable_sort},
                verbose=False,
            )
    finally:
        logging.disable(disabled)
    assert program
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.initializer):
        part.ClearField("metadata_props")  # stack traces, with the paths of this machine
    model.graph.ClearField("value_info")  # the pieces' names for free sizes would clash
    return model
