"""The convex half of a round: the best filters for examples whose windows and parts stay where they are."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.papers.lcl.dpm.examples import Examples, features, ranks
from lcl_torch.papers.lcl.dpm.model import PartModel
from lcl_torch.papers.lcl.dpm.starts import RESTING_COSTS
from lcl_torch.papers.lcl.learners import svm
from lcl_torch.papers.lcl.learners.hinge import svm_scores
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.stage import Stage

LEAST_COSTS = (0.005, -torch.inf, 0.005, -torch.inf)  # moving far must never pay
MOVE_SCALE = 0.1  # of the features of the parts' moves: a feature's scale sets how freely its weight moves
BIAS_PENALTY = 0.25  # beside the filters' 1
ROUNDING = 0.3  # the hinge is a parabola over this much of the margin
EXAMPLES_AT_ONCE = 64
FEWEST_POSITIVES = 30  # below this many, a component's cost grows no further


def refit(
    title: str, model: PartModel, positives: Examples, negatives: Examples, cost: float, steps: int, stage: Stage
) -> tuple[PartModel, Examples]:
    """The new model, and the negatives with the scores that it gives them.

    Each component minimises ½ |w − prior|² + C × Σ hinge, where C follows from `cost`.
    """
    examples = positives.extended([negatives.record()])
    slot = ranks(examples.row, np.zeros(len(examples)))
    scale = torch.ones_like(model.flat()[0])
    scale[len(scale) - 4 * model.part_count :] = MOVE_SCALE
    table, centre = _tabulate(examples, len(positives), slot, model.bias.numel(), scale, stage.hardware)

    def solver_rows(bias: Tensor, weights: Tensor) -> Tensor:
        return torch.cat([weights / scale, bias[:, None]], dim=1)

    def everywhere(filters: float, costs: tuple[float, ...], bias: float) -> Tensor:
        weights = torch.full_like(scale, filters)
        weights[len(scale) - 4 * model.part_count :] = scale.new_tensor(costs * model.part_count)
        return solver_rows(scale.new_tensor([bias]), weights[None])

    start = solver_rows(model.bias.flatten() + (model.flat() * centre).sum(dim=1), model.flat())
    prior, floor = everywhere(0, RESTING_COSTS, -1), everywhere(-torch.inf, LEAST_COSTS, -torch.inf)

    # Scaled so, one setting serves rare and common classes, and roots with and without parts.
    counts = np.bincount(positives.row, minlength=len(start)).clip(min=FEWEST_POSITIVES)
    costs = torch.from_numpy(cost / np.sqrt(counts * positives.cells.shape[1])).to(start)
    # The solver takes a mean loss, whose slope ends at 2 × ROUNDING where the hinge's is 1.
    sizes = table.target.abs().sum(dim=1, keepdim=True).clamp_min(1)
    penalty = F.pad(torch.ones_like(scale), (0, 1), value=BIAS_PENALTY) * 2 * ROUNDING / (costs[:, None, None] * sizes)

    @cache
    def share(first: int, stride: int) -> svm.Examples:
        return svm.Examples(table.x[:, first::stride].contiguous(), table.target[:, first::stride] / sizes)

    slots = np.arange(table.x.shape[1])
    learner = svm.OfflineSVM(start[:, None], penalty, prior, floor, knee=ROUNDING)
    stage.fit(title, learner, steps, lambda _: slots, lambda mine, _: share(int(mine[0]), stage.engine.world_size))

    weights = learner.models[:, 0, :-1] * scale
    model = model.with_flat(weights, learner.models[:, 0, -1] - (weights * centre).sum(dim=1))
    scores = svm_scores(table.x, learner.models)[..., 0].cpu().numpy()
    return model, replace(negatives, score=scores[negatives.row, slot[len(positives) :]])


def _tabulate(
    examples: Examples, positives: int, slot: np.ndarray, rows: int, scale: Tensor, hardware: Hardware
) -> tuple[svm.Examples, Tensor]:
    """Each component's examples [rows, N, D], scaled and centred, with the sides as targets; and their mean."""

    put = hardware.put

    def each_chunk() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for chunk in chunked(np.arange(len(examples)), EXAMPLES_AT_ONCE):
            yield (
                put(examples.row[chunk]),
                put(slot[chunk]),
                features(put(examples.cells[chunk]), put(examples.moves[chunk])),
            )

    y = scale.new_zeros(rows, int(slot.max()) + 1)
    y[put(examples.row), put(slot)] = put(np.where(np.arange(len(examples)) < positives, 1, -1)).float()
    centre = scale.new_zeros(rows, len(scale))
    for row, _, values in each_chunk():
        centre.index_add_(0, row, values)
    centre /= y.abs().sum(dim=1, keepdim=True).clamp_min(1)
    x = scale.new_zeros(*y.shape, len(scale), dtype=hardware.dtype)
    for row, place, values in each_chunk():
        x[row, place] = values.sub_(centre[row]).mul_(scale).to(x.dtype)
    return svm.Examples(x, y[..., None]), centre
