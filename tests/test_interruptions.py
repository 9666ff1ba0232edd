"""Signals, damage and rivals. tests/test_pipeline.py has the runs that fail halfway."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import lcl_torch
from benchmarks.scale import kills
from benchmarks.scale.commands import TINY as TINY_COMMAND
from benchmarks.scale.growth import write_squares
from lcl_torch import cli
from lcl_torch.learners.base import Totals
from lcl_torch.outputs import folder
from lcl_torch.runtime.store import ArrayStore
from tests.conftest import TINY


def count_steps(stage, during=lambda: None):
    def measure(_):
        during()
        return {"steps": torch.ones(())}

    return stage.fit("count", Totals(measure, steps=()), 3, lambda _: np.arange(1), lambda items, _: items)["steps"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_training_reaches_the_caller(stage, number):
    before = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            count_steps(stage, lambda: signal.raise_signal(number))
        assert signal.getsignal(number) is signal.default_int_handler
        assert count_steps(stage, lambda: signal.getsignal(number) is signal.default_int_handler or pytest.fail()) == 3
    finally:
        signal.signal(number, before)


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content.replace(b"\x08@", b"\x09@")])
def test_a_damaged_snapshot_is_trained_again_and_scratch_is_removed(stage, damage):
    count_steps(stage)
    saved = stage.path("count.pt")
    assert damage(saved.read_bytes()) != saved.read_bytes()  # the second changes the total, a float64 3.0
    saved.write_bytes(damage(saved.read_bytes()))
    saved.with_name(".4242.count.pt").touch()
    assert count_steps(stage) == 3
    assert list(saved.parent.iterdir()) == [saved]


def test_a_second_run_in_the_same_folder_is_refused(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "LOCK_SECONDS", 0)
    with folder.claimed(tmp_path), pytest.raises(lcl_torch.UserError, match="Another run is working"):
        lcl_torch.train(demo, out=tmp_path, **TINY)
    with folder.claimed(tmp_path) as resumes:
        assert not resumes


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named(tmp_path, capsys):
    store = ArrayStore(tmp_path)
    store._own.with_suffix(".data").symlink_to("/dev/full")
    with pytest.raises(SystemExit) as ending, cli._one_sentence_errors():
        store.append(["a"], [{"x": np.zeros(3)}])
    assert ending.value.code == 1
    assert f"The disk is full at {tmp_path}" in capsys.readouterr().err
    assert not list(tmp_path.glob("*.index"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_killed_commands_go_on_to_the_same_result(tmp_path):
    write_squares(tmp_path / "images", 24, classes=3)
    settings = [f"data.path={tmp_path / 'images'}", *TINY_COMMAND, *kills.BRIEF_TRAINING, "report=false"]
    outcome = kills.kill_often("train", settings, tmp_path / "runs", 3)
    assert outcome["same_result"] == 3
    assert not any(ending.endswith("status 0") for ending in outcome["endings"])
