"""Collapsed Gibbs sampling of which part each visual word belongs to, for many chains at once.

C chains, S scenes of N tokens, G groups and K slots in a scene, W words, P parts. A token picks a slot by its
group's mixing weights. The slot has a Gaussian position of the scene's own, and its part's distribution over
words, which all scenes share. The first slots are the shared parts; the last O are parts that the scene owns.

The paper's model is one scene, whose groups are the classes. With a scene for each image, parts can move.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.ops.positions import PositionPrior, invert, log_evidence, monomials, student_t

LEAST_EXPONENT = -80.0  # keeps a far token's weights from all being zero, or denormal and slow


class Tokens(NamedTuple):
    word: Tensor  # [S, N] int64
    group: Tensor  # [S, N] int64
    position: Tensor  # [S, N, 2] float64, within ±½
    weight: Tensor  # [S, N] float32: 1, or 0 for padding
    salience: Tensor  # [S, N] float32: a fixed factor on the odds of the owned parts; 0 bars them

    def split(self, blocks: int) -> list["Tokens"]:
        """Block b holds every `blocks`-th token from b on, so it is spread over all images."""
        firsts = range(min(blocks, self.word.shape[1]))
        return [Tokens(*(column[:, first::blocks].contiguous() for column in self)) for first in firsts]


@dataclass(frozen=True)
class Mixture:
    """The model's shape and priors."""

    alpha: Tensor  # [S, G, K] float32: the Dirichlet prior of the mixing weights; 0 closes a slot
    owned: Tensor  # [S, O] int64: the part in each of the last slots
    words: int
    parts: int
    beta: float  # the Dirichlet prior of a part, for each word
    positions: PositionPrior
    uniform_shared: bool = False  # whether the shared parts lie anywhere alike, as background does

    @property
    def shared(self) -> int:
        return self.alpha.shape[2] - self.owned.shape[1]

    @cached_property
    def part_of_slot(self) -> Tensor:
        """[S, K] int64."""
        shared = torch.arange(self.shared, device=self.owned.device)
        return torch.cat([shared.expand(len(self.owned), -1), self.owned], dim=1)

    @cached_property
    def gaussian(self) -> Tensor:
        """[K] bool: whether a slot's positions are Gaussian. The uniform density is 1."""
        return self.part_of_slot[0] >= self.shared * self.uniform_shared


class Counts(NamedTuple):
    mixing: Tensor  # [C, S, G, K] float32
    moments: Tensor  # [C, S, K, 9] float64, the prior's included
    words: Tensor  # [C, W, P] float32
    sizes: Tensor  # [C, P] float64: `words` summed over the words
    learned: bool = False  # the words come from other tokens, and stay as they are

    def chain(self, number: int) -> "Counts":
        return Counts(
            self.mixing[number, None],
            self.moments[number, None],
            self.words[number, None],
            self.sizes[number, None],
            self.learned,
        )


def count(mixture: Mixture, tokens: Tokens, slots: Tensor, learned_words: Tensor | None = None) -> Counts:
    """The counts of the assignments `slots` [C, S, N]. For new images, give the `learned_words` [C, W, P]."""
    chains, (scenes, _, n_slots) = len(slots), mixture.alpha.shape
    prior = mixture.positions.moments(slots.device)
    words = mixture.alpha.new_zeros(chains, mixture.words, mixture.parts) if learned_words is None else learned_words
    counts = Counts(
        mixture.alpha.new_zeros(chains, *mixture.alpha.shape),
        prior.repeat(chains, scenes, n_slots, 1),
        words,
        words.sum(dim=1, dtype=torch.float64),
        learned_words is not None,
    )
    _add(mixture, counts, tokens, monomials(tokens.position), slots[:, :, None], tokens.weight[:, None])
    return counts


def _add(mixture: Mixture, counts: Counts, tokens: Tokens, terms: Tensor, slots: Tensor, weight: Tensor) -> None:
    """Count each token in J slots [C, S, J, N], with a weight [S, J, N] for each."""
    weights = weight.expand_as(slots).flatten(2)
    counts.mixing.flatten(2).scatter_add_(2, _mixing_cells(mixture, tokens.group[:, None], slots).flatten(2), weights)
    terms = (terms[:, :, None] * weight[:, None].double()).flatten(2).expand(len(slots), -1, -1, -1)
    counts.moments.mT.scatter_add_(3, slots.flatten(2)[:, :, None].expand_as(terms), terms)
    if not counts.learned:
        parts = mixture.part_of_slot.expand(len(slots), -1, -1).gather(2, slots.flatten(2)).view_as(slots)
        weights = weights.flatten(1)
        cells = torch.add(parts, tokens.word[:, None], alpha=mixture.parts)
        counts.words.flatten(1).scatter_add_(1, cells.flatten(1), weights)
        counts.sizes.scatter_add_(1, parts.flatten(1), weights.double())


def _mixing_cells(mixture: Mixture, group: Tensor, slots: Tensor) -> Tensor:
    return slots.add(group, alpha=mixture.alpha.shape[2])


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """`table` [..., R, K] at `index` [..., N] gives [..., N, K]. Copying whole rows is far quicker than `gather`."""
    leading = table.shape[:-2]
    starts = torch.arange(0, leading.numel() * table.shape[-2], table.shape[-2], device=table.device)
    return F.embedding(index + starts.view(*leading, 1), table.flatten(0, -2))


