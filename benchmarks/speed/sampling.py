"""The Gibbs sampler beside the sequential one, on words drawn from the model itself."""

from collections.abc import Iterator
from dataclasses import replace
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

CLASSES, WORDS, SWEEPS = 12, 300, 40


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

    def peer() -> Tensor:
        slots, rng, state = start.clone(), numpy_rng("peer"), sequential_start(mixture, tokens, start)
        for _ in range(SWEEPS):
            sequential_sweep(*state, slots[0, 0].numpy(), rng.random(size))
        return slots

    def ours() -> Iterator[GibbsSampler]:
        """After each sweep."""
        sampler, chain = GibbsSampler(*on_device, settings.blocks), torch.arange(1, device=device)
        rng = torch.Generator(device).manual_seed(0)
        for _ in range(3 * SWEEPS):
            sampler.learn((chain, torch.rand(start.shape, generator=rng, device=device)))
            yield sampler

    slots = peer()
    level = float(log_joint(mixture, count(mixture, tokens, slots), tokens, slots))
    sweeps = next((done for done, sampler in enumerate(ours(), 1) if sampler.log_joint >= level), None)
    if sweeps is None:
        raise Unmatched(f"{3 * SWEEPS} sweeps did not reach the log joint of {SWEEPS} sequential ones")
    note = f"{size:,} words, {parts} parts: {sweeps} sweeps against {SWEEPS} sequential ones in numba, on one thread"
    return Race(lambda: list(islice(ours(), sweeps)), peer, note)
