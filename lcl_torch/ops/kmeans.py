"""K-means for many groups at once: each group has centres of its own."""

import torch
import torch.nn.functional as F
from torch import Tensor


def nearest_centre(x: Tensor, centres: Tensor) -> Tensor:
    """Points [..., N, D] and centres [..., K, D] to the nearest centre's index [..., N]."""
    # [..., K, N], as a CPU's product is slow if its last axis is short. Across K, `max` is quicker than `argmax`.
    closeness = (centres.to(x.dtype) @ x.mT).float().sub_(centres.square().sum(dim=-1, keepdim=True), alpha=0.5)
    return closeness.max(dim=-2).indices


def sum_by_cluster(values: Tensor, cluster: Tensor, weight: Tensor, n_clusters: int) -> tuple[Tensor, Tensor]:
    """Weighted sums [..., K, D] of `values` [..., N, D] in each cluster, and the weights' sums [..., K]."""
    member = (cluster[..., None, :] == torch.arange(n_clusters, device=cluster.device)[:, None]) * weight[..., None, :]
    return (member.to(values.dtype) @ values).float(), member.sum(dim=-1)


def sum_by_group(values: Tensor, group: Tensor, n_groups: int) -> Tensor:
    """[P, ...] to [n_groups, ...]. A product adds in a fixed order, which a scatter on a GPU does not."""
    member = (group == torch.arange(n_groups, device=group.device)[:, None]).to(values.dtype)
    return (member @ values.flatten(1)).unflatten(1, values.shape[1:])


def move_centres(
    centres: Tensor, seen: Tensor, sums: Tensor, counts: Tensor, memory: float, spherical: bool
) -> tuple[Tensor, Tensor]:
    """The online update. `memory` 1 makes each centre a running mean; 0 makes this a step of Lloyd's.

    Returns the centres [..., K, D] and the weight [..., K] now behind each. An empty one stays in place.
    """
    seen = seen * memory + counts
    moved = centres + (sums - counts[..., None] * centres) / seen[..., None].clamp_min(1e-12)
    return (F.normalize(moved, dim=-1) if spherical else moved), seen


def spread_out(x: Tensor, draws: Tensor) -> Tensor:
    """Greedy k-means++: the rows [K] of `x` [N, D] to start from. `draws` [K, trials] are uniform in 0..1."""
    x = x - x.mean(dim=0)
    lengths, chosen = x.square().sum(dim=1), []
    distance, chance = torch.full_like(lengths, torch.inf), torch.ones_like(lengths)
    for number, draw in enumerate(draws):
        odds = chance.cumsum(dim=0)
        trials = torch.searchsorted(odds, (draw if number else draw[:1]) * odds[-1]).clamp_max(len(x) - 1)
        after = torch.addmm(lengths[trials, None] + lengths, x[trials], x.T, alpha=-2).clamp_min_(0).minimum(distance)
        best = after.sum(dim=1).argmin(keepdim=True)
        chosen.append(trials[best])
        distance = chance = after[best][0]
    return torch.cat(chosen)
