"""`logger=`: a run's settings, curves and scores on a dashboard. Only the leading rank has one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lcl_torch.errors import UserError
from lcl_torch.outputs.dashboard_numbers import run_numbers
from lcl_torch.outputs.dashboard_settings import LoggerChoice, LoggerSettings, WandbSettings
from lcl_torch.outputs.dashboard_wandb import WandbDashboard, open_wandb
from lcl_torch.outputs.manifest import Manifest, files_below
from lcl_torch.outputs.results import Results

if TYPE_CHECKING:
    from lightning_fabric.loggers import Logger


class LightningDashboard:
    """An `Engine.dashboard`, through any of Lightning's loggers. They take numbers only."""

    def __init__(self, logger: "Logger") -> None:
        self._logger = logger

    def log_curves(self, learner: str, step: int, values: dict[str, float]) -> None:
        self._logger.log_metrics({f"{learner}/{name}": value for name, value in values.items()}, step)

    def log_results(self, results: Results) -> None:
        self._logger.log_metrics(run_numbers(results), 0)


OpenDashboard = WandbDashboard | LightningDashboard


def open_dashboard(
    choice: LoggerChoice, command: str, config: dict[str, Any], out: Path
) -> AbstractContextManager[OpenDashboard]:
    if isinstance(choice, WandbSettings):
        return open_wandb(choice, command, config, out)
    return _open_lightning(choice, config, out)


@contextmanager
def _open_lightning(
    choice: "LoggerSettings | Logger", config: dict[str, Any], out: Path
) -> Iterator[LightningDashboard]:
    logger = _created(choice, out) if isinstance(choice, LoggerSettings) else choice
    home = Path(logger.log_dir).absolute() if logger.log_dir else None
    ours = home if home and home.is_relative_to(out) and not home.exists() else None  # no file of the user's is there
    with suppress(NotImplementedError):  # as by Fabric's CSVLogger
        logger.log_hyperparams(config)
    try:
        yield LightningDashboard(logger)
    except BaseException:
        logger.finalize("failed")
        raise
    logger.finalize("success")
    if ours:
        Manifest(out).add(files_below(out, ours))


def _created(settings: LoggerSettings, out: Path) -> "Logger":
    options = {
        key: str(out) if (key, value) == ("save_dir", None) else value for key, value in settings.options.items()
    }
    try:
        return settings.kind(**options)
    except (ImportError, TypeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(f"The logger {settings.kind.__name__} cannot start: {cause}.") from error
