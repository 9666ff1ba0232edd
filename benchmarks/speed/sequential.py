"""The Gibbs sampler's peer: the textbook sampler, compiled by numba. It can use one thread only."""

import math

import numba
import numpy as np
import torch

from lcl_torch.papers.shared_parts.gibbs import Mixture, Tokens, count


@numba.njit(fastmath=True)
def _refresh(s: np.ndarray, extra: float, out: np.ndarray) -> None:
    """A part's Student t from its moments: mean, scaled inverse scatter, height and power."""
    kappa = s[0]
    mx, my, ratio = s[1] / kappa, s[2] / kappa, kappa / (kappa + 1)
    xx, xy, yy = s[4] - mx * s[1], s[5] - mx * s[2], s[8] - my * s[2]
    determinant = xx * yy - xy * xy
    out[0], out[1] = mx, my
    out[2], out[3], out[4] = ratio * yy / determinant, -2 * ratio * xy / determinant, ratio * xx / determinant
    out[5], out[6] = (kappa + extra - 1) * ratio / (2 * math.pi * math.sqrt(determinant)), -(kappa + extra + 1) / 2


@numba.njit(fastmath=True)
def sequential_sweep(tokens: tuple, counts: tuple, priors: tuple, slots: np.ndarray, uniform: np.ndarray) -> None:
    """One token after another. Only the two parts that a token leaves and joins are refreshed."""
    (word, group, position), (mixing, moments, words, sizes), (alpha, beta, extra) = tokens, counts, priors
    parts = len(sizes)
    t, cumulative, one = np.empty((parts, 7), np.float32), np.empty(parts), np.float32(1)  # densities as ours are
    for k in range(parts):
        _refresh(moments[k], extra, t[k])
    for i in range(len(word)):
        w, g, x, y = word[i], group[i], position[i, 0], position[i, 1]
        for sign in (-1.0, 1.0):
            if sign > 0:
                total = 0.0
                for k in range(parts):
                    dx, dy = np.float32(x) - t[k, 0], np.float32(y) - t[k, 1]
                    distance = t[k, 2] * dx * dx + t[k, 3] * dx * dy + t[k, 4] * dy * dy
                    density = t[k, 5] * math.exp(t[k, 6] * math.log(one + distance))
                    total += (mixing[g, k] + alpha) * (words[w, k] + beta) / (sizes[k] + beta * len(words)) * density
                    cumulative[k] = total
                slots[i] = min(np.searchsorted(cumulative, uniform[i] * total), parts - 1)
            k = slots[i]
            mixing[g, k] += sign
            words[w, k] += sign
            sizes[k] += sign
            for at, term in ((0, 1.0), (1, x), (2, y), (4, x * x), (5, x * y), (8, y * y)):
                moments[k, at] += sign * term
            _refresh(moments[k], extra, t[k])


def sequential_start(mixture: Mixture, tokens: Tokens, slots: torch.Tensor) -> tuple[tuple, tuple, tuple]:
    """The first three arguments of `sequential_sweep`, for one chain of one scene."""
    start = count(mixture, tokens, slots)
    arrays = tuple(column[0].numpy() for column in tokens[:3])
    counts = tuple(
        c.numpy() for c in (start.mixing[0, 0], start.moments[0, 0], start.words[0], start.sizes[0].double())
    )
    priors = (float(mixture.alpha[0, 0, 0]), mixture.beta, mixture.positions.nu - mixture.positions.kappa)
    return arrays, counts, priors
