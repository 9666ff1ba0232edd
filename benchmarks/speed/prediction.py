"""From JPEG files to boxes: the default detector and YOLO11s at 640 pixels, each in its fastest runtime.

YOLO11s has random weights. No box then passes its threshold, so it is spared its NMS.
"""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps

import lcl_torch
from benchmarks.speed.inputs import VOC_SIZE, Bench
from benchmarks.speed.timing import Race, seconds_of

PHOTO_SIZE = (4000, 3000)
YOLO_SHAPE = (480, 640)  # both sizes are 4:3, so the peer can have the one fixed shape that wastes nothing
CALIBRATED = 2  # images: the speed of int8 does not depend on them
# Read on import. Without them, these libraries would report their use or install packages.
OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "ORT_DISABLE_TELEMETRY": "1"}
OFFLINE |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}

Network = Callable[[np.ndarray], Sequence[np.ndarray]]
Ways = Iterator[tuple[str, Callable[[Sequence[str]], object]]]  # by name, a function of the files


def in_onnx_runtime(file: Path, threads: int) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda values: session.run(None, {session.get_inputs()[0].name: values})


def in_openvino(file: Path, threads: int) -> Network:
    """It takes bf16 where the CPU has it."""
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    compiled = openvino.Core().compile_model(file, "CPU", settings)
    return lambda values: compiled(values).to_tuple()


RUNTIMES = {"ONNX Runtime": in_onnx_runtime, "OpenVINO": in_openvino}


def exported(bench: Bench, runtime: str, precision: str, file: Path, detect: Callable[[Network, str], object]) -> Ways:
    """With all threads on one image, and with an image for each thread, which is a CPU's best batch."""

    def run(networks: list[Network], files: Sequence[str]) -> object:
        def lane(at: int) -> object:
            return [detect(networks[at], own) for own in files[at :: len(networks)]]

        with ThreadPoolExecutor(len(networks)) as pool:
            return list(pool.map(lane, range(len(networks))))

    for lanes in {1, bench.threads}:
        networks = [RUNTIMES[runtime](file, bench.threads // lanes) for _ in range(lanes)]
        yield f"{runtime}, {precision}" + f", {lanes} at once" * (lanes > 1), partial(run, networks)


def our_ways(bench: Bench) -> Ways:
    def detect(network: Network, file: str) -> object:
        """As the export's example.py."""
        return network(np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB")))

    yield f"PyTorch, {bench.hardware}", lcl_torch.load(bench.trained, accelerator="cpu").predict
    formats = {"float": "onnx", "int8": "onnx_int8"}
    for folder in (bench.trained / "export", bench.scratch / "export"):
        if all((folder / name).is_dir() for name in formats.values()):
            break
    else:
        lcl_torch.export(bench.trained, list(formats.values()), out=bench.scratch)
    for runtime in RUNTIMES:
        for precision, name in formats.items():
            yield from exported(bench, runtime, precision, folder / name / "model.onnx", detect)


def yolo_input(picture: np.ndarray) -> np.ndarray:
    from ultralytics.data.augment import LetterBox

    return cv2.dnn.blobFromImage(LetterBox(YOLO_SHAPE)(image=picture), 1 / 255, swapRB=True)


@cache
def yolo_files(scratch: Path, calibration: tuple[str, ...]) -> tuple[Any, dict[tuple[str, str], Path]]:
    """The model, and its files by runtime and precision. Ultralytics' own functions make them."""
    import nncf
    from ultralytics import YOLO
    from ultralytics.utils.export.onnx import onnx_int8_quantize
    from ultralytics.utils.export.openvino import torch2openvino

    nncf.set_log_level(logging.ERROR)
    inputs = [yolo_input(np.asarray(Image.open(file))) for file in calibration]
    torch.manual_seed(0)
    untrained = YOLO("yolo11s.yaml")
    # With its first statistics, activations would fade layer by layer, towards denormal numbers that are slow.
    torch.optim.swa_utils.update_bn([torch.from_numpy(np.concatenate(inputs))], untrained.model)
    untrained.save(scratch / "yolo11s.pt")
    model = YOLO(scratch / "yolo11s.pt")
    plain = Path(model.export(format="onnx", imgsz=YOLO_SHAPE, simplify=False))
    onnx_int8_quantize(plain, scratch / "int8.onnx", inputs, lambda values: values)
    network = YOLO(scratch / "yolo11s.pt").model.fuse().eval()
    network.model[-1].export, network.model[-1].format = True, "openvino"
    example, data = torch.from_numpy(inputs[0]), nncf.Dataset(inputs)
    torch2openvino(network, example, scratch / "int8", quantize=8, calibration_dataset=data, int8_detect=True)
    int8 = {("ONNX Runtime", "int8"): scratch / "int8.onnx", ("OpenVINO", "int8"): scratch / "int8" / "model.xml"}
    return model, {(runtime, "float"): plain for runtime in RUNTIMES} | int8


def peers_ways(bench: Bench) -> Ways:
    from ultralytics.utils.nms import non_max_suppression
    from ultralytics.utils.ops import scale_boxes

    def detect(network: Network, file: str) -> object:
        """The steps of Ultralytics' predictor, which itself has no setting for these runtimes' threads."""
        picture: Any = cv2.imread(file)
        (found,) = non_max_suppression(torch.from_numpy(network(yolo_input(picture))[0]), iou_thres=0.7)
        return scale_boxes(YOLO_SHAPE, found[:, :4], picture.shape)

    threads, generated = bench.threads, tuple(Bench(bench.scratch).files(CALIBRATED))
    model, files = yolo_files(bench.scratch, generated)

    def in_pytorch(batch: int, own: Sequence[str]) -> object:
        groups = (list(own[first : first + batch]) for first in range(0, len(own), batch))
        return [model.predict(group, device="cpu", verbose=False) for group in groups]

    in_pytorch(1, generated[:1])
    torch.set_num_threads(threads)  # Ultralytics sets its own number as it starts
    for batch in (1, 4):
        yield f"PyTorch, batches of {batch}", partial(in_pytorch, batch)
    for (runtime, precision), file in files.items():
        yield from exported(bench, runtime, precision, file, detect)


def prediction(bench: Bench, large: bool) -> Race:
    os.environ.update(OFFLINE, YOLO_CONFIG_DIR=str(bench.scratch), YOLO_VERBOSE="false")
    size, images = PHOTO_SIZE if large else VOC_SIZE, bench.dataset(bench.images or 4 * bench.threads).images
    files = [str(bench.scratch / f"photo-{at}.jpg") for at in range(len(images))]
    for at, file in enumerate(files):
        images.open(at).resize(size).save(file, quality=92)

    def fastest(side: str, ways: Ways) -> tuple[Callable[[], object], str]:
        timed = []
        for name, way in ways:
            way(files[: bench.threads])
            timed.append((seconds_of(partial(way, files), bench.clock) / len(files), name, partial(way, files)))
        timed.sort(key=lambda entry: entry[0])
        return timed[0][2], f"{side}: " + "; ".join(f"{name} {1000 * seconds:.0f}" for seconds, name, _ in timed)

    (peer, theirs), (ours, own) = fastest("YOLO11s", peers_ways(bench)), fastest("lcl_torch", our_ways(bench))
    return Race(ours, peer, f"{len(files)} files of {size[0]} x {size[1]}, in ms an image\n    {own}\n    {theirs}")
