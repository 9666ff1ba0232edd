"""The Gibbs sampler beside a sequential one in numba, on MSER words, each run to the same log joint.

python -m benchmarks.gibbs data=voc6x2 data.path=VOC2007 data.lists=LISTS [localizer.model.blocks=8]
"""

import math
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np
import torch

from lcl_torch import config
from lcl_torch.data.dataset import open_dataset
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import FeatureBank
from lcl_torch.papers.shared_parts import FixedParts, PartsLocalizer
from lcl_torch.papers.shared_parts.gibbs import Mixture, Tokens, count, log_joint
from lcl_torch.papers.shared_parts.sampler import GibbsSampler
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage

SETTLED = 10  # sweeps over which a log joint is averaged


@numba.njit(fastmath=True)
def _refresh(s: np.ndarray, extra: float, out: np.ndarray) -> None:
    """A part's Student t from its moments: mean, scaled inverse scatter, height and power."""
    kappa = s[0]
    mx, my, ratio = s[1] / kappa, s[2] / kappa, kappa / (kappa + 1)
    xx, xy, yy = s[4] - mx * s[1], s[5] - mx * s[2], s[8] - my * s[2]
    determinant = xx * yy - xy * xy
    out[0], out[1] = mx, my
    out[2], out[3], out[4] = ratio * yy / determinant, -2 * ratio * xy / determinant, ratio * xx / determinant
    out[5], out[6] = (kappa + extra - 1) * ratio / (2 * math.pi * math.sqrt(determinant)), -(kappa + extra + 1) / 2


@numba.njit(fastmath=True)
def sequential_sweep(tokens: tuple, counts: tuple, priors: tuple, slots: np.ndarray, uniform: np.ndarray) -> None:
    """One token after another. Only the two parts that a token leaves and joins are refreshed."""
    (word, group, position), (mixing, moments, words, sizes), (alpha, beta, extra) = tokens, counts, priors
    parts = len(sizes)
    t, cumulative, one = np.empty((parts, 7), np.float32), np.empty(parts), np.float32(1)  # densities as ours are
    for k in range(parts):
        _refresh(moments[k], extra, t[k])
    for i in range(len(word)):
        w, g, x, y = word[i], group[i], position[i, 0], position[i, 1]
        for sign in (-1.0, 1.0):
            if sign > 0:
                total = 0.0
                for k in range(parts):
                    dx, dy = np.float32(x) - t[k, 0], np.float32(y) - t[k, 1]
                    distance = t[k, 2] * dx * dx + t[k, 3] * dx * dy + t[k, 4] * dy * dy
                    density = t[k, 5] * math.exp(t[k, 6] * math.log(one + distance))
                    total += (mixing[g, k] + alpha) * (words[w, k] + beta) / (sizes[k] + beta * len(words)) * density
                    cumulative[k] = total
                slots[i] = min(np.searchsorted(cumulative, uniform[i] * total), parts - 1)
            k = slots[i]
            mixing[g, k] += sign
            words[w, k] += sign
            sizes[k] += sign
            for at, term in ((0, 1.0), (1, x), (2, y), (4, x * x), (5, x * y), (8, y * y)):
                moments[k, at] += sign * term
            _refresh(moments[k], extra, t[k])


def sequential_start(mixture: Mixture, tokens: Tokens, slots: torch.Tensor) -> tuple[tuple, tuple, tuple]:
    """The first three arguments of `sequential_sweep`, for one chain of one scene."""
    start = count(mixture, tokens, slots)
    arrays = tuple(column[0].numpy() for column in tokens[:3])
    counts = tuple(
        c.numpy() for c in (start.mixing[0, 0], start.moments[0, 0], start.words[0], start.sizes[0].double())
    )
    priors = (float(mixture.alpha[0, 0, 0]), mixture.beta, mixture.positions.nu - mixture.positions.kappa)
    return arrays, counts, priors


def compare(sampler: GibbsSampler, sweeps: int, stage: Stage, clock: Callable[[], float]) -> dict[str, float]:
    """Seconds of the peer's `sweeps`, and of ours until they reach its log joint. `sampler` has one chain."""
    mixture, tokens, slots = sampler.mixture, sampler.tokens, sampler.slots.clone()
    arrays, counts, priors = sequential_start(mixture, tokens, slots)
    sequential_sweep(tuple(a[:0] for a in arrays), counts, priors, slots[0, 0].numpy(), np.empty(0))  # compiles
    theirs, peer_seconds, rng = [], 0.0, stage.rng("peer")
    for _ in range(sweeps):
        began = clock()
        sequential_sweep(arrays, counts, priors, slots[0, 0].numpy(), rng.random(slots.shape[2]))
        peer_seconds += clock() - began
        theirs.append(float(log_joint(mixture, count(mixture, tokens, slots), tokens, slots)))

    ours, times, target = list[float](), [0.0], np.mean(theirs[-SETTLED:])
    while len(ours) < sweeps or (len(ours) < 3 * sweeps and np.mean(ours[-SETTLED:]) < target):
        began = clock()
        sampler.learn((torch.arange(1), torch.from_numpy(rng.random(slots.shape, np.float32))))
        times.append(times[-1] + clock() - began)
        ours.append(float(sampler.log_joint))  # off the clock, as the peer's is
    reached = np.flatnonzero(np.convolve(ours, np.ones(SETTLED) / SETTLED, "valid") >= target) + SETTLED
    return {
        "tokens": slots.numel(),
        "peer seconds": peer_seconds,
        "seconds, as many sweeps": times[sweeps],
        "seconds, same log joint": times[reached[0]] if len(reached) else math.inf,
        "nats a token behind": (target - np.mean(ours[sweeps - SETTLED : sweeps])) / slots.numel(),
    }


def main(overrides: list[str], seeds: int = 3) -> None:
    job = config.train_job(config.compose_config("train", ["experiment=parts_paper", "out=unused", *overrides]))
    localizer, engine = job.localizer, Engine.start("cpu")
    assert isinstance(localizer, PartsLocalizer) and isinstance(localizer.model, FixedParts)
    data = open_dataset(job.data.read("train"), engine)
    features = FeatureBank(data.images, Backbone(job.backbone, engine.hardware), engine, job.cache)
    # On one thread, processor time leaves out whatever else the machine is doing.
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    with tempfile.TemporaryDirectory() as state:
        corpus, pairs = localizer.read(features, data.tags, Stage(engine, Path(state)))
        for seed in range(seeds):
            sampler = localizer.model.sampler(corpus, data.tags, pairs, f"chain {seed}")
            figures = compare(sampler, localizer.model.sweeps, Stage(engine, seed=seed), clock)
            print(", ".join(f"{name}: {value:.5g}" for name, value in figures.items()))


if __name__ == "__main__":
    main(sys.argv[1:])
