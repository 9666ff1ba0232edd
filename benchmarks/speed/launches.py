"""Count the operations that a learner's step would launch on a GPU: `python -m benchmarks.speed.launches`.

The steps run on PyTorch's meta device. It has shapes but no values, so a step that waits for one fails.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lcl_torch.learners.base import Learner
from lcl_torch.learners.gibbs import GibbsSampler
from lcl_torch.learners.kmeans import GroupedPoints, OnlineKMeans
from lcl_torch.learners.plsa import OfflinePLSA
from lcl_torch.learners.squared_hinge import Examples, OfflineSVM
from lcl_torch.ops.gibbs import Mixture, Tokens
from lcl_torch.ops.positions import PositionPrior


class Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not func.is_view
        return func(*args, **(kwargs or {}))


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
        "SVM step": (OfflineSVM([30], 384, 1e-3), Examples(points(1, 40_000, 384).x[0], torch.empty(40_000, 30))),
        "Gibbs sweep": (GibbsSampler(mixture, tokens, index[None]), (torch.arange(1), ones[None])),
    }


def main() -> None:
    with torch.device("meta"):
        made = steps()
    for name, (learner, batch) in made.items():
        learner.learn(batch)  # the first step also fills caches
        with Launches() as launches:
            learner.learn(batch)
        print(f"{name}: {launches.count} operations, and no wait for a value")


if __name__ == "__main__":
    main()
