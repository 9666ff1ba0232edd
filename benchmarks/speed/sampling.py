"""The Gibbs sampler beside the sequential one, on a data set's words or on words drawn from the model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.speed.inputs import Bench
from benchmarks.speed.sequential import sequential_start, sequential_sweep
from benchmarks.speed.timing import Race, Unmatched
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import FeatureBank
from lcl_torch.papers.shared_parts.gibbs import Mixture, Tokens, count, log_joint
from lcl_torch.papers.shared_parts.sampler import GibbsSampler
from lcl_torch.runtime.seeds import numpy_rng
from lcl_torch.runtime.stage import Stage

CLASSES, WORDS = 12, 300
CONVERGED = 100  # sweeps of the run that sets the level

Problem = tuple[Mixture, Tokens, Tensor]  # and the slots to start from


def drawn_tokens(size: int, parts: int) -> Tokens:
    rng = numpy_rng("words")

    def pick(odds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A column for each of `rows`. The rows' distributions lie end to end, so one search serves them all."""
        cells = np.searchsorted(odds.cumsum(), rows + rng.random(size))
        return (cells - rows * odds.shape[1]).clip(0, odds.shape[1] - 1)

    group = rng.integers(CLASSES, size=size)
    part = pick(rng.dirichlet(np.full(parts, 0.3), CLASSES), group)
    word = pick(rng.dirichlet(np.full(WORDS, 0.1), parts), part)
    position = (rng.uniform(-0.35, 0.35, (parts, 2))[part] + rng.normal(0, 0.1, (size, 2))).clip(-0.5, 0.5)
    ones = np.ones(size, np.float32)
    return Tokens(*(torch.from_numpy(column)[None] for column in (word, group, position, ones, ones)))


def drawn_problem(bench: Bench, settings: Any, large: bool) -> Problem:
    size = (2_000_000 if bench.hardware.on_gpu else 50_000) if large else 5_000
    parts = settings.parts_per_class * CLASSES
    tokens, alpha = drawn_tokens(size, parts), torch.full((1, CLASSES, parts), settings.alpha / parts)
    mixture = Mixture(alpha, tokens.word[:, :0], WORDS, parts, settings.beta, settings.positions)
    return mixture, tokens, torch.from_numpy(numpy_rng("start").integers(parts, size=(1, 1, size)))


def real_problem(bench: Bench, localizer: Any, large: bool) -> Problem:
    """The localizer's own start, on the MSER words of the data's images."""
    data = bench.dataset(bench.images or (250 if large else 40))
    features = FeatureBank(data.images, Backbone(bench.defaults("backbone"), bench.hardware), bench.engine, None)
    stage = Stage(bench.engine, bench.scratch / "state").then("words", data.images.digests)
    corpus, pairs = localizer.read(features, data.tags, stage)
    sampler = localizer.model.sampler(corpus, data.tags, pairs, "start")
    return sampler.mixture, sampler.tokens, sampler.slots


def moved(problem: Problem, device: torch.device | str) -> Problem:
    mixture, tokens, slots = problem
    mixture = replace(mixture, alpha=mixture.alpha.to(device), owned=mixture.owned.to(device))
    return mixture, Tokens(*(column.to(device) for column in tokens)), slots.to(device)


def gibbs(bench: Bench, large: bool) -> Race:
    localizer = bench.defaults("localizer", "localizer=parts_paper")
    problem = real_problem(bench, localizer, large) if bench.data else drawn_problem(bench, localizer.model, large)
    (mixture, tokens, start), on_device = moved(problem, "cpu"), moved(problem, bench.hardware.device)
    size, parts = start.numel(), mixture.parts

    def peer() -> Iterator[Tensor]:
        """The slots after each sweep."""
        slots, rng, state = start.clone(), numpy_rng("peer"), sequential_start(mixture, tokens, start)
        while True:
            sequential_sweep(*state, slots[0, 0].numpy(), rng.random(size))
            yield slots

    def ours(sweeps: int) -> GibbsSampler:
        return GibbsSampler(*on_device, localizer.model.blocks).fit(sweeps, Stage(bench.engine))

    def joint(slots: Tensor) -> float:
        return float(log_joint(mixture, count(mixture, tokens, slots), tokens, slots))

    first, theirs = joint(start), [joint(slots) for slots in islice(peer(), CONVERGED)]
    level = first + 0.95 * (theirs[-1] - first)
    needed = next(done for done, reached in enumerate(theirs, 1) if reached >= level)
    sampler = ours(1)
    while sampler.log_joint < level:
        if sampler.steps_done == CONVERGED:
            raise Unmatched(f"{CONVERGED} sweeps did not reach the log joint of {needed} sequential ones")
        sampler.fit(sampler.steps_done + 1, Stage(bench.engine))
    note = f"{size:,} words, {parts} parts: {sampler.steps_done} sweeps against {needed} sequential ones in numba"
    return Race(partial(ours, sampler.steps_done), lambda: list(islice(peer(), needed)), note)
