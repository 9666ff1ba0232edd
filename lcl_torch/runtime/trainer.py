"""Lightning's Trainer, set up for learners that add up their own sums."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy, Strategy

if TYPE_CHECKING:
    from lcl_torch.runtime.engine import Engine

# Ranks meet only at the end of a pass over the images, and one may get there long before another.
RANK_TIMEOUT = timedelta(hours=12)


class _KeepOnDevice(Strategy):
    """Lightning moves a module to the CPU after fitting it; the next step wants it where it is."""

    def teardown(self) -> None:
        pass


class _OneRank(_KeepOnDevice, SingleDeviceStrategy):
    pass


class _SummingRanks(_KeepOnDevice, DDPStrategy):
    """DDP's launcher and process group without its wrapper, which refuses a module of buffers."""

    def configure_ddp(self) -> None:
        pass


class _Idle(pl.LightningModule):
    def predict_step(self, batch: int) -> None:
        pass


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the banners and tips that Lightning prints for each of a run's many Trainers."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _trainer(engine: "Engine", several_ranks: bool) -> pl.Trainer:
    return pl.Trainer(
        accelerator=engine.hardware.device.type,
        devices=engine.devices,
        num_nodes=engine.num_nodes,
        strategy=_SummingRanks(timeout=RANK_TIMEOUT) if several_ranks else _OneRank(engine.hardware.device),
        # One rank needs no cluster, and looking for one can start MPI or trip over SLURM's variables.
        plugins=None if several_ranks else [LightningEnvironment()],
        max_epochs=1,
        barebones=True,
        use_distributed_sampler=False,
    )


def start_ranks(engine: "Engine") -> torch.device:
    """Launch the other ranks, or join those of torchrun or SLURM. Returns this rank's device."""
    with _quiet():
        trainer = _trainer(engine, several_ranks=True)
        trainer.predict(_Idle(), dataloaders=iter([0]), return_predictions=False)
    return trainer.strategy.root_device


def run_steps(engine: "Engine", module: pl.LightningModule, batches: Iterable[Any]) -> None:
    with _quiet():
        _trainer(engine, engine.world_size > 1).fit(module, train_dataloaders=batches)
