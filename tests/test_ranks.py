"""Two gloo ranks on the CPU against one."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import lcl_torch
from tests.conftest import ROOT, TINY, command, overrides
from tests.test_pipeline import boxes_of, metrics_of

ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
EXACT = {**TINY, "trainer.accelerator": "cpu", "trainer.precision": "32-true"}


@pytest.fixture(scope="module")
def one_rank(demo, tmp_path_factory):
    return lcl_torch.train(demo, out=tmp_path_factory.mktemp("one"), **EXACT)


def assert_same_boxes(run, expected):
    ours, theirs = boxes_of(run), boxes_of(expected)
    assert [box[:2] for box in ours] == [box[:2] for box in theirs]
    np.testing.assert_allclose([box[2] for box in ours], [box[2] for box in theirs], atol=0.5)


def test_learners_agree_with_one_rank_to_rounding(tmp_path):
    for ranks in "12":
        (tmp_path / ranks).mkdir()
        line = [sys.executable, ROOT / "tests" / "two_ranks.py", ranks, tmp_path / ranks]
        subprocess.run(line, check=True, timeout=300, env=os.environ | ENVIRONMENT)
    alone, first, second = (torch.load(tmp_path / name) for name in ("1/0.pt", "2/0.pt", "2/1.pt"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone)
    assert alone["seen"].sum() == 30
    assert alone["squares"].tolist() == [number**2 for number in range(7)]


def test_a_sweep_on_two_ranks_with_a_cold_cache(demo, one_rank, tmp_path):
    paths = [f"data.path={demo}", f"out={tmp_path / 'sweep'}", f"cache={tmp_path / 'cache'}"]
    done = command("train", "-m", *paths, *overrides(EXACT), "trainer.devices=2", "seed=0,1", env=ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    first, second = sorted((tmp_path / "sweep").glob("*/metrics.json"))
    assert metrics_of(first.parent)["ranks"] == metrics_of(second.parent)["ranks"] == 2
    assert [sum(metrics_of(run.parent)["features_computed"].values()) for run in (first, second)] == [40, 0]
    assert len(list((tmp_path / "cache").glob("*/*.data"))) == 2
    assert_same_boxes(first.parent, one_rank)


def test_two_nodes_under_torchrun(demo, one_rank, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    train = [ROOT / "train.py", f"data.path={demo}", f"out={tmp_path}", *overrides(EXACT), "trainer.num_nodes=2"]
    nodes = [
        subprocess.Popen([*launch, f"--master-port={port}", f"--node-rank={node}", *train], env=os.environ | ENVIRONMENT)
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
