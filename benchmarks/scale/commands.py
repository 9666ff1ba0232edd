"""Start commands as a user would, and measure them from outside."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).parents[2]
ON_CPU = ["trainer.accelerator=cpu", "trainer.enable_progress_bar=false"]
# The whole default pipeline, on untrained networks that cost next to nothing.
TINY = ["backbone.name=test_vit", "backbone.weights=random", "backbone.size=96", *ON_CPU]
TINY += ["localizer.model.name=tiny", "localizer.model.weights=random", "localizer.model.size=192"]

Figures = dict[str, Any]


class Trial(NamedTuple):
    scratch: Path
    images: int | None
    settings: list[str]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # of the first process
    peak_mb: int  # of the first process, less its file pages


def python(*arguments: object) -> list[str]:
    return [sys.executable, *map(str, arguments)]


def measure(line: Sequence[str]) -> Cost:
    peak, start, cpu = 0, time.perf_counter(), _cpu_of_children()
    with psutil.Popen(line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return Cost(round(time.perf_counter() - start, 1), round(_cpu_of_children() - cpu, 1), peak // 2**20)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def train(out: Path, *settings: str) -> Cost:
    return measure(python(ROOT / "train.py", f"out={out}", *settings))


def metrics_of(run: Path) -> Figures:
    return json.loads((run / "metrics.json").read_bytes())


def corloc_of(run: Path) -> Figures:
    metrics = metrics_of(run)
    return {stage: metrics[stage]["corloc"]["mean"] for stage in ("localizer", "detector") if stage in metrics}


def same_results(run: Path, other: Path) -> bool:
    """Byte for byte: the boxes, the table and the model."""
    names = [
        file.relative_to(other) for pattern in ("boxes.json", "images.csv", "model/*") for file in other.glob(pattern)
    ]
    return bool(names) and all((run / name).read_bytes() == (other / name).read_bytes() for name in names)
