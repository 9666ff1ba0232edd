"""Kill runs at random moments, give the same command again, and compare with a run that was left alone."""

import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from multiprocessing.process import BaseProcess
from pathlib import Path

import numpy as np

from benchmarks.scale.commands import TINY, Figures, Trial, same_results
from benchmarks.scale.growth import write_squares

KILLS = 20
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM)
BRIEF_TRAINING = ["detector.steps=20", "detector.composites=10"]
# Commands are forked from a process that has imported these, so that kills fall in the work and not in the imports.
LIBRARIES = [
    "lcl_torch.cli",
    "lcl_torch.pipeline",
    "lcl_torch.inference",
    "lcl_torch.runtime.trainer",
    "timm",
    "torch._dynamo",
]


def _command(name: str, arguments: list[str], log: Path) -> None:
    from lcl_torch import cli
    from lcl_torch.runtime import stage

    stage.SAVE_EVERY_SECONDS = 0.05  # or no learner of so short a run would be taken up halfway
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.argv[1:] = arguments
    getattr(cli, name)()


def start(name: str, arguments: list[str], log: Path) -> BaseProcess:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(LIBRARIES)
    process = context.Process(target=_command, args=(name, arguments, log))
    process.start()
    return process


def kills(trial: Trial) -> Figures:
    write_squares(images := trial.scratch / "images", trial.images or 60, classes=3)
    training = [f"data.path={images}", *TINY, *BRIEF_TRAINING, *trial.settings]
    predicting = [f"run={trial.scratch / 'train' / 'whole' / 'out'}", f"images={images}", "trainer.accelerator=cpu"]
    return {
        "train": kill_often("train", training, trial.scratch / "train", KILLS),
        "predict": kill_often("predict", [*predicting, "min_score=0.01"], trial.scratch / "predict", KILLS // 4),
    }


def kill_often(name: str, settings: list[str], home: Path, count: int) -> Figures:
    def begin(title: str) -> BaseProcess:
        (own := home / title).mkdir(parents=True, exist_ok=True)
        return start(name, [*settings, f"out={own / 'out'}", f"cache={own / 'cache'}"], own / "log")

    whole, began = begin("whole"), time.perf_counter()
    whole.join()
    assert whole.exitcode == 0, (home / "whole" / "log").read_text()
    seconds, rng = time.perf_counter() - began, np.random.default_rng(0)
    same, statuses, attempt = 0, Counter[str](), 0
    while statuses.total() < count:
        title, sent, attempt = str(attempt), SIGNALS[statuses.total() % len(SIGNALS)], attempt + 1
        process, out = begin(title), home / title / "out"
        process.join(wait := rng.uniform(0, seconds))
        if process.is_alive() and process.pid:
            os.kill(process.pid, sent)
        process.join()
        if (out / "metrics.json").exists():  # the kill came too late and does not count: runs have become quicker
            seconds = wait
        else:
            statuses[f"{sent.name}, status {process.exitcode}"] += 1
            (again := begin(title)).join()
            same += again.exitcode == 0 and same_results(out, home / "whole" / "out") and not (out / "state").exists()
    return {"killed": count, "same_result": same, "seconds_of_a_run": round(seconds, 2), "endings": statuses}
