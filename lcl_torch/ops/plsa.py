"""Probabilistic latent semantic analysis by EM, for many corpora at once.

Documents are `x` [..., N, W], non-negative; `mixing` [..., N, K] is P(topic | document) and `topics`
[..., K, W] is P(word | topic). Products are taken in the type of `x`, and sums are kept in float32.
"""

import torch
from torch import Tensor

FLOOR = 1e-12  # of every probability: no word is ever impossible, and no number is denormal and slow
CPU_CHUNK, GPU_CHUNK = 2**19, 2**28  # values of `x` at a time. On a CPU, a chunk's three products find it in the cache
FEWEST_ROWS = 128


def as_counts(x: Tensor) -> Tensor:
    """Signed features [..., D] to words [..., 2 D]: one for each sign of each."""
    return torch.cat([x, -x], dim=-1).clamp_min_(0)


def normalised(weights: Tensor) -> Tensor:
    """Non-negative rows to distributions. A row of zeros becomes uniform."""
    shares = (weights / weights.sum(dim=-1, keepdim=True).clamp_min(1e-30)).clamp_min_(FLOOR)
    return shares.div_(shares.sum(dim=-1, keepdim=True))


def uniform_mixing(x: Tensor, n_topics: int) -> Tensor:
    return torch.full((*x.shape[:-1], n_topics), 1 / n_topics, device=x.device)


def _chunks(x: Tensor, *others: Tensor) -> "zip[tuple[Tensor, ...]]":
    rows = max(FEWEST_ROWS, (CPU_CHUNK if x.is_cpu else GPU_CHUNK) * x.shape[-2] // max(1, x.numel()))
    return zip(*(tensor.split(rows, dim=-2) for tensor in (x, *others)), strict=True)


def _surprise(x: Tensor, mixing: Tensor, topics: Tensor) -> Tensor:
    """Each count over its probability under the model."""
    expected = mixing.to(x.dtype) @ topics
    return torch.div(x, expected, out=expected)


def _gain(surprise: Tensor, topics: Tensor) -> Tensor:
    """[..., N, K]: EM's factor on the mixing. The product is transposed: a CPU's is slow if its last axis is short."""
    return (topics @ surprise.mT).mT


def fold_in(x: Tensor, mixing: Tensor, topics: Tensor, iterations: int) -> Tensor:
    """The mixing after EM steps that leave the topics as they are."""
    topics, parts = topics.to(x.dtype), []
    for counts, own in _chunks(x, mixing):
        for _ in range(iterations):
            own = normalised(own * _gain(_surprise(counts, own, topics), topics))
        parts.append(own)
    return torch.cat(parts, dim=-2)


def em_step(x: Tensor, weight: Tensor, mixing: Tensor, topics: Tensor) -> tuple[Tensor, Tensor]:
    """The next mixing, and each word's expected count in each topic [..., K, W], documents weighted [..., N]."""
    low, words, parts = topics.to(x.dtype), torch.zeros_like(topics), []
    for counts, own, weighted in _chunks(x, mixing.to(x.dtype), (mixing * weight[..., None]).to(x.dtype)):
        surprise = _surprise(counts, own, low)
        words += weighted.mT.contiguous() @ surprise
        parts.append(_gain(surprise, low))
    return normalised(mixing * torch.cat(parts, dim=-2)), words.mul_(topics)


def log_likelihood(x: Tensor, mixing: Tensor, topics: Tensor) -> Tensor:
    """[...] float64: the sum of count × log P(word | document)."""
    terms = [((own @ topics).log_() * counts).sum(dim=-1) for counts, own in _chunks(x, mixing)]
    return torch.cat(terms, dim=-1).double().sum(dim=-1)
