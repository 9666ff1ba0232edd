"""The three commands. They load torch only once the settings are known to be good."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from lcl_torch import config
from lcl_torch.errors import UserError

# Settings whose value is a path or a name of the user's own. It is taken as typed, whatever is in it.
TEXT_KEYS = {
    *("out", "run", "images", "cache", "detections", "backbone.weights", "localizer.proposals"),
    *("data.path", "data.root", "data.split", "data.image_column", "data.tag_column", "data.group_column"),
}


def train() -> None:
    _main("train", config.train_job)


def evaluate() -> None:
    _main("evaluate", config.evaluate_job)


def predict() -> None:
    _main("predict", config.predict_job)


def as_typed(argument: str, sweeping: bool) -> str:
    """Quote a path for Hydra, whose grammar rejects spaces, brackets, `=` and more."""
    key, _, value = argument.partition("=")
    already_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if key.lstrip("+") not in TEXT_KEYS or value in ("", "null") or already_quoted:
        return argument
    several = sweeping and key != "out" and not os.path.exists(value)  # noqa: PTH110 (False for any bad path)
    return f"{key}=" + ",".join(map(config.quoted, value.split(",") if several else [value]))


def _main(command: str, make_job: Callable[[DictConfig], object]) -> None:
    @hydra.main(str(config.CONF), command, version_base="1.3")
    def run(settings: DictConfig) -> None:
        with _one_sentence_errors():  # in here too, before Hydra adds lines of its own
            launch = HydraConfig.get()
            if launch.mode == RunMode.MULTIRUN and settings.out is not None:
                settings.out = (Path(str(settings.out)) / str(launch.job.num)).as_posix().replace("${", r"\${")
            job = make_job(settings)
            from lcl_torch import pipeline

            getattr(pipeline, command)(job)

    sweeping = bool({"-m", "--multirun"} & set(sys.argv))
    sys.argv[1:] = [as_typed(argument, sweeping) for argument in sys.argv[1:]]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints errors itself
    with _one_sentence_errors(), tempfile.TemporaryDirectory() as scratch:
        os.environ["LCL_SWEEP_SCRATCH"] = scratch
        run()


@contextmanager
def _one_sentence_errors() -> Iterator[None]:
    try:
        yield
    except config.CONFIG_ERRORS as error:
        _fail(config.explain(error))
    except UserError as error:
        _fail(error)
    except OSError as error:
        _fail(f"{error.filename or 'A file'} cannot be used: {error.strerror or error}.")
    except KeyboardInterrupt:
        _fail("Interrupted: give the same command again to go on from here.", status=130)


def _fail(reason: object, status: int = 1) -> None:
    # Every rank raises the same refusal; the first says it.
    if not isinstance(reason, UserError) or os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) == "0":
        print(f"Error: {reason}", file=sys.stderr)
    sys.exit(status)
