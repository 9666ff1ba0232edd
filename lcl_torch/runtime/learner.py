"""Every learner is: sums over a batch, an all-reduce, an update."""

from collections.abc import Callable, Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from lcl_torch.runtime.engine import Engine

Sums = dict[str, Tensor]


class Learner(pl.LightningModule):
    """Offline, online and multi-GPU training are one batch, many batches and many ranks of this."""

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.title, self.steps_done = "", 0
        self.curves: dict[str, Tensor] = {}  # the latest step's values, for dashboards
        self.engine: Engine | None = None
        self.after_step: Callable[[], None] | None = None

    def sums(self, batch: Any) -> Sums:
        """Sufficient statistics or gradients of this rank's share. Their shapes must not depend on it."""
        raise NotImplementedError

    def update(self, sums: Sums, batch: Any) -> None:
        """Apply the sums of all ranks. Of `batch`, use only what is the same on every rank."""
        raise NotImplementedError

    def learn(self, batch: Any, counts: bool = True) -> None:
        """One step. A batch that does not count only keeps this rank in step with the others."""
        with torch.no_grad():
            sums = self.sums(batch)
            if not counts:
                sums = {name: torch.zeros_like(value) for name, value in sums.items()}
            self.update(self.engine.all_reduce(sums) if self.engine else sums, batch)
        self.steps_done += 1

    def report(self, values: Mapping[str, Tensor | float]) -> None:
        """Put values on the dashboard, if there is one, as of the current step."""
        if self.engine and self.engine.dashboard and values:
            numbers = {name: float(value) for name, value in values.items()}
            self.engine.dashboard.log_curves(self.title, self.steps_done, numbers)

    def snapshot(self) -> dict[str, Any]:
        """All that is needed to go on exactly: tensors and plain values only."""
        return {"steps_done": self.steps_done, "state": self.state_dict()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.steps_done = snapshot["steps_done"]
        self.load_state_dict(snapshot["state"])

    def training_step(self, batch: tuple[Any, bool]) -> None:
        self.learn(*batch)
        if self.after_step:
            self.after_step()

    def configure_optimizers(self) -> None:
        return None

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # the loader has put it there
