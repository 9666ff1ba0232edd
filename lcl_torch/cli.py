"""The commands. They load torch only once the settings are known to be good."""

import errno
import json
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig

from lcl_torch import config
from lcl_torch.errors import UserError
from lcl_torch.outputs.folder import CONFIG, METRICS
from lcl_torch.outputs.sweep import SweepTable, SweptRun
from lcl_torch.runtime.files import printable
from lcl_torch.runtime.process import spin_briefly

# Settings whose value is a path or a name of the user's own. It is taken as typed, whatever is in it.
TEXT_KEYS = {
    *("out", "run", "images", "boxes", "cache", "detections", "backbone.weights", "localizer.proposals"),
    *("data.path", "data.root", "data.split", "data.lists", "data.encoding", "data.tag_separator"),
    *("data.image_column", "data.tag_column", "data.presence_column", "data.group_column"),
    *("logger.project", "logger.entity", "logger.name", "logger.save_dir"),
    *("localizer.regions.weights", "detector.regions.weights", "localizer.model.weights"),
}
LIST_KEYS = {"export", "prompts", "data.classes", "data.background", "data.ignore"}  # lists of such names
ITEM = re.compile(r"""\s*(?:'[^']*'|"[^"]*")\s*(?=,|$)|[^,]+""")
SCORED = ("train", "evaluate", "predict")  # the commands that write metrics
LAUNCHES = "launches"  # in the `out` of a sweep
CLOSED_PIPE = 141  # the status that a shell gives to a program that SIGPIPE ended


def train() -> None:
    _main("train")


def evaluate() -> None:
    _main("evaluate")


def predict() -> None:
    _main("predict")


def export() -> None:
    _main("export")


def check() -> None:
    _main("check")


def cache() -> None:
    _main("cache")


def as_typed(argument: str, sweeping: bool) -> str:
    """Quote a path or a list of names for Hydra, whose grammar rejects spaces, brackets, `=` and more."""
    key, _, value = argument.partition("=")
    if value in ("", "null") or _is_quoted(value):
        return argument
    if key.lstrip("+") in TEXT_KEYS:
        several = sweeping and key not in ("out", "data.tag_separator") and not os.path.exists(value)  # noqa: PTH110
        return f"{key}=" + ",".join(map(config.quoted, value.split(",") if several else [value]))
    if key.lstrip("+") in LIST_KEYS:
        bracketed = value[0] + value[-1] in ("[]", "{}")
        lists = (value[1:-1].split("],[") if sweeping else [value[1:-1]]) if bracketed else [value]
        return f"{key}=" + ",".join(map(_quoted_list, lists))
    return argument


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def _quoted_list(items: str) -> str:
    """An item with a comma in it needs quotes of its own."""
    names = (name.strip() for name in ITEM.findall(items))
    return f"[{','.join(name if _is_quoted(name) else config.quoted(name) for name in names if name)}]"


def _main(command: str) -> None:
    @hydra.main(str(config.CONF), command, version_base="1.3")
    def run(settings: DictConfig) -> None:
        launch = HydraConfig.get()
        # A launcher's job hands its error to this process. Here it is caught before Hydra adds lines of its own.
        with nullcontext() if _has_launcher(typed) else _one_sentence_errors():
            if launch.mode == RunMode.MULTIRUN:
                _run_of_sweep(command, settings, typed, notes)
            else:
                config.execute(command, settings)

    sweeping = bool({"-m", "--multirun"} & set(sys.argv))
    typed = sys.argv[1:] = [as_typed(argument, sweeping) for argument in sys.argv[1:]]
    spin_briefly()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints errors itself
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C; a container's first process would ignore it
    with _one_sentence_errors(), _sweep_folder(typed if sweeping else []) as scratch:
        os.environ["LCL_SWEEP_SCRATCH"], notes = scratch, Path(scratch)
        config.prepare_groups(typed)
        run()
        _end_sweep(notes)


def _has_launcher(arguments: Sequence[str]) -> bool:
    return any(own.startswith("hydra/launcher=") and own != "hydra/launcher=basic" for own in arguments)


def _values(overrides: Iterable[str]) -> dict[str, str]:
    """By key, without Hydra's quotes."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return {own.key_or_group: str(own.value()).replace(r"\${", "${") for own in parsed}


def _sweep_folder(arguments: Sequence[str]) -> AbstractContextManager[str]:
    """For Hydra's own files. A launcher's jobs may run on other machines, and their logs should stay."""
    if not _has_launcher(arguments):
        return tempfile.TemporaryDirectory()
    out = _values(own for own in arguments if own.startswith("out=")).get("out")
    if out in (None, "", "None"):
        raise UserError("A launcher needs a folder for its logs that all its machines see: pass out=DIR.")
    (logs := Path(out).expanduser().absolute() / LAUNCHES).mkdir(parents=True, exist_ok=True)
    return nullcontext(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=logs))


def _run_of_sweep(command: str, settings: DictConfig, typed: Sequence[str], notes: Path) -> None:
    """It leaves a note for the table, since Hydra drops what a run returns."""
    launch, home, done = HydraConfig.get(), None, False
    if settings.get("out") is not None:
        home = Path(str(settings.out)).expanduser()
        out = home / str(launch.job.num)
        settings.out = out.as_posix().replace("${", r"\${")
        done = not settings.overwrite and _finished_with(out, config.resolve(settings))
        swept = [setting for setting in launch.overrides.task if setting not in typed]
        _say(f"{out}{' is finished already' if done else ''}: {' '.join(swept)}")
    if not done:
        out = config.execute(command, settings)
    if command in SCORED and _leads():
        run = SweptRun.read(launch.job.num, _values(launch.overrides.task), out)
        (notes / f"run-{run.number}.json").write_text(json.dumps({"home": home and str(home), "run": asdict(run)}))


def _end_sweep(folder: Path) -> None:
    if notes := [json.loads(file.read_bytes()) for file in folder.glob("run-*.json")]:
        table, home = SweepTable([SweptRun(**note["run"]) for note in notes]), notes[0]["home"]
        print(f"\n{table}")
        print(
            f"Every score is in {printable(str(table.write(Path(home))))}"
            if home
            else "With out=DIR, this is a CSV too."
        )


def _finished_with(out: Path, settings: config.Settings) -> bool:
    """So that a sweep that was interrupted goes on with the first run that it lacks."""
    if not ((out / METRICS).is_file() and (out / CONFIG).is_file()):
        return False
    return yaml.safe_load((out / CONFIG).read_bytes()) | {"versions": None} == settings | {"versions": None}


@contextmanager
def _one_sentence_errors() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            print(end="", flush=True)  # so that a closed pipe shows here, and not as Python ends
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(CLOSED_PIPE)
    except config.CONFIG_ERRORS as error:
        _fail(config.explain(error))
    except UserError as error:
        _fail(error)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail(f"The disk is full at {error.filename or 'a file'}: make room, and give the same command again.")
        _fail(f"{error.filename or 'A file'} cannot be used: {error.strerror or error}.")
    except KeyboardInterrupt:
        _fail("Interrupted: give the same command again to go on from here.", status=130)


def _leads() -> bool:
    return next((os.environ[name] for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID") if name in os.environ), "0") == "0"


def _say(text: str) -> None:
    """What every rank would say, the first says."""
    if _leads():
        print(text, file=sys.stderr)


def _fail(reason: object, status: int = 1) -> None:
    if isinstance(reason, UserError):
        _say(f"Error: {reason}")
    else:
        print(f"Error: {reason}", file=sys.stderr)
    sys.exit(status)
