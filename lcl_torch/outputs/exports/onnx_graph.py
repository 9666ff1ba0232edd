"""Put the ONNX file together: resizing and the loop over tiles, in ONNX's text syntax, around the traced pieces."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper, parser

from lcl_torch import __version__
from lcl_torch.model import Model
from lcl_torch.outputs.exports.onnx_pieces import OPSET
from lcl_torch.tiles.grid import LEAST_OVERLAP
from lcl_torch.tiles.seams import LEAST_SAY

IR_VERSION = 8  # the one that came with the opset, so that older runtimes read the file
PIECES = "pieces"  # the domain of the calls that stand for other graphs
SIGNATURE = "(uint8[height, width, 3] image) => (float[count, 4] boxes, float[count] scores, int64[count] labels)"

# As `HeadDetector.resize`, with Pillow's bicubic filter.
VIEW = """
view (uint8[height, width, 3] image, float[classes] least) => (float[n, 4] boxes, float[n] scores, int64[n] labels)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}, int64[2] swap = {1, 0}>
{
    sides = Shape <end = 2> (image)
    lengths = Cast <to = 11> (sides)
    longest = ReduceMax (lengths)
    scaled = Mul (lengths, long_patches)
    exact = Div (scaled, longest)
    rounded = Round (exact)
    whole = Cast <to = 7> (rounded)
    grid = Max (whole, two)
    wanted = Mul (grid, stride)
    shape = Concat <axis = 0> (one, wanted, three)
    batch = Unsqueeze (image, zero)
    resized = Resize <mode = "cubic", antialias = 1, cubic_coeff_a = -0.5, exclude_outside = 1> (batch, "", "", shape)
    rows, columns = Split <num_outputs = 2> (grid)
    cut = Concat <axis = 0> (rows, stride, columns, stride, three)
    patches = Reshape (resized, cut)
    size = Gather (sides, swap)
    boxes, scores, labels = pieces.detect (patches, size, least)
}"""

WHOLE = f"detector {SIGNATURE} {{ boxes, scores, labels = pieces.view (image, thresholds) }}"

# The windows are those of `cut_tiles`, as left, top, right, bottom. The lists of boxes start with one of score 0,
# so that they are never empty.
TILED = f"""
detector {SIGNATURE}
<int64[1] zero = {{0}}, int64[1] one = {{1}}, int64 first = {{0}}, int64 next = {{1}}, int64[2] swap = {{1, 0}},
 float[1, 4] no_box = {{0, 0, 1, 1}}, float[1] no_score = {{0}}, bool always = {{1}}>
{{
    sides = Shape <end = 2> (image)
    size = Gather (sides, swap)
    extent = Min (size, side)
    room = Sub (size, extent)
    lengths = Cast <to = 11> (room)
    exact = Div (lengths, longest_step)
    enough = Ceil (exact)
    steps = Cast <to = 7> (enough)
    counts = Add (steps, one)
    total = ReduceProd <keepdims = 0> (counts)
    numbers = Range (first, total, next)
    number = Unsqueeze (numbers, one)
    columns = Gather (counts, zero)
    column = Mod (number, columns)
    row = Div (number, columns)
    place = Concat <axis = 1> (column, row)
    spread = Mul (place, room)
    gaps = Max (steps, one)
    starts = Div (spread, gaps)
    ends = Add (starts, extent)
    all_boxes, all_scores, all_labels, all_tiles = Loop (total, always, no_box, no_score, zero, zero) <body =
        each_tile (int64 at, bool go, float[a, 4] boxes_0, float[a] scores_0, int64[a] labels_0, int64[a] tiles_0)
        => (bool go_on, float[b, 4] boxes_1, float[b] scores_1, int64[b] labels_1, int64[b] tiles_1)
        {{
            go_on = Identity (go)
            start = Gather (starts, at)
            stop = Gather (ends, at)
            crop = Slice (image, start, stop, swap)
            own_boxes, own_scores, own_labels = pieces.view (crop, piece_thresholds)
            found = Shape (own_scores)
            own_tiles = Expand (at, found)
            boxes_1 = Concat <axis = 0> (boxes_0, own_boxes)
            scores_1 = Concat <axis = 0> (scores_0, own_scores)
            labels_1 = Concat <axis = 0> (labels_0, own_labels)
            tiles_1 = Concat <axis = 0> (tiles_0, own_tiles)
        }}>
    corners = Concat <axis = 1> (starts, ends)
    windows = Cast <to = 1> (corners)
    boxes, scores, labels = pieces.join (all_boxes, all_scores, all_labels, all_tiles, windows, thresholds)
}}"""


def assemble(
    model: Model, thresholds: Sequence[float], detect: onnx.ModelProto, join: onnx.ModelProto | None
) -> onnx.ModelProto:
    """`detect` and `join` are the traced pieces. Only a tiled model has the second."""
    stride, least = model.backbone.stride, np.array(thresholds, np.float32)
    resizing = {"long_patches": np.array(model.backbone.settings.size / stride), "stride": np.array([stride])}
    view = _graph(VIEW, resizing, {"detect": detect.graph})
    if model.tile and join:
        tiling = {"side": np.array([model.tile]), "longest_step": np.array(model.tile * (1 - LEAST_OVERLAP))}
        constants = tiling | {"thresholds": least, "piece_thresholds": least * np.float32(LEAST_SAY)}
        graph = _graph(TILED, constants, {"view": view, "join": join.graph})
    else:
        graph = _graph(WHOLE, {"thresholds": least}, {"view": view})
    whole = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="lcl_torch",
        producer_version=__version__,
    )
    described = {"classes": model.classes, "thresholds": list(thresholds), "tile": model.tile}
    helper.set_model_props(whole, {key: json.dumps(value) for key, value in described.items()})
    return whole


def _graph(text: str, constants: Mapping[str, np.ndarray], pieces: Mapping[str, onnx.GraphProto]) -> onnx.GraphProto:
    graph = parser.parse_graph(text)
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    _inline(graph, pieces)
    return graph


def _inline(graph: onnx.GraphProto, pieces: Mapping[str, onnx.GraphProto]) -> None:
    """Replace each call of a piece by its nodes, in loops too."""
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _inline(attribute.g, pieces)
        if node.domain != PIECES:
            nodes.append(node)
            continue
        piece = compose.add_prefix_graph(pieces[node.op_type], f"{node.op_type}/")
        graph.initializer.extend(piece.initializer)
        nodes += [_alias(outer, inner.name) for outer, inner in zip(node.input, piece.input, strict=True)]
        nodes += piece.node
        nodes += [_alias(inner.name, outer) for inner, outer in zip(piece.output, node.output, strict=True)]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _alias(source: str, name: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [name])
