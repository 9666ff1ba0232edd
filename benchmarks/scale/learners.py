"""Online k-means and pLSA on uneven shares of random data. Arguments: the number of ranks, and a file to write."""

import sys

import numpy as np
import torch

from lcl_torch.learners.kmeans import GroupedPoints, OnlineKMeans
from lcl_torch.learners.plsa import OnlinePLSA
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage

SETS, POINTS, WIDTH, GROUPS, K, STEPS, BATCH = 200, 100, 64, 4, 30, 30, 15


def main(ranks: str, file: str) -> None:
    stage = Stage(Engine.start("cpu", devices=int(ranks), precision="32-true"))
    x = torch.from_numpy(stage.rng("points").gamma(0.3, size=(SETS, POINTS, WIDTH))).float()

    def draw(step: int) -> np.ndarray:
        return stage.rng(step).choice(SETS, BATCH, replace=False)

    def load(sets: np.ndarray, _: int) -> GroupedPoints:
        return GroupedPoints(x[sets], torch.ones(len(sets), POINTS), torch.tensor(sets % GROUPS), torch.arange(GROUPS))

    centres = stage.fit("k-means", OnlineKMeans(x[:GROUPS, :K]), STEPS, draw, load).centres
    topics = stage.fit("pLSA", OnlinePLSA(x[:GROUPS, :K]), STEPS, draw, load).topics
    if stage.engine.leads:
        np.savez(file, kmeans=centres.numpy(), plsa=topics.numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
