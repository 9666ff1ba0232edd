import csv
import json
import os
import re
import select
import shlex
import socket
from contextlib import suppress
from pathlib import Path

import pytest
import pytorch_lightning as pl
import yaml

import lcl_torch
from lcl_torch.outputs.dashboard_settings import WandbSettings
from lcl_torch.outputs.dashboard_wandb import WandbDashboard, open_wandb
from tests.conftest import TINY, TINY_BACKBONE, overrides
from tests.outputs_support import files_in, read_json, run_command

QUICK = {
    **TINY_BACKBONE,
    "experiment": "tags_only",
    "localizer.sweeps": 2,
    "detector": "head_quick",
    "detector.steps": 4,
    "detector.composites": 2,
    "refiners": [],
    "held_out": 0,
    "audit": "none",
    "report": False,
}


class Watcher(pl.Callback):
    """Logs a number of its own, and can stop the head."""

    def __init__(self, stop_at=None):
        self.stop_at, self.steps = stop_at, []

    def on_train_batch_end(self, trainer, learner, *_):
        if learner.title == "detection head":
            self.steps.append(learner.steps_done)
            learner.log("twice", 2 * learner.curves["class_loss"])
            trainer.should_stop = learner.steps_done == self.stop_at


def csv_rows(file):
    with file.open() as lines:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(lines)]


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Nobody is logged in, and this socket stands for wandb's server and for a proxy to any other."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        for name in [name for name in os.environ if name.upper().startswith(("WANDB_", "NO_PROXY"))]:
            monkeypatch.delenv(name)
        for name in ("WANDB_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{listening.getsockname()[1]}")
        for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            monkeypatch.setenv(name, str(tmp_path / name))
        monkeypatch.chdir(tmp_path)
        yield listening


