"""The traced detector with its matrix products in 8 bits.

Weights have a scale for each output, and activations one that is found as the model runs. A few channels of a
transformer's activations are far larger than the rest and would use up that scale, so calibration measures them and
moves part of their size into the weights, as in SmoothQuant (Xiao et al., 2023).
"""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LARGEST_WEIGHT = 63  # with 127, sums of pairs overflow 16 bits on x86 processors that lack VNNI
NARROWEST = 32  # outputs: a layer with fewer, as that for the boxes' sides, costs little and stays in float

Runner = Callable[[onnx.ModelProto, Sequence[str]], Iterable[Sequence[np.ndarray]]]


def quantized(detect: onnx.ModelProto, run: Runner) -> onnx.ModelProto:
    """`run` gives the named values of a graph, for each calibration image."""
    weights = {tensor.name: tensor for tensor in detect.graph.initializer if len(tensor.dims) == 2}
    products = {
        node.output[0]: node
        for node in detect.graph.node
        if node.op_type == "MatMul" and node.input[1] in weights and weights[node.input[1]].dims[1] >= NARROWEST
    }
    peaks = _channel_peaks(detect, list(dict.fromkeys(node.input[0] for node in products.values())), run)
    result, nodes = deepcopy(detect), []
    for node in detect.graph.node:
        if node.output[0] not in products:
            nodes.append(node)
            continue
        own, constants = _in_int8(node, numpy_helper.to_array(weights[node.input[1]]), peaks[node.input[0]])
        nodes += own
        result.graph.initializer.extend(constants)
    read = {name for node in nodes for name in node.input}
    for at in reversed(range(len(result.graph.initializer))):
        if result.graph.initializer[at].name not in read:
            del result.graph.initializer[at]
    result.graph.ClearField("node")
    result.graph.node.extend(nodes)
    return result


def _channel_peaks(detect: onnx.ModelProto, names: list[str], run: Runner) -> dict[str, np.ndarray]:
    peaks: dict[str, np.ndarray] = {}
    for values in run(detect, names):
        for name, value in zip(names, values, strict=True):
            peaks[name] = np.maximum(peaks.get(name, 0), np.abs(value).reshape(-1, value.shape[-1]).max(axis=0))
    return peaks


def _in_int8(
    product: onnx.NodeProto, weight: np.ndarray, peaks: np.ndarray
) -> tuple[list[onnx.NodeProto], list[TensorProto]]:
    """The nodes and constants that stand for a product with `weight` [inputs, outputs]."""

    def floored(sizes: np.ndarray) -> np.ndarray:
        """A channel that calibration saw idle may not be so in a new image."""
        return np.maximum(sizes, max(0.1 * float(np.median(sizes)), 1e-12))

    smoothing = np.sqrt(floored(peaks) / floored(np.abs(weight).max(axis=1)))
    weight = weight * smoothing[:, None]
    scale = np.abs(weight).max(axis=0).clip(1e-12) / LARGEST_WEIGHT
    constants = {"smoothing": 1 / smoothing, "weight": np.round(weight / scale).astype(np.int8), "scale": scale}

    def own(*names: str) -> list[str]:
        return [f"{product.output[0]}/{name}" for name in names]

    nodes = [
        helper.make_node("Mul", [product.input[0], *own("smoothing")], own("smooth")),
        helper.make_node("DynamicQuantizeLinear", own("smooth"), own("bytes", "step", "zero")),
        helper.make_node("MatMulInteger", own("bytes", "weight", "zero"), own("integers")),
        helper.make_node("Cast", own("integers"), own("floats"), to=TensorProto.FLOAT),
        helper.make_node("Mul", own("step", "scale"), own("scales")),
        helper.make_node("Mul", own("floats", "scales"), product.output),
    ]
    return nodes, [numpy_helper.from_array(value, *own(name)) for name, value in constants.items()]
