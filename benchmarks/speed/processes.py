"""Whole commands, started as a user starts them."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.inputs import Bench
from benchmarks.speed.networks import timm_pass
from benchmarks.speed.timing import Race

ROOT = Path(__file__).parents[2]
PHOTO = (4000, 3000)
PEER_IMAGES = 100  # timm's pass takes as long for each image, so it is timed on a sample
GPU_SECONDS = 180.0


def python(*arguments: object, status: int = 0) -> None:
    ended = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if ended.returncode != status:
        raise RuntimeError(f"{ended.args} ended with status {ended.returncode}:\n{ended.stderr[-2000:]}")


def usage(bench: Bench, large: bool) -> Race:
    argument = "localiser=patches" if large else "--help"
    ours = partial(python, ROOT / "train.py", argument, status=int(large))
    ours()
    return Race(ours, 1.0, f"lcl-train {argument} against one second")


def startup(bench: Bench, large: bool) -> Race:
    picture, file = bench.dataset(1).images.open(0), bench.scratch / "one" / "image.jpg"
    picture = picture.resize(PHOTO) if large else picture
    file.parent.mkdir(exist_ok=True)
    picture.save(file, quality=92)
    settings = (f"run={bench.trained}", f"images={file}", f"out={bench.scratch / 'found'}", "overwrite=true")
    ours = partial(python, ROOT / "predict.py", *settings, f"trainer.accelerator={bench.device}")
    note = f'{picture.width} x {picture.height} pixels, with the report, against python -c "import torch, timm"'
    return Race(ours, partial(python, "-c", "import torch, timm"), note)


def _cold_training(bench: Bench, large: bool, *settings: str, allowed: float | None = None) -> Race:
    count = bench.images or (2500 if large else 250)
    images, out, cache = bench.dataset(count).images, bench.scratch / "cold", bench.scratch / "cold cache"
    given = [f"data.path={bench.folder(count)}", f"out={out}", f"cache={cache}", "overwrite=true", *settings]
    shared = {key: value for key, value in bench.settings.items() if not (settings and key.startswith("localizer."))}

    def ours() -> None:
        python(ROOT / "train.py", *given, *(f"{key}={value}" for key, value in shared.items()))
        shutil.rmtree(cache)

    def stages(_: float, peer: float) -> str:
        metrics = json.loads((out / "metrics.json").read_bytes())
        parts = [f"{name} {cost['seconds']:.0f} s" for name, cost in metrics["stages"].items()]
        parts.append(f"CorLoc {metrics.get('detector', metrics['localizer'])['corloc']['mean']:.1f}")
        return ", ".join(parts if allowed else [*parts, f"timm {peer / len(images):.3f} s an image"])

    if allowed:
        return Race(ours, allowed, f"{len(images):,} images against {allowed:.0f} s", remark=stages)
    sample = images.select(np.arange(min(PEER_IMAGES, len(images))))
    note = f"{len(images):,} images against timm's eager fp32 pass, scaled from {len(sample)} of them"
    return Race(ours, timm_pass(bench, sample), note, len(sample) / len(images), stages)


def localizer(bench: Bench, large: bool) -> Race:
    return _cold_training(bench, large, "experiment=tags_only", "detector=none")


def training(bench: Bench, large: bool) -> Race:
    return _cold_training(bench, large, "experiment=tags_only")


def gpu_training(bench: Bench, large: bool) -> Race:
    return _cold_training(bench, large, allowed=GPU_SECONDS)
