"""Run by test_ranks.py with a number of ranks: learners on uneven shares, and a sharded pass."""

import sys
from pathlib import Path

import numpy as np
import torch

from lcl_torch.learners.base import Totals
from lcl_torch.learners.kmeans import GroupedPoints, OnlineKMeans
from lcl_torch.learners.linear import BagClassifier, Bags
from lcl_torch.learners.network import NetworkLearner
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage

engine, out = Engine.start("cpu", devices=int(sys.argv[1]), precision="32-true"), Path(sys.argv[2])
stage = Stage(engine, out / "state").then("test")
torch.manual_seed(0)
x, group, rows = torch.randn(9, 30, 6), torch.arange(9) % 2, torch.arange(2)


def draw(step):
    """Batches of 1 to 5 items: uneven, and at times leaving a rank with none."""
    return stage.rng(step).choice(9, 1 + step % 5, replace=False)


def points(items, step):
    return GroupedPoints(x[items], torch.ones(len(items), 30), group[items], rows)


def bags(items, step):
    positive = group[items, None] == rows
    return Bags(x[items], torch.ones(len(items), 30, dtype=torch.bool), torch.stack([positive, ~positive]).float(), rows)


network = torch.nn.Linear(6, 1)
descent = NetworkLearner(network, lambda items: {"loss": (network(x[items]) - 1).square().sum()}, 10, 0.1, 0.1)
seen = Totals(lambda items: {"seen": torch.bincount(torch.tensor(items), minlength=9)}, seen=(9,))
squares = stage.map("map", np.arange(7), lambda chunk: chunk, lambda chunk: [{"x": i**2} for i in chunk], 3)
results = {
    "centres": stage.fit("k-means", OnlineKMeans(x[:2, :4]), 10, draw, points).centres,
    "models": stage.fit("linear", BagClassifier(2, 6, 10, 1.0, 0.01, 0.2), 10, draw, bags).models,
    "network": stage.fit("network", descent, 10, draw, lambda items, _: items).network.weight,
    "seen": stage.fit("count", seen, 10, draw, lambda items, _: items)["seen"],
    "squares": torch.tensor([int(record["x"]) for record in squares.each(range(7))]),
}
torch.save(results, out / f"{engine.rank}.pt")
