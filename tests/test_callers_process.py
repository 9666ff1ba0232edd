"""The Python calls leave their caller's process as it was. That needs a new one, in which no library has loaded."""

import logging
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import lcl_torch

QUICK = {
    "backbone": {"name": "test_vit", "weights": "random", "size": 64},
    "localizer": {"model": {"name": "tiny", "weights": "random", "size": 128}},
    "detector": {"steps": 4, "composites": 3},
    "data.split": "val",
}


def process_state():
    loggers = {name: logging.getLogger(name) for name in ("", "PIL", "torch")}
    return {
        **os.environ,
        **{f"signal {number}": signal.getsignal(number) for number in signal.valid_signals()},
        **{f"logger {name}": (logger.level, list(logger.handlers)) for name, logger in loggers.items()},
        "folder": Path.cwd(),
        "threads": torch.get_num_threads(),
        "gradients": torch.is_grad_enabled(),
        "deterministic": torch.get_deterministic_debug_mode(),
        "fills": torch.utils.deterministic.fill_uninitialized_memory,
        "cudnn": (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic),
        "Python's random numbers": random.getstate(),
        "NumPy's random numbers": np.random.get_state()[1].tolist(),
        "PyTorch's random numbers": torch.get_rng_state().tolist(),
    }


def assert_nothing_changes(work):
    before = process_state()
    work()
    after = process_state()
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    assert not changed, changed


def main(run, data, out):
    def predict():
        lcl_torch.load(run).predict(data / "JPEGImages" / "val_0000.jpg")

    assert_nothing_changes(predict)
    assert_nothing_changes(lambda: lcl_torch.train(data, out=out / "cpu", **QUICK))
    from tests.simulated_gpu import SimulatedGpu

    with SimulatedGpu():
        assert_nothing_changes(lambda: lcl_torch.train(data, out=out / "gpu", **QUICK))
        assert_nothing_changes(predict)


def test_the_callers_process_is_as_it_was(tiny_run, demo, tmp_path):
    # This process's libraries have set their variables already, and a child that had them would show no change.
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "SYSTEMROOT", "LCL_CACHE") if name in os.environ}
    line = [sys.executable, "-m", "tests.test_callers_process", tiny_run, demo, tmp_path]
    done = subprocess.run(line, cwd=Path(__file__).parents[1], env=kept, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
