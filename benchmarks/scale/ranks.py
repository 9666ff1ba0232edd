"""Two gloo ranks against one."""

import socket
import subprocess

import numpy as np

from benchmarks.scale.commands import (
    ON_CPU,
    ROOT,
    Figures,
    Trial,
    corloc_of,
    measure,
    metrics_of,
    python,
    same_results,
    train,
)


def _settings(trial: Trial, images: int, *more: str) -> list[str]:
    demo = ["data=demo", f"data.train_images={trial.images or images}", *more]
    return [*ON_CPU, *(trial.settings or [*demo, "detector.steps=120", "detector.composites=40"])]


def agreement(trial: Trial) -> Figures:
    corloc = {}
    for ranks in (1, 2):
        measure(python("-m", "benchmarks.scale.learners", ranks, trial.scratch / f"{ranks}.npz"))
        train(trial.scratch / str(ranks), *_settings(trial, 80), f"trainer.devices={ranks}")
        corloc[f"corloc_on_{ranks}"] = corloc_of(trial.scratch / str(ranks))
    one, two = (np.load(trial.scratch / f"{ranks}.npz") for ranks in (1, 2))
    errors = {name: float(np.abs(one[name] - two[name]).max() / np.abs(one[name]).max()) for name in one}
    return {"largest_relative_difference": errors, **corloc}


def speedup(trial: Trial) -> Figures:
    """Whole commands with an empty cache. This needs two cores to itself."""
    settings, seconds, stages = _settings(trial, 1500, "backbone.size=448"), [], []
    if not trial.settings:  # so that neither run has to draw the images
        from lcl_torch.data.demo import DemoSource

        DemoSource(trial.images or 1500, 40).read("train")
    for ranks in (1, 2):
        out, cache = trial.scratch / str(ranks), trial.scratch / f"cache{ranks}"
        seconds.append(train(out, *settings, f"cache={cache}", f"trainer.devices={ranks}").seconds)
        stages.append({name: cost["seconds"] for name, cost in metrics_of(out)["stages"].items()})
    return {"seconds": seconds, "speedup": round(seconds[0] / seconds[1], 2), "stages": stages}


def nodes(trial: Trial) -> Figures:
    settings, local, spread = _settings(trial, 80), trial.scratch / "local", trial.scratch / "nodes"
    train(local, *settings, "trainer.devices=2")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = python("-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}")
    command = [str(ROOT / "train.py"), f"out={spread}", *settings, "trainer.num_nodes=2"]
    started = [subprocess.Popen([*torchrun, f"--node-rank={n}", *command], stdout=subprocess.DEVNULL) for n in (0, 1)]
    statuses = [node.wait() for node in started]
    return {"statuses": statuses, "same_as_two_ranks_on_one_node": not any(statuses) and same_results(spread, local)}
