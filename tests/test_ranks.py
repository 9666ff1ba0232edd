"""Two gloo ranks on the CPU against one."""

import json
import os
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist

import lcl_torch
from lcl_torch.data.demo import write_demo
from lcl_torch.runtime import ranks
from tests.conftest import ROOT, TINY, command, overrides
from tests.test_pipeline import boxes_of, metrics_of
from tests.two_ranks import SET_UPS, run_learners, run_set_up

ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
EXACT = {**TINY, "trainer.accelerator": "cpu", "trainer.precision": "32-true"}


@pytest.fixture(scope="module")
def one_rank(demo, tmp_path_factory):
    return lcl_torch.train(demo, out=tmp_path_factory.mktemp("one"), **EXACT)


def assert_same_boxes(run, expected):
    ours, theirs = boxes_of(run), boxes_of(expected)
    assert [box[:2] for box in ours] == [box[:2] for box in theirs]
    np.testing.assert_allclose([box[2] for box in ours], [box[2] for box in theirs], atol=0.5)


@pytest.fixture(scope="module")
def few_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    write_demo(folder, {"train": 13})
    return folder


@pytest.fixture(scope="module")
def launched(few_images, tmp_path_factory):
    out = tmp_path_factory.mktemp("two")
    line = [sys.executable, ROOT / "tests" / "two_ranks.py", few_images, out]
    subprocess.run(line, check=True, timeout=600, env=os.environ | ENVIRONMENT)
    return out


def test_learners_agree_with_one_rank_to_rounding(launched, engine, tmp_path):
    alone, first, second = run_learners(engine, tmp_path), *(torch.load(launched / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone)
    assert alone["seen"].sum() == 30
    assert alone["squares"].tolist() == [number**2 for number in range(7)]


@pytest.mark.parametrize("name", SET_UPS)
def test_every_localizer_agrees_with_one_rank(launched, few_images, tmp_path, name):
    assert metrics_of(launched / name)["ranks"] == 2
    assert_same_boxes(launched / name, run_set_up(name, few_images, tmp_path, 1, cache=launched / "cache"))


def test_folders_that_are_not_shared_and_lost_ranks_are_named(launched):
    refusals = json.loads((launched / "refusals.json").read_text())
    for setting in ("cache", "out"):
        assert f"pass {setting}=DIR on a file system that all nodes share" in refusals[setting]
    assert "Another rank has stopped" in refusals["lost"]
    assert not list(launched.rglob(".probe*"))


def test_a_rank_ends_when_the_rank_that_started_it_dies(engine, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(ranks, "WATCH_SECONDS", 0.01)
    monkeypatch.setattr(ranks, "os", SimpleNamespace(getpid=os.getpid, getppid=os.getpid, _exit=lambda _: ended.set()))
    with ranks.ending_with_launcher(engine):
        assert not ended.wait(0.05)
        ranks.os.getppid = lambda: -1
        assert ended.wait(60)


SLURM = {"SLURM_JOB_NAME": "job", "SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}


@pytest.mark.parametrize(
    ("environment", "trainer", "advice"),
    [
        ({}, {"num_nodes": 2}, "needs a launcher"),
        (SLURM, {"devices": 2}, "put srun before"),
        (SLURM | {"SLURM_STEP_ID": "0"}, {"devices": 2}, "the launcher started 1"),
        ({"TORCHELASTIC_RUN_ID": "run", "WORLD_SIZE": "2"}, {}, "torchrun started 2 processes"),
    ],
)
def test_a_launch_that_would_hang_or_idle_is_refused(demo, tmp_path, monkeypatch, environment, trainer, advice):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    monkeypatch.setattr(dist, "init_process_group", lambda *_, **__: pytest.fail("the launch went ahead"))
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(lcl_torch.UserError, match=advice):
        lcl_torch.train(demo, out=tmp_path, trainer={"accelerator": "cpu", **trainer})


def test_a_sweep_on_two_ranks_with_a_cold_cache(demo, one_rank, tmp_path):
    paths = [f"data.path={demo}", f"out={tmp_path / 'sweep'}", f"cache={tmp_path / 'cache'}"]
    done = command("train", "-m", *paths, *overrides(EXACT), "trainer.devices=2", "seed=0,1", env=ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    first, second = sorted((tmp_path / "sweep").glob("*/metrics.json"))
    assert metrics_of(first.parent)["ranks"] == metrics_of(second.parent)["ranks"] == 2
    assert [sum(metrics_of(run.parent)["features_computed"].values()) for run in (first, second)] == [80, 0]
    assert len(list((tmp_path / "cache").glob("*/*.data"))) == 4  # two kinds of feature, from two ranks
    assert_same_boxes(first.parent, one_rank)


def test_two_nodes_under_torchrun(demo, one_rank, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    train = [ROOT / "train.py", f"data.path={demo}", f"out={tmp_path}", *overrides(EXACT), "trainer.num_nodes=2"]
    nodes = [
        subprocess.Popen(
            [*launch, f"--master-port={port}", f"--node-rank={node}", *train], env=os.environ | ENVIRONMENT
        )
        for node in range(2)
    ]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert metrics_of(tmp_path)["ranks"] == 2
    assert_same_boxes(tmp_path, one_rank)


def test_a_refusal_ends_both_ranks_with_one_message(tmp_path):
    paths = [f"data.path={tmp_path / 'absent'}", f"out={tmp_path / 'run'}"]
    done = command("train", *paths, *overrides(EXACT), "trainer.devices=2", env=ENVIRONMENT)
    assert done.returncode != 0
    assert done.stderr.count("does not exist") == 1
    assert "Traceback" not in done.stderr
