"""The estimators on generated rows, and the presets and Python calls on the demo set."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

import lcl_torch
from benchmarks.calls.tables import Calls
from lcl_torch.data.demo import write_demo
from lcl_torch.papers.lcl.learners.estimators import PLSA, KMeans, LinearSVM
from lcl_torch.runtime.seeds import torch_rng

WIDTH, K = 384, 30
DEMO_SIZE = 224  # the backbone's input under `data=demo`
# `lcl_paper` needs a GPU, `ilsvrc` is `lcl_online` on its own layout, and the other two are `parts_paper` with less.
PRESETS = ("parts", "parts_paper", "lcl", "lcl_online")


def estimators(scratch: Path, rows: int) -> Calls:
    rng = torch_rng(0)
    labels = torch.randint(K, (rows,), generator=rng)
    x = torch.randn(rows, WIDTH, generator=rng).add_(torch.randn(K, WIDTH, generator=rng)[labels], alpha=0.3).relu_()
    plsa, kmeans, svm = PLSA(K), KMeans(K), LinearSVM()
    yield "PLSA.fit", partial(plsa.fit, x)
    yield "PLSA.transform", partial(plsa.transform, x)
    yield "KMeans.fit", partial(kmeans.fit, x)
    yield "KMeans.predict", partial(kmeans.predict, x)
    yield "LinearSVM.fit", partial(svm.fit, x, labels)
    yield "LinearSVM.predict", partial(svm.predict, x)


def presets(scratch: Path, count: int) -> Calls:
    """They share a cache that starts empty, so each kind of features is paid for by the first that needs it."""
    data, run = scratch / "demo", scratch / "default"
    write_demo(data, {"train": count, "val": count // 2})
    shared: dict[str, Any] = {"cache": scratch / "cache", "trainer.accelerator": "cpu"}
    train = partial(lcl_torch.train, data, backbone={"size": DEMO_SIZE}, **shared)
    yield "train", partial(train, out=run)
    yield "evaluate, half as many images", partial(lcl_torch.evaluate, run, data, **shared)
    images = sorted((data / "JPEGImages").glob("val_*"))
    yield "load and predict, half as many", lambda: lcl_torch.load(run, accelerator="cpu").predict(images)
    for name in PRESETS:
        yield f"train experiment={name}", partial(train, out=scratch / name, experiment=name)
