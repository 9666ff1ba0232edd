"""Run by test_ranks.py on two ranks. Starting ranks is slow, so one launch tries everything."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch

import lcl_torch
from lcl_torch.learners.base import Totals
from lcl_torch.learners.kmeans import GroupedPoints, OnlineKMeans
from lcl_torch.learners.linear import BagClassifier, Bags
from lcl_torch.learners.network import NetworkLearner
from lcl_torch.learners.plsa import OnlinePLSA
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage
from tests.conftest import TINY_PROPOSALS

TINY = {"backbone": {"name": "test_vit", "weights": "random", "size": 128}, "report": False}
FEW_REGIONS = {"localizer.regions.search_size": 64, "localizer.K": 3, "localizer.iterations": 2, "localizer.T": 2}
SET_UPS = {
    "proposals": {**TINY_PROPOSALS, "detector.steps": 4, "detector.composites": 3},
    "patches": {
        "localizer": "patches",
        "localizer.sweeps": 2,
        "detector.steps": 4,
        "detector.composites": 3,
        "data.max_per_class": 2,
    },
    "tiles": {
        "tile": 240,
        "localizer": "patches",
        "localizer.sweeps": 2,
        "detector.steps": 4,
        "detector.composites": 3,
    },
    "regions": {"experiment": "lcl", **FEW_REGIONS, "localizer.svm_steps": 2, "detector.sweeps": 4},
    "parts": {"experiment": "parts", "localizer.words.count": 20, "localizer.model.sweeps": 2},
}


def run_learners(engine, out):
    """Learners on uneven shares, and a sharded pass."""
    stage = Stage(engine, out / "state").then("test")
    torch.manual_seed(0)
    x, group, rows = torch.rand(9, 30, 6), torch.arange(9) % 2, torch.arange(2)

    def draw(step):
        """Batches of 1 to 5 items: uneven, and at times leaving a rank with none."""
        return stage.rng(step).choice(9, 1 + step % 5, replace=False)

    def points(items, step):
        return GroupedPoints(x[items], torch.ones(len(items), 30), group[items], rows)

    def bags(items, step):
        positive, valid = group[items, None] == rows, torch.ones(len(items), 30, dtype=torch.bool)
        return Bags(x[items], valid, torch.stack([positive, ~positive]).float(), rows)

    network = torch.nn.Linear(6, 1)
    descent = NetworkLearner(network, lambda items: {"loss": (network(x[items]) - 1).square().sum()}, 10, 0.1, 0.1)
    seen = Totals(lambda items: {"seen": torch.bincount(torch.tensor(items), minlength=9)}, seen=(9,))
    chunk_size = 3 + engine.rank  # as on unlike hardware
    squares = stage.map(
        "map", np.arange(7), lambda chunk: chunk, lambda chunk: [{"x": i**2} for i in chunk], chunk_size
    )
    return {
        "centres": stage.fit("k-means", OnlineKMeans(x[:2, :4]), 10, draw, points).centres,
        "topics": stage.fit("pLSA", OnlinePLSA(x[:2, :4]), 10, draw, points).topics,
        "models": stage.fit("linear", BagClassifier(2, 6, 10, 1.0, 0.01, 0.2), 10, draw, bags).models,
        "network": stage.fit("network", descent, 10, draw, lambda items, _: items).network.weight,
        "seen": stage.fit("count", seen, 10, draw, lambda items, _: items)["seen"],
        "squares": torch.tensor([int(record["x"]) for record in squares.each(range(7))]),
    }


def run_set_up(name, data, out, devices, **settings):
    trainer = {"accelerator": "cpu", "precision": "32-true", "devices": devices}
    return lcl_torch.train(data, out=out, trainer=trainer, **TINY, **SET_UPS[name], **settings)


def refusal_of(work):
    try:
        work()
    except lcl_torch.UserError as refusal:
        return str(refusal)
    return None


def main(data, out):
    engine = Engine.start("cpu", devices=2, precision="32-true")
    torch.save(run_learners(engine, out), out / f"{engine.rank}.pt")
    for name in SET_UPS:
        run_set_up(name, data, out / name, 2, cache=out / "cache")
    own = out / f"only on rank {engine.rank}"
    refusals = {
        "cache": refusal_of(lambda: run_set_up("parts", data, out / "refused", 2, cache=own / "cache")),
        "out": refusal_of(lambda: run_set_up("parts", data, own / "run", 2)),
    }
    if not engine.leads:
        os._exit(0)  # at any other status Lightning would end the first rank too, in a race with the lines below
    refusals["lost"] = refusal_of(lambda: engine.all_reduce({"x": torch.ones(1)}))
    (out / "refusals.json").write_text(json.dumps(refusals))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
