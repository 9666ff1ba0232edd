"""The convex half of a round: the best filters for examples whose windows and parts stay where they are."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from lcl_torch.learners.svm import SupportVectorMachines, Table
from lcl_torch.papers.lcl.dpm.examples import Examples, features, ranks
from lcl_torch.papers.lcl.dpm.model import PartModel
from lcl_torch.papers.lcl.dpm.starts import RESTING_COSTS
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.stage import Stage

LEAST_COSTS = (0.005, -torch.inf, 0.005, -torch.inf)  # moving far must never pay
# A feature's scale sets how freely its weight moves.
MOVE_SCALE, BIAS_SCALE = 0.1, 2.0
EXAMPLES_AT_ONCE = 64
FEWEST_POSITIVES = 30  # below this many, a component's cost grows no further


def refit(
    title: str, model: PartModel, positives: Examples, negatives: Examples, cost: float, steps: int, stage: Stage
) -> tuple[PartModel, Examples]:
    """The new model, and the negatives with the scores that it gives them."""
    examples = positives.extended([negatives.record()])
    slot = ranks(examples.row, np.zeros(len(examples)))
    scale = torch.ones_like(model.flat()[0])
    scale[len(scale) - 4 * model.part_count :] = MOVE_SCALE
    table, centre = _tabulate(examples, len(positives), slot, model.bias.numel(), scale, stage.hardware)

    def solver_rows(bias: Tensor, weights: Tensor) -> Tensor:
        return torch.cat([weights / scale, bias[:, None] / BIAS_SCALE], dim=1)

    def everywhere(filters: float, costs: tuple[float, ...], bias: float) -> Tensor:
        weights = torch.full_like(scale, filters)
        weights[len(scale) - 4 * model.part_count :] = scale.new_tensor(costs * model.part_count)
        return solver_rows(scale.new_tensor([bias]), weights[None])

    start = solver_rows(model.bias.flatten() + (model.flat() * centre).sum(dim=1), model.flat())
    prior, floor = everywhere(0, RESTING_COSTS, -1), everywhere(-torch.inf, LEAST_COSTS, -torch.inf)

    @cache
    def share(first: int, stride: int) -> Table:
        return Table(*(column[:, first::stride].contiguous() for column in table))

    # Scaled so, one setting serves rare and common classes, and roots with and without parts.
    counts = np.bincount(positives.row, minlength=len(start)).clip(min=FEWEST_POSITIVES)
    costs = torch.from_numpy(cost / np.sqrt(counts * positives.cells.shape[1])).to(start)
    slots = np.arange(table.y.shape[1])
    learner = SupportVectorMachines(start, prior, floor, costs)
    stage.fit(title, learner, steps, lambda _: slots, lambda mine, _: share(int(mine[0]), stage.engine.world_size))

    weights = learner.weights[:, :-1] * scale
    model = model.with_flat(weights, learner.weights[:, -1] * BIAS_SCALE - (weights * centre).sum(dim=1))
    scores = (learner.weights[:, None].to(table.x.dtype) @ table.x.mT)[:, 0].float().cpu().numpy()
    return model, replace(negatives, score=scores[negatives.row, slot[len(positives) :]])


def _tabulate(
    examples: Examples, positives: int, slot: np.ndarray, rows: int, scale: Tensor, hardware: Hardware
) -> tuple[Table, Tensor]:
    """Each component's examples, scaled, less their mean [rows, D], and with a last column for the bias."""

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
    x = scale.new_zeros(*y.shape, len(scale) + 1, dtype=hardware.dtype)
    x[..., -1] = BIAS_SCALE
    for row, place, values in each_chunk():
        x[row, place, :-1] = values.sub_(centre[row]).mul_(scale).to(x.dtype)
    return Table(x, y), centre