def conditional(mixture: Mixture, counts: Counts, tokens: Tokens, slots: Tensor | None = None) -> Tensor:
    """[C, S, N, K]: each token's unnormalised odds of each slot, given all other tokens.

    `slots` [C, S, N] says where `counts` holds these tokens. Without it, they are new.
    """
    return _conditional(mixture, counts, tokens, monomials(tokens.position), slots)


def _conditional(mixture: Mixture, counts: Counts, tokens: Tokens, terms: Tensor, slots: Tensor | None) -> Tensor:
    kappa, (inverse, determinant) = counts.moments[..., 0], invert(counts.moments)
    sizes = counts.sizes[:, mixture.part_of_slot] + mixture.words * mixture.beta  # [C, S, K]

    def density(member: bool) -> tuple[Tensor, Tensor]:
        offset, power = student_t(kappa, determinant, mixture.positions, member)
        return offset.where(mixture.gaussian, 0).exp_(), power * mixture.gaussian

    words = _rows(counts.words[..., : mixture.shared], tokens.word.view(1, -1)).unflatten(1, tokens.word.shape)
    if mixture.owned.shape[1]:
        words = torch.cat([words, counts.words[:, tokens.word[..., None], mixture.owned[:, None]]], dim=3)
    height, power = density(member=False)
    odds = (terms.float().mT @ inverse.float().mT).log1p_().mul_((power / math.log(2)).float()[:, :, None])
    odds.clamp_min_(LEAST_EXPONENT).exp2_().mul_(words.add_(mixture.beta))  # exp2 is several times quicker than exp
    odds.mul_(_rows((counts.mixing + mixture.alpha).mul_((height / sizes).float()[:, :, None]), tokens.group))

    if slots is not None:
        # Only a token's own slot counts it. This is in float64: alone in a slot, its leverage is nearly 1.
        in_words, (height, power) = float(not counts.learned), density(member=True)
        leverage = inverse.mT.gather(3, slots[:, :, None].expand(-1, -1, 9, -1)).mul_(terms).sum(dim=2)
        own = leverage.neg_().log1p_().mul_(power.gather(2, slots)).exp_()
        own = own.mul_((height / (sizes - in_words)).gather(2, slots)).float()
        own.mul_(
            (counts.mixing - 1).add_(mixture.alpha).flatten(2).gather(2, _mixing_cells(mixture, tokens.group, slots))
        )
        odds.scatter_(3, slots[..., None], (words.gather(3, slots[..., None]) - in_words).mul_(own[..., None]))
    odds[..., mixture.shared :].mul_(tokens.salience[..., None])
    return odds


def draw(odds: Tensor, uniform: Tensor) -> Tensor:
    """An index [...] by `odds` [..., K], which are used up, and numbers [...] from [0, 1)."""
    cumulative = odds.cumsum_(dim=-1)
    passed = cumulative.le_((uniform * cumulative[..., -1])[..., None]).sum(dim=-1)  # quicker than a search
    return passed.long().clamp_max_(odds.shape[-1] - 1)  # padding has no meaningful odds


def sweep(mixture: Mixture, counts: Counts, blocks: list[Tokens], slots: Tensor, uniform: Tensor) -> None:
    """Redraw all `slots` [C, S, N] and update `counts`, both in place. `uniform` is [C, S, N].

    A block's tokens are drawn together, each given all others as they were. Blocks of one token are exact.
    """
    for first, tokens in enumerate(blocks):
        terms, old = monomials(tokens.position), slots[..., first :: len(blocks)]
        new = draw(_conditional(mixture, counts, tokens, terms, old), uniform[..., first :: len(blocks)])
        moves = torch.stack([old, new], dim=2), torch.stack([-tokens.weight, tokens.weight], dim=1)
        _add(mixture, counts, tokens, terms, *moves)
        old.copy_(new)


def log_joint(mixture: Mixture, counts: Counts, tokens: Tokens, slots: Tensor) -> Tensor:
    """[C] float64: the log probability of the words, their positions and their slots."""
    alpha, mixing = mixture.alpha.double(), counts.mixing.double()
    choices = ((mixing + alpha).lgamma() - alpha.lgamma()).where(alpha > 0, 0).sum(dim=3)
    choices += alpha.sum(dim=2).lgamma() - (alpha + mixing).sum(dim=3).lgamma()
    beta, all_betas = mixture.beta, mixture.beta * mixture.words
    words = ((counts.words.double() + beta).lgamma() - math.lgamma(beta)).sum(dim=1)
    words += math.lgamma(all_betas) - (counts.sizes + all_betas).lgamma()
    positions = log_evidence(counts.moments, mixture.positions) * mixture.gaussian
    salience = tokens.salience.double().log().where((slots >= mixture.shared) & (tokens.weight > 0), 0)
    return sum(term.flatten(1).sum(dim=1) for term in (choices, positions, salience)) + words.sum(dim=1)
