"""Lightning's part: Fabric starts the ranks, and on each a Trainer steps learners that all-reduce their own sums."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from lightning_fabric.strategies import DDPStrategy
from pytorch_lightning.strategies import SingleDeviceStrategy

from lcl_torch.errors import UserError

# Ranks meet only at the end of a pass over the images, and one may get there long before another.
RANK_TIMEOUT = timedelta(hours=12)

Report = Callable[[Mapping[str, float]], None]


class _KeepOnDevice(SingleDeviceStrategy):
    """Lightning moves a module to the CPU after fitting it; the next step wants it where it is."""

    def teardown(self) -> None:
        pass


class _KeepSigterm(pl.Callback):
    """Lightning answers SIGTERM by exiting with status 0, as if the run had finished. Put the caller's answer back."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():  # in others, Lightning sets no handler
            signal.signal(signal.SIGTERM, self.handler or signal.SIG_DFL)
            if trainer.received_sigterm:  # in the moment that Lightning's handler was in place
                signal.raise_signal(signal.SIGTERM)


class _ToDashboard(pl.loggers.Logger):
    """What callbacks log joins the learner's curves."""

    name = version = ""

    def __init__(self, report: Report) -> None:
        self.report = report

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.report({name: value for name, value in metrics.items() if name != "epoch"})

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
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


def start_ranks(accelerator: str, devices: int | list[int], nodes: int) -> torch.device:
    """Launch the other ranks, or join those of torchrun or SLURM. Returns this rank's device."""
    strategy = DDPStrategy(timeout=RANK_TIMEOUT)
    with _quiet():
        fabric = Fabric(accelerator=accelerator, strategy=strategy, devices=devices, num_nodes=nodes)
        assert strategy.cluster_environment
        _check_launch(strategy.cluster_environment, strategy.num_processes, nodes)
        fabric.launch()
    return fabric.device


def run_steps(
    device: torch.device,
    module: pl.LightningModule,
    batches: Iterable[Any],
    callbacks: Sequence[pl.Callback],
    report: Report,
) -> None:
    """Each rank has a Trainer of one device, since the learner itself all-reduces its sums."""
    services: dict[str, Any] = {"barebones": True}
    if callbacks:  # they may log, which a bare Trainer would pass over
        unused = ("enable_checkpointing", "enable_progress_bar", "enable_model_summary")
        services = {"logger": _ToDashboard(report), "log_every_n_steps": 1, **dict.fromkeys(unused, False)}
    with _quiet(), _interruptible():
        pl.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            strategy=_KeepOnDevice(device),
            plugins=[LightningEnvironment()],  # looking for a cluster can start MPI or trip over SLURM's variables
            callbacks=[_KeepSigterm(), *callbacks],
            max_epochs=1,
            use_distributed_sampler=False,
            **services,
        ).fit(module, train_dataloaders=batches)
