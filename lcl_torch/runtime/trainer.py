"""Lightning's Trainer, set up for learners that add up their own sums."""

import logging
import os
import signal
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy, Strategy

from lcl_torch.errors import UserError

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


@contextmanager
def _interruptible() -> Iterator[None]:
    """Lightning answers Ctrl-C by ignoring the next one and exiting. Give callers their `KeyboardInterrupt`."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as ending:
        if not isinstance(ending.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise ending.__context__ from None


def _trainer(engine: "Engine", several_ranks: bool) -> pl.Trainer:
    trainer = pl.Trainer(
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
    # Lightning has no setting to leave signals alone. On SIGTERM it would exit with status 0, as if the run had
    # finished, and to agree on that its ranks wait for their GPUs in every step.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer


def _check_launch(cluster: ClusterEnvironment, devices: int, nodes: int) -> None:
    """Refuse launches that would wait for ranks which never come, or use fewer devices than were asked for."""
    asked = f"trainer.devices={devices} and trainer.num_nodes={nodes}"
    if isinstance(cluster, LightningEnvironment):
        if nodes > 1 and "MASTER_ADDR" not in os.environ:
            raise UserError(f"trainer.num_nodes={nodes} needs a launcher: start the command with torchrun or srun.")
        return
    if isinstance(cluster, SLURMEnvironment) and not {"SLURM_STEP_ID", "SLURM_STEPID"} & os.environ.keys():
        raise UserError(f"{asked} need a SLURM task for each device: put srun before the command.")
    if cluster.world_size() != devices * nodes:
        raise UserError(f"{asked} need a process for each device, but the launcher started {cluster.world_size()}.")
    try:
        cluster.validate_settings(devices, nodes)
    except ValueError as error:
        raise UserError(f"{asked} do not fit the launcher's settings: {error}") from error


def start_ranks(engine: "Engine") -> torch.device:
    """Launch the other ranks, or join those of torchrun or SLURM. Returns this rank's device."""
    with _quiet(), _interruptible():
        trainer = _trainer(engine, several_ranks=True)
        assert isinstance(trainer.strategy, DDPStrategy) and trainer.strategy.cluster_environment
        _check_launch(trainer.strategy.cluster_environment, trainer.num_devices, engine.num_nodes)
        trainer.predict(_Idle(), dataloaders=iter([0]), return_predictions=False)
    return trainer.strategy.root_device


def run_steps(engine: "Engine", module: pl.LightningModule, batches: Iterable[Any]) -> None:
    with _quiet(), _interruptible():
        _trainer(engine, engine.world_size > 1).fit(module, train_dataloaders=batches)
