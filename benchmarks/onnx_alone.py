"""Run an ONNX file with nothing but onnxruntime and NumPy, for `onnx_parity`: MODEL IMAGES.npz BOXES.npz"""

import os
import sys

import numpy as np


def main(model: str, images: str, out: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    found = [session.run(["boxes", "labels", "scores"], {"image": image}) for image in np.load(images).values()]
    boxes, labels, scores = map(np.concatenate, zip(*found, strict=True))
    image = np.repeat(np.arange(len(found)), [len(own) for own, _, _ in found])
    np.savez(out, image=image, label=labels, xyxy=boxes, score=scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
