"""The machine, the images and the model that the rows share."""

import io
import os
import time
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

import lcl_torch
from lcl_torch import config
from lcl_torch.data import demo
from lcl_torch.data.dataset import Dataset, open_dataset
from lcl_torch.data.readers import DataSource
from lcl_torch.errors import UserError
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import FeatureBank
from lcl_torch.runtime.cache import cache_folder
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.seeds import numpy_rng

VOC_SIZE = (500, 375)
TRAIN_LIST = "ImageSets/Main/train.txt"
CHANNEL_ORDERS = ((0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1))  # make 20 classes of the demo's four
TOKEN_IMAGES = 260  # hold all the tokens that any row takes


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
    voc: Path | None = None
    images: int | None = None
    weights: str | None = None
    run: Path | None = None
    _tokens: list[Tensor] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.voc and not (self.voc / TRAIN_LIST).is_file():
            raise UserError(f"--voc {self.voc} is not a VOC folder: it has no {TRAIN_LIST}.")
        self.engine = Engine.start(self.device)

    def __str__(self) -> str:
        data = "VOC's images" if self.voc else "generated images"
        clock = "processor" if self.cpu_time else "wall"
        return f"{self.hardware}; {self.threads} thread(s); torch {torch.__version__}; {data}; {clock} time"

    @property
    def hardware(self) -> Hardware:
        return self.engine.hardware

    @property
    def threads(self) -> int:
        return torch.get_num_threads()

    def clock(self) -> float:
        if self.cpu_time:
            times = os.times()
            return time.process_time() + times.children_user + times.children_system
        if self.hardware.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def defaults(self, group: str, *overrides: str) -> Any:
        """A group of the training settings, built as `lcl-train` builds it."""
        return config.build(config.resolve(config.compose_config("train", overrides))[group], group)

    @property
    def settings(self) -> dict[str, str]:
        """All in which the benchmark's training differs from the defaults."""
        weights = {"backbone.weights": self.weights} if self.weights else {}
        proposals = {"localizer.model.weights": "random"} if self.weights == "random" else {}
        return {"trainer.accelerator": self.device} | weights | proposals

    @cached_property
    def backbone(self) -> Backbone:
        weights = [f"backbone.weights={config.quoted(self.weights)}"] if self.weights else []
        return Backbone(self.defaults("backbone", *weights), self.hardware)

    def folder(self, count: int) -> Path:
        """The first images of VOC's `train`, or generated ones of their usual size, in VOC's layout."""
        folder = self.scratch / f"images-{count}" / "VOC2007"
        if folder.exists():
            return folder
        if self.voc is None:
            demo.write_split(folder, "train", map(generated_scene, range(count)))
            return folder
        (folder / TRAIN_LIST).parent.mkdir(parents=True)
        (folder / TRAIN_LIST).write_text("\n".join((self.voc / TRAIN_LIST).read_text().split()[:count]))
        for part in ("JPEGImages", "Annotations"):
            (folder / part).symlink_to((self.voc / part).absolute(), target_is_directory=True)
        return folder

    def dataset(self, count: int) -> Dataset:
        return open_dataset(DataSource(str(self.folder(count))).read("train"), self.engine)

    @cached_property
    def _features(self) -> FeatureBank:
        """It reads the user's cache, which saves time before the clock starts, and adds nothing to it."""
        return FeatureBank(self.dataset(TOKEN_IMAGES).images, self.backbone, self.engine, cache_folder("auto"))

    def tokens(self, count: int) -> Tensor:
        """[count, D] on the host: the backbone's tokens of one image after another, centred and of length 1."""
        while sum(map(len, self._tokens)) < count:
            batch = self._features.tokens(np.array([len(self._tokens)]))
            self._tokens.append(batch.layer().flatten(0, 2).cpu())
        tokens = torch.cat(self._tokens)[:count]
        return F.normalize(tokens - tokens.mean(dim=0), dim=1)

    @property
    def brief(self) -> dict[str, Any]:
        """The settings of a default training that takes only a few steps."""
        brief = {
            "audit": "none",
            "detector.steps": 4,
            "detector.composites": 2,
            "localizer.model.size": 128,
            "report": False,
        }
        return {**self.settings, **brief, "cache": self.scratch / "cache", "trainer.enable_progress_bar": False}

    @cached_property
    def trained(self) -> Path:
        """The default detector after a few steps. Its work on an image hardly depends on its weights."""
        with redirect_stdout(io.StringIO()):
            return self.run or lcl_torch.train(self.folder(20), out=self.scratch / "run", **self.brief)
