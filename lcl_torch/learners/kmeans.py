"""Online k-means, with centres of its own for each of many groups."""

from typing import NamedTuple

import torch
from torch import Tensor

from lcl_torch.ops.kmeans import move_centres, nearest_centre, sum_by_cluster, sum_by_group
from lcl_torch.runtime.learner import Learner, Sums


class GroupedPoints(NamedTuple):
    """Sets of points, such as the patches of (image, tag) pairs, each set belonging to one group."""

    x: Tensor  # [P, N, D]
    weight: Tensor  # [P, N], 0 for padding
    slot: Tensor  # [P]: the position of each set's group in `groups`
    groups: Tensor  # [G]: the distinct groups that this step serves, the same on all ranks


class OnlineKMeans(Learner):
    centres: Tensor  # [groups, K, D]
    seen: Tensor  # [groups, K]

    def __init__(self, centres: Tensor, memory: float = 0.8, spherical: bool = False) -> None:
        super().__init__()
        self.memory, self.spherical = memory, spherical
        self.register_buffer("centres", centres.clone())
        self.register_buffer("seen", torch.zeros_like(centres[..., 0]))

    def sums(self, batch: GroupedPoints) -> Sums:
        cluster = nearest_centre(batch.x, self.centres[batch.groups[batch.slot]])
        points, counts = sum_by_cluster(batch.x, cluster, batch.weight, self.centres.shape[1])
        served = len(batch.groups)
        return {"points": sum_by_group(points, batch.slot, served), "counts": sum_by_group(counts, batch.slot, served)}

    def update(self, sums: Sums, batch: GroupedPoints) -> None:
        before, seen = self.centres[batch.groups], self.seen[batch.groups]
        after, seen = move_centres(before, seen, sums["points"], sums["counts"], self.memory, self.spherical)
        self.centres[batch.groups], self.seen[batch.groups] = after, seen
        self.curves = {"movement": (after - before).norm(dim=-1).mean()}
