"""The collapsed Gibbs sampler of parts. A step is a sweep, and the ranks share out the chains."""

import math

import numpy as np
import torch
from torch import Tensor

from lcl_torch.papers.shared_parts.gibbs import Counts, Mixture, Tokens, count, log_joint, sweep
from lcl_torch.runtime.learner import Learner, Sums
from lcl_torch.runtime.stage import Stage

BLOCK_VALUES = 2**26  # the most odds, of tokens × slots × chains, that are held at once
STATE = ("slots", "mixing", "moments", "words")


class GibbsSampler(Learner):
    """`slots` [C, S, N] is where each chain starts. All arguments are on the device that it will run on."""

    slots: Tensor
    mixing: Tensor  # these three are the `Counts` of the slots
    moments: Tensor
    words: Tensor

    def __init__(self, mixture: Mixture, tokens: Tokens, slots: Tensor, blocks: int = 8) -> None:
        super().__init__()
        self.mixture, self.tokens, values = mixture, tokens, slots.numel() * mixture.alpha.shape[2]
        for name, value in zip(STATE, (slots.clone(), *count(mixture, tokens, slots)[:3]), strict=True):
            self.register_buffer(name, value)
        self.blocks = tokens.split(max(blocks, math.ceil(values / BLOCK_VALUES)))

    @property
    def counts(self) -> Counts:
        return Counts(self.mixing, self.moments, self.words)

    @property
    def log_joint(self) -> Tensor:
        """[C]. It takes a good part of a sweep's time, so it is computed only when asked for."""
        return log_joint(self.mixture, self.counts, self.tokens, self.slots)

    def fit(self, sweeps: int, stage: Stage, title: str = "Gibbs sweeps") -> "GibbsSampler":
        chains, shape, put = np.arange(len(self.slots)), self.slots.shape[1:], stage.hardware.put

        def load(own: np.ndarray, step: int) -> tuple[Tensor, Tensor]:
            uniform = stage.hardware.host_buffer((len(own), *shape), torch.float32)
            for chain, numbers in zip(own.tolist(), uniform.numpy(), strict=True):
                stage.rng(title, step, chain).random(dtype=np.float32, out=numbers)
            return put(torch.tensor(own)), put(uniform)

        return stage.fit(title, self, sweeps, lambda _: chains, load)

    def sums(self, batch: tuple[Tensor, Tensor]) -> Sums:
        """Sweep this rank's chains. The others are left at zero, so the all-reduce gathers them."""
        chains, uniform = batch
        whole = [getattr(self, name) for name in STATE]
        slots, mixing, moments, words = own = [value.index_select(0, chains) for value in whole]
        with torch.inference_mode():  # a sweep is many small operations, which this makes cheaper
            sweep(self.mixture, Counts(mixing, moments, words), self.blocks, slots, uniform)
        each = zip(STATE, whole, own, strict=True)
        return {name: torch.zeros_like(value).index_copy_(0, chains, part) for name, value, part in each}

    def update(self, sums: Sums, batch: tuple[Tensor, Tensor]) -> None:
        self._buffers.update(sums)
        if self.engine and self.engine.dashboard:
            self.curves = {"log_joint": self.log_joint.mean()}
