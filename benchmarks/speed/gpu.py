"""The default's prediction and cold training on a GPU, against fixed targets for an H100."""

from functools import partial

import lcl_torch
from benchmarks.speed.inputs import Bench
from benchmarks.speed.timing import Race
from benchmarks.speed.training import ROOT, train_cold

IMAGES_A_SECOND = 2000
TRAINING_SECONDS = 60.0


def gpu_prediction(bench: Bench, large: bool) -> Race:
    files = bench.files(bench.images or (2500 if large else 256))
    predict, count = partial(lcl_torch.load(bench.trained, accelerator=bench.device).predict, files), len(files)
    predict()
    return Race(predict, count / IMAGES_A_SECOND, f"{count:,} files", remark=lambda s, _: f"{count / s:.0f} a second")


def gpu_training(bench: Bench, large: bool) -> Race:
    """On generated images. The smaller size is held to the larger's time."""
    count = bench.images or (2500 if large else 250)
    settings = [f"{key}={value}" for key, value in bench.settings.items()]
    settings += ["localizer.model.weights=random"] * (bench.weights == "random")
    return Race(partial(train_cold, ROOT, bench.generated(count), settings), TRAINING_SECONDS, f"{count:,} images")
