"""The machine, the images and the model that the rows share."""

import io
import time
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import lcl_torch
from lcl_torch import config
from lcl_torch.data import demo
from lcl_torch.data.dataset import Dataset, open_dataset
from lcl_torch.data.readers import DataSource
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import FeatureBank
from lcl_torch.papers.lcl.features.region_training import training_bank
from lcl_torch.papers.lcl.features.regions import RegionBank
from lcl_torch.runtime.cache import cache_folder
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.seeds import numpy_rng
from lcl_torch.runtime.stage import Stage

VOC_SIZE = (500, 375)
CHANNEL_ORDERS = ((0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1))  # make 20 classes of the demo's four
REGION_IMAGES = 100  # that the learners' rows are drawn from


def generated_scene(number: int) -> demo.Scene:
    variant, shape = divmod(number % (len(CHANNEL_ORDERS) * len(demo.CLASSES)), len(demo.CLASSES))
    picture, objects = demo.draw_scene(numpy_rng("speed", number), demo.CLASSES[shape])
    picture = Image.merge("RGB", [picture.getchannel(at) for at in CHANNEL_ORDERS[variant]]).resize(VOC_SIZE)
    scale = VOC_SIZE[0] / demo.WIDTH
    return picture, [(f"{name}{variant}", [round(scale * edge) for edge in box]) for name, box in objects]


@dataclass
class Bench:
    scratch: Path
    device: str = "cpu"
    cpu_time: bool = False
    data: Path | None = None  # None stands for generated images
    images: int | None = None
    weights: str | None = None
    run: Path | None = None

    def __post_init__(self) -> None:
        self.engine = Engine.start(self.device)
        self._listing = self.data and DataSource(str(self.data)).read("train")

    def __str__(self) -> str:
        clock = "processor" if self.cpu_time else "wall"
        return f"{self.hardware}; {self.threads} thread(s); torch {torch.__version__}; {self.source}; {clock} time"

    @property
    def source(self) -> str:
        return self.data.name if self.data else "generated images"

    @property
    def hardware(self) -> Hardware:
        return self.engine.hardware

    @property
    def threads(self) -> int:
        return torch.get_num_threads()

    def clock(self) -> float:
        if self.hardware.on_gpu:
            torch.cuda.synchronize()
        return time.process_time() if self.cpu_time else time.perf_counter()

    def defaults(self, group: str, *overrides: str) -> Any:
        """A group of the training settings, built as `lcl-train` builds it."""
        return config.build(config.resolve(config.compose_config("train", overrides))[group], group)

    @property
    def settings(self) -> dict[str, str]:
        """All in which the benchmark's training differs from the defaults."""
        weights = {"backbone.weights": self.weights} if self.weights else {}
        return {"trainer.accelerator": self.device} | weights

    def generated(self, count: int) -> Path:
        """A data set of images of VOC's usual size."""
        folder = self.scratch / f"images-{count}" / "VOC2007"
        if not folder.exists():
            demo.write_split(folder, "train", map(generated_scene, range(count)))
        return folder

    def dataset(self, count: int) -> Dataset:
        """At most `count` images, spread over the data's `train` split."""
        listing = self._listing or DataSource(str(self.generated(count))).read("train")
        rows = np.linspace(0, len(listing.names) - 1, min(count, len(listing.names))).astype(np.int64)
        return open_dataset(listing.select(rows), self.engine)

    def files(self, count: int) -> list[str]:
        return list(map(str, self.dataset(count).images.sources))

    @cached_property
    def _regions(self) -> tuple[RegionBank, np.ndarray]:
        """The bank, and its images. Their tokens and proposals go through the user's cache."""
        weights = [f"backbone.weights={config.quoted(self.weights)}"] if self.weights else []
        backbone = Backbone(self.defaults("backbone", *weights), self.hardware)
        settings = self.defaults("localizer", "localizer=regions").regions
        images = self.dataset(self.images or REGION_IMAGES).images
        features = FeatureBank(images, backbone, self.engine, cache_folder("auto"))
        features.prepare(settings.needs(backbone))
        return training_bank(settings, features, Stage(self.engine, self.scratch / "state"))[0], np.arange(len(images))

    def regions(self, count: int) -> Tensor:
        """[at most `count`, D] on the device: what the `regions` localizer learns from, one image after another."""
        (bank, images), rng = self._regions, numpy_rng("regions")
        x = bank.pick(images, [np.arange(own) for own in bank.counts(images)])
        return x[self.hardware.put(np.sort(rng.permutation(len(x))[:count]))]

    @property
    def brief(self) -> dict[str, Any]:
        """The settings of a training that gives the default's head after only a few steps."""
        brief = {
            "audit": "none",
            "detector.steps": 4,
            "detector.composites": 2,
            "detector.enlarge": 1,
            "localizer": "patches",
            "report": False,
        }
        return {**self.settings, **brief, "cache": self.scratch / "cache", "trainer.enable_progress_bar": False}

    @property
    def trained(self) -> Path:
        """The given run, or the default detector after a few steps. Only NMS's work depends on the weights."""
        out = self.run or self.scratch / "run"
        if not self.run and not out.exists():
            with redirect_stdout(io.StringIO()):
                lcl_torch.train(self.generated(8), out=out, **self.brief)
        return out
