"""Write a run's detector as ONNX files, each only if it finds what the PyTorch model finds."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch

from lcl_torch.data.images import Images
from lcl_torch.detectors.head.detector import HeadDetector
from lcl_torch.errors import UserError
from lcl_torch.model import load_model
from lcl_torch.outputs.annotated import Annotated
from lcl_torch.outputs.exports.onnx_check import Tolerance, onnx_boxes, open_session
from lcl_torch.outputs.exports.onnx_graph import assemble
from lcl_torch.outputs.exports.onnx_int8 import quantized
from lcl_torch.outputs.exports.onnx_pieces import trace_detector, trace_join
from lcl_torch.outputs.exports.pictures import upright
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.progress import say
from lcl_torch.tiles.detection import predict_whole
from lcl_torch.tiles.grid import cut_tiles

TOLERANCES = {
    "onnx": Tolerance(iou=0.9, score=0.02, share=0.98),
    "onnx_int8": Tolerance(iou=0.7, score=0.1, share=0.75),
}
CHECKED, CALIBRATED = 8, 16  # images; for calibration, tiles if the model is tiled
LARGEST_FILE = 2**31  # bytes: the limit of protocol buffers
CPU = Hardware(torch.device("cpu"))  # in float32, as the file computes


def write_onnx(
    run: Path, weights: str | None, annotated: Annotated, min_score: float | None, folders: Mapping[str, Path]
) -> None:
    """`folders` are by format."""
    model, detector = load_model(run, CPU, weights)
    if not isinstance(detector, HeadDetector):
        raise UserError(
            f"The {detector.kind} detector of {run} cannot be exported to ONNX: only detector=head and head_quick can."
        )
    if sum(value.nbytes for value in detector.parameters()) >= LARGEST_FILE:
        raise UserError(f"The backbone of {run} does not fit in one ONNX file, which holds up to 2 GB.")
    thresholds = model.thresholds if min_score is None else [min_score] * len(model.classes)
    checked, calibration = _samples(annotated)
    expected = predict_whole(detector, checked, model.tile, CPU)
    say("Tracing the detector for ONNX", True)
    try:
        detect, join = trace_detector(detector), trace_join(len(model.classes)) if model.tile else None
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise UserError(
            f"PyTorch cannot export a detector on {model.backbone.settings.name} to ONNX: {cause}"
        ) from error
    views = cut_tiles(calibration, model.tile) if model.tile else calibration

    def calibrate(piece: onnx.ModelProto, names: Sequence[str]) -> Iterator[Sequence[np.ndarray]]:
        opened = onnx.ModelProto.FromString(piece.SerializeToString())
        opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        session, stride = open_session(opened.SerializeToString()), model.backbone.stride
        for view in _spread(len(views), CALIBRATED):
            pixels = detector.load(views, view)
            patches = pixels.reshape(len(pixels) // stride, stride, -1, stride, 3)
            least = np.array(thresholds, np.float32)
            yield session.run(names, {"patches": patches, "size": views.sizes[view], "least": least})

    for name, folder in folders.items():
        piece, tolerance = quantized(detect, calibrate) if name == "onnx_int8" else detect, TOLERANCES[name]
        content = assemble(model, thresholds, piece, join).SerializeToString()
        found = onnx_boxes(open_session(content), (np.asarray(checked.open(at)) for at in range(len(checked))))
        drawn = np.maximum(thresholds, model.thresholds).tolist()  # in the long tail, rounding decides what NMS keeps
        matches = tolerance.matches(expected, found[model.confident(found, None)], drawn)
        result = f"{int(matches.sum())} of {len(matches)} boxes in {len(checked)} images match PyTorch's"
        if not tolerance.accepts(matches):
            raise UserError(f"export={name} of {run} failed its check, and was not written: only {result}.")
        say(f"Checked {name}: {result}", True)
        folder.mkdir(parents=True)
        (folder / "model.onnx").write_bytes(content)
        shutil.copyfile(Path(__file__).with_name("onnx_example.py.txt"), folder / "example.py")
        check = {"images": len(checked), "boxes": len(matches), "matched": int(matches.sum())}
        (folder / "check.json").write_text(json.dumps(check | {"tolerance": vars(tolerance)}, indent=2))


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def _samples(annotated: Annotated) -> tuple[Images, Images]:
    """Images with boxes to check on, and others to calibrate on where the run has enough."""
    boxed = [image for image in annotated.images if image.boxes] or annotated.images
    checked = [boxed[at] for at in _spread(len(boxed), CHECKED)]
    others = [image for image in annotated.images if image not in checked] or checked
    calibration = [others[at] for at in _spread(len(others), CALIBRATED)]
    names = [str(image.source) for image in (*checked, *calibration)]
    sizes = np.array([(image.width, image.height) for image in (*checked, *calibration)])
    # Both models are checked on the same pixels. Given a file, PyTorch's would decode a large JPEG at a reduced size.
    images = Images(names, [*map(upright, checked), *(image.pixels for image in calibration)], sizes, digests=names)
    return images.select(np.arange(len(checked))), images.select(np.arange(len(checked), len(images)))
