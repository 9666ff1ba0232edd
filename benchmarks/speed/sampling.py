"""The Gibbs sampler beside the sequential one, on words drawn from the model itself."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from benchmarks.gibbs import sequential_start, sequential_sweep
from benchmarks.speed.inputs import Bench
from benchmarks.speed.timing import Race, Unmatched
from lcl_torch.papers.shared_parts.gibbs import Mixture, Tokens, count, log_joint
from lcl_torch.papers.shared_parts.sampler import GibbsSampler
from lcl_torch.runtime.seeds import numpy_rng
from lcl_torch.runtime.stage import Stage

CLASSES, WORDS = 12, 300
CONVERGED = 100  # sweeps of the run that sets the level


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


def gibbs(bench: Bench, large: bool) -> Race:
    settings, device = bench.defaults("localizer", "localizer=parts_paper").model, bench.hardware.device
    size = (2_000_000 if bench.hardware.on_gpu else 50_000) if large else 5_000
    parts = settings.parts_per_class * CLASSES
    tokens, alpha = drawn_tokens(size, parts), torch.full((1, CLASSES, parts), settings.alpha / parts)
    mixture = Mixture(alpha, tokens.word[:, :0], WORDS, parts, settings.beta, settings.positions)
    start = torch.from_numpy(numpy_rng("start").integers(parts, size=(1, 1, size)))
    on_device = (
        replace(mixture, alpha=alpha.to(device), owned=mixture.owned.to(device)),
        Tokens(*(column.to(device) for column in tokens)),
        start.to(device),
    )

    def peer() -> Iterator[Tensor]:
        """The slots after each sweep."""
        slots, rng, state = start.clone(), numpy_rng("peer"), sequential_start(mixture, tokens, start)
        while True:
            sequential_sweep(*state, slots[0, 0].numpy(), rng.random(size))
            yield slots

    def ours(sweeps: int) -> GibbsSampler:
        return GibbsSampler(*on_device, settings.blocks).fit(sweeps, Stage(bench.engine))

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