def test_wandb_logs_offline_without_a_prompt_or_a_connection(demo, server, tmp_path, capsys):
    run = lcl_torch.train(demo, out=tmp_path / "run", logger="wandb", **TINY, **{"logger.images": 3})
    assert not (run / "state").exists()
    assert {name for name in os.environ if name.startswith("WANDB_")} == {
        f"WANDB_{name}" for name in ("BASE_URL", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR")
    }
    assert "wandb sync" in capsys.readouterr().err
    (logged,) = run.glob("wandb/offline-run-*")
    stream = next(logged.glob("*.wandb")).read_bytes()
    for name in ("test_vit", "/class_loss", "/step", "localizer/corloc", "stages/detector/seconds"):
        assert name.encode() in stream
    table = json.loads(next(logged.rglob("per_class*.table.json")).read_text())
    assert [row[0] for row in table["data"]] == ["ball", "crate", "kite", "star"]
    assert "detector/corloc" in table["columns"]
    assert len(list(logged.rglob("*.jpg"))) == 3
    layers = [json.loads(file.read_text())["box_data"] for file in logged.rglob("*.boxes2D.json")]
    assert len(layers) == 6 and all(0 <= edge <= 1 for own in layers for edge in own[0]["position"].values())

    lcl_torch.train(demo, out=run, overwrite=True, **TINY)
    assert not [name for name in files_in(run) if name.startswith("wandb")]
    import wandb

    wandb.teardown()  # its service would send what it has as it ends
    assert select.select([server], [], [], 0)[0] == []


@pytest.mark.parametrize(("mode", "asked"), [("auto", None), ("offline", "offline")])
def test_a_login_is_used_unless_told_otherwise_and_a_failure_is_one_sentence(
    server, tmp_path, monkeypatch, mode, asked
):
    import wandb

    def init(**options):
        raise wandb.Error(f"mode {options['mode']}\nand a second line")

    monkeypatch.setattr(wandb, "login", lambda **options: options["prompt"] is False)
    monkeypatch.setattr(wandb, "init", init)
    with pytest.raises(lcl_torch.UserError, match=rf"^logger=wandb cannot start \(mode {asked}\): .*\.$"):
        WandbDashboard(WandbSettings("tests", None, None, mode, 0), "train", {}, tmp_path)


def test_a_resumed_run_continues_its_wandb_run_and_other_settings_start_another(server, tmp_path, capsys):
    import wandb

    def start(config, interrupted):
        with suppress(KeyboardInterrupt), open_wandb(settings, "train", config, tmp_path / "a run") as dashboard:
            ids.append(dashboard._run.id)
            assert dashboard._run.settings.resume == "allow"
            if interrupted:
                raise KeyboardInterrupt

    settings, ids = WandbSettings("tests", None, None, "offline", 0), []
    start({"seed": 0, "trainer": {"devices": 1}}, interrupted=True)
    start({"seed": 1, "trainer": {"devices": 1}}, interrupted=True)
    start({"seed": 0, "trainer": {"devices": 2}}, interrupted=False)
    wandb.teardown()
    assert ids[0] == ids[2] != ids[1]
    starts = sorted(map(str, tmp_path.glob(f"a run/wandb/offline-run-*-{ids[0]}")))
    assert shlex.split(capsys.readouterr().err.partition("wandb sync")[2]) == starts != []


def test_csv_has_curves_scores_and_what_a_callback_logs(demo, tmp_path):
    watcher = "+callbacks.own._target_=tests.test_dashboard.Watcher"
    assert run_command("train", f"data.path={demo}", f"out={tmp_path}", "logger=csv", watcher, *overrides(QUICK)) == 0
    rows = csv_rows(tmp_path / "csv/version_0/metrics.csv")
    losses, twice = (
        {row["step"]: row[key] for row in rows if key in row}
        for key in ("detection head/class_loss", "detection head/twice")
    )
    assert list(losses) == [1, 2, 3, 4] and twice == pytest.approx({step: 2 * loss for step, loss in losses.items()})
    assert rows[-1]["detector/corloc"] == read_json(tmp_path / "metrics.json")["detector"]["corloc"]["mean"]
    assert yaml.safe_load((tmp_path / "csv/version_0/hparams.yaml").read_text())["detector"]["steps"] == 4


def test_tensorboard_reads_an_evaluation_which_the_next_one_replaces(tiny_run, demo, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for _ in range(2):
        lcl_torch.evaluate(tiny_run, demo, out=tmp_path, logger="tensorboard", overwrite=True, report=False)
    (logged,) = (tmp_path / "tensorboard").iterdir()
    (point,) = EventAccumulator(str(logged)).Reload().Scalars("detector/ap")
    assert point.value == pytest.approx(read_json(tmp_path / "metrics.json")["detector"]["ap"]["mean"])


def test_objects_are_taken_and_a_run_that_a_callback_stops_goes_on(demo, tmp_path):
    logger, stopping, watching = pl.loggers.CSVLogger(tmp_path / "own"), Watcher(stop_at=3), Watcher()
    with pytest.raises(lcl_torch.UserError, match="stopped the detection head at step 3 of 4"):
        lcl_torch.train(demo, out=tmp_path / "run", callbacks=[stopping], logger=logger, **QUICK)
    run = lcl_torch.train(demo, out=tmp_path / "run", callbacks=[watching], logger=logger, **QUICK)
    assert (stopping.steps, watching.steps) == ([1, 2, 3], [4])
    rows = csv_rows(Path(logger.log_dir) / "metrics.csv")
    assert [row["step"] for row in rows if "detection head/twice" in row] == [1, 2, 3, 4]
    assert yaml.safe_load((run / "config.yaml").read_text())["logger"] == {"object": "CSVLogger"}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("logger._target_=no_such.Logger", "cannot be imported"),
        ("logger._target_=pathlib.Path", "takes a Lightning logger"),
        ("logger=csv +logger.colour=red", "CSVLogger cannot start: .*colour"),
        ("+callbacks.a.interval=3", "callbacks.a names no class"),
        ("+callbacks.a._target_=pytorch_lightning.callbacks.ModelCheckpoint", "saves its state"),
    ],
)
def test_a_wrong_logger_or_callback_is_one_sentence(demo, tmp_path, capsys, settings, reason):
    assert run_command("train", f"data.path={demo}", f"out={tmp_path}", *overrides(QUICK), *settings.split()) == 1
    assert re.match(f"Error: .*{reason}", capsys.readouterr().err.splitlines()[-1])
