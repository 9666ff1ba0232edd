"""The simplest learner: a sum over all batches and ranks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lcl_torch.runtime.learner import Learner, Sums


class Totals(Learner):
    """Adds up what a function gives for each batch. The keywords name the totals and give their shapes."""

    def __init__(self, measure: Callable[[Any], Sums], **shapes: tuple[int, ...]) -> None:
        super().__init__()
        self.measure = measure
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def sums(self, batch: Any) -> Sums:
        return self.measure(batch)

    def update(self, sums: Sums, batch: Any) -> None:
        for name, value in sums.items():
            self.get_buffer(name).add_(value)

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)
