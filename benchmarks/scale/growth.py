"""Time and memory as the number of images grows."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.scale.commands import ON_CPU, TINY, Figures, Trial, corloc_of, measure, metrics_of, python, train

CLASSES = 20
SHORT_TRAINING = ["detector.steps=50", "detector.composites=20"]  # its fixed cost would hide any growth
NARROW_HEAD = [
    "localizer=patches",
    "detector.channels=16",
    "detector.dilations=[1]",
    "detector.composites=0",
    "detector.steps=1500",
]


def write_squares(folder: Path, count: int, classes: int = CLASSES) -> None:
    """A folder for each class, of small JPEGs: noise, with a square of the class's colour."""
    rng = np.random.default_rng(0)
    colours = rng.integers(256, size=(classes, 3))
    for number in range(count):
        pixels, (top, left) = rng.integers(96, 160, (72, 96, 3), np.uint8), rng.integers(40, size=2)
        pixels[top : top + 32, left : left + 32] = colours[number % classes]
        (home := folder / f"class {number % classes}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(home / f"{number}.jpg")


def tenfold(trial: Trial) -> Figures:
    """Whole commands with an empty cache, from the JPEGs to the report."""
    counts, costs = [(trial.images or 1000) * factor for factor in (1, 10)], []
    for count in counts:
        home = trial.scratch / str(count)
        write_squares(home / "images", count)
        places = f"data.path={home / 'images'}", f"cache={home / 'cache'}"
        costs.append(train(home / "run", *places, *TINY, *SHORT_TRAINING, *trial.settings)._asdict())
    ratios = {name: round(costs[1][name] / costs[0][name], 2) for name in costs[0]}
    return {"images": counts, "costs": costs, "ratios": ratios}


def large(trial: Trial) -> Figures:
    count, out = trial.images or 404_000, trial.scratch / "run"
    settings = [f"out={out}", f"cache={trial.scratch / 'cache'}", "audit=none", *ON_CPU, *NARROW_HEAD, *trial.settings]
    cost = measure(python("-m", "benchmarks.scale.generated", count, *settings))
    return {"images": count, **cost._asdict(), "corloc": corloc_of(out), "stages": metrics_of(out)["stages"]}
