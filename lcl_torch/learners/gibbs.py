"""The collapsed Gibbs sampler of parts. A step is a sweep, and the ranks share out the chains."""

import math

import numpy as np
import torch
from torch import Tensor

from lcl_torch.learners.base import Learner, Sums
from lcl_torch.ops.gibbs import Counts, Mixture, Tokens, count, log_joint, sweep
from lcl_torch.runtime.stage import Stage

BLOCK_VALUES = 2**26  # the most odds, of tokens × slots × chains, that are held at once


class GibbsSampler(Learner):
    """`slots` [C, S, N] is where each chain starts. All arguments are on the device that it will run on."""

    slots: Tensor
    log_joint: Tensor  # [C], after the latest sweep

    def __init__(self, mixture: Mixture, tokens: Tokens, slots: Tensor, blocks: int = 8) -> None:
        super().__init__()
        self.mixture, self.tokens = mixture, tokens
        self.blocks = tokens.split(max(blocks, math.ceil(slots.numel() * mixture.alpha.shape[2] / BLOCK_VALUES)))
        self.register_buffer("slots", slots.clone())
        self.register_buffer("log_joint", slots.new_zeros(len(slots), dtype=torch.float64))

    @property
    def counts(self) -> Counts:
        return count(self.mixture, self.tokens, self.slots)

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
        slots = self.slots[chains]
        with torch.inference_mode():  # a sweep is many small operations, which this makes cheaper
            counts = count(self.mixture, self.tokens, slots)
            sweep(self.mixture, counts, self.blocks, slots, uniform)
            joint = log_joint(self.mixture, counts, self.tokens, slots)
        return {
            "slots": torch.zeros_like(self.slots).index_copy_(0, chains, slots),
            "log_joint": torch.zeros_like(self.log_joint).index_copy_(0, chains, joint),
        }

    def update(self, sums: Sums, batch: tuple[Tensor, Tensor]) -> None:
        self.slots, self.log_joint = sums["slots"], sums["log_joint"]
        self.curves = {"log_joint": self.log_joint.mean()}
