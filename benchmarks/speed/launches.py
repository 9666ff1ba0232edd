"""Count what a step would launch on a GPU, and how often it would wait: `python -m benchmarks.speed.launches`.

The learners' steps run on PyTorch's meta device. It has shapes but no values, so a step that waits for one fails.
The head runs on the CPU, on small images: its counts also take in the few operations meant for the host.
"""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import lcl_torch
from benchmarks.speed.inputs import Bench
from lcl_torch.learners.kmeans import GroupedPoints, OnlineKMeans
from lcl_torch.learners.network import NetworkLearner
from lcl_torch.papers.lcl.learners.plsa import OfflinePLSA
from lcl_torch.papers.lcl.learners.svm import Examples, OfflineSVM
from lcl_torch.papers.shared_parts.gibbs import Mixture, Tokens
from lcl_torch.papers.shared_parts.positions import PositionPrior
from lcl_torch.papers.shared_parts.sampler import GibbsSampler
from lcl_torch.runtime.learner import Learner

# Calls that bring a value to the host, and operations that need one for the shape of their result.
FETCHES = {"cpu", "item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
SHAPED_BY_VALUES = {"nonzero", "masked_select", "_unique2", "unique_dim", "bincount"}


@dataclass
class Tally:
    operations: int = 0
    waits: int = 0

    def __sub__(self, other: "Tally") -> "Tally":
        return Tally(self.operations - other.operations, self.waits - other.waits)

    def __str__(self) -> str:
        return f"{self.operations} operations, {self.waits} wait(s) for the device"


@contextmanager
def counting() -> Iterator[Tally]:
    tally = Tally()

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name = func.overloadpacket.__name__
            masked = name == "index" and any(index is not None and index.dtype == torch.bool for index in args[1])
            tally.operations += not (func.is_view or name == "_unsafe_view" or name.startswith("empty"))
            tally.waits += masked or name in SHAPED_BY_VALUES
            return func(*args, **(kwargs or {}))

    class Fetches(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            tally.waits += func.__name__ in FETCHES
            return func(*args, **(kwargs or {}))

    with Operations(), Fetches():
        yield tally


def tally_of(work: Callable[[], object]) -> Tally:
    work()  # the first time also fills caches
    with counting() as tally:
        work()
    return tally


def steps() -> dict[str, tuple[Learner, Any]]:
    """At the sizes of the benchmark's large inputs on a GPU."""

    def points(sets: int, rows: int, width: int) -> GroupedPoints:
        x = torch.empty(sets, rows, width, dtype=torch.bfloat16)
        return GroupedPoints(x, torch.ones(sets, rows), torch.arange(sets), torch.arange(sets))

    counts, index, ones = (
        points(1, 40_000, 4096),
        torch.zeros(1, 2_000_000, dtype=torch.int64),
        torch.ones(1, 2_000_000),
    )
    mixture = Mixture(torch.ones(1, 12, 72), index[:, :0], 300, 72, 0.1, PositionPrior(1e-3))
    tokens = Tokens(index, index, torch.empty(*index.shape, 2, dtype=torch.float64), ones, ones)
    return {
        "pLSA step": (OfflinePLSA(torch.ones(1, 30, 4096), counts), counts),
        "k-means step": (OnlineKMeans(torch.empty(20, 30, 384)), points(20, 8_000, 384)),
        "SVM step": (
            OfflineSVM(torch.zeros(30, 385), 1e-3),
            Examples(points(1, 40_000, 384).x[0], torch.empty(40_000, 30)),
        ),
        "Gibbs sweep": (GibbsSampler(mixture, tokens, index[None]), (torch.arange(1), ones[None])),
    }


def head_step(bench: Bench) -> Tally:
    """With the loading of its batch."""
    ends, learn = list[Tally](), NetworkLearner.learn

    def noting(learner: NetworkLearner, *batch: Any) -> None:
        learn(learner, *batch)
        ends.append(tally - Tally())

    settings: dict[str, Any] = bench.brief | {"backbone.size": 112, "detector.steps": 8}
    with mock.patch.object(NetworkLearner, "learn", noting), counting() as tally, redirect_stdout(io.StringIO()):
        lcl_torch.train(bench.generated(20), out=bench.scratch / "run", **settings)
    return ends[-1] - ends[-2]


def main() -> None:
    with torch.device("meta"):
        made = steps()
    for name, (learner, batch) in made.items():
        print(f"{name}: {tally_of(partial(learner.learn, batch))}")
    with tempfile.TemporaryDirectory() as scratch:
        print(f"Training step of the head: {head_step(Bench(Path(scratch), weights='random'))}")


if __name__ == "__main__":
    main()
