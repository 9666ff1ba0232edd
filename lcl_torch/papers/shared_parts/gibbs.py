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
from torch import Tensor

from lcl_torch.papers.shared_parts.positions import PositionPrior, invert, log_evidence, monomials, student_t

LEAST_EXPONENT = -80.0  # keeps a far token's weights from all being zero, or denormal and slow


class Tokens(NamedTuple):
    word: Tensor  # [S, N] int64
    group: Tensor  # [S, N] int64
    position: Tensor  # [S, N, 2] float64, within ±½
    weight: Tensor  # [S, N] float32: 1, or 0 for padding
    salience: Tensor  # [S, N] float32: a fixed factor on the odds of the owned parts; 0 bars them

    def split(self, blocks: int) -> list["Block"]:
        """Block b holds every `blocks`-th token from b on, so it is spread over all images."""
        firsts = range(min(blocks, self.word.shape[1]))
        return [Block.of(Tokens(*(column[:, first::blocks].contiguous() for column in self))) for first in firsts]


class Block(NamedTuple):
    """Tokens that are drawn together, with what every sweep needs of them."""

    word: Tensor
    group: Tensor
    salience: Tensor
    terms: Tensor  # [S, 9, N] float64: the `monomials` of the positions
    rows: Tensor  # [S, N, 9] float32: the same, as the product with the slots' inverses reads them fastest
    moves: Tensor  # [S, 2, N]: the weight with which a token leaves one slot and joins another

    @classmethod
    def of(cls, tokens: Tokens) -> "Block":
        terms, moves = monomials(tokens.position), torch.stack([-tokens.weight, tokens.weight], dim=1)
        return cls(tokens.word, tokens.group, tokens.salience, terms, terms.float().mT.contiguous(), moves)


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

    @property
    def owns(self) -> bool:
        return self.owned.shape[1] > 0

    @cached_property
    def part_of_slot(self) -> Tensor:
        """[S, K] int64."""
        shared = torch.arange(self.shared, device=self.owned.device)
        return torch.cat([shared.expand(len(self.owned), -1), self.owned], dim=1)

    @cached_property
    def gaussian(self) -> Tensor:
        """[K] bool: whether a slot's positions are Gaussian. The uniform density is 1."""
        return self.part_of_slot[0] >= self.shared * self.uniform_shared

    @cached_property
    def student_lines(self) -> tuple[Tensor, ...]:
        return self.positions.student_lines(self.alpha.device)[..., None, None, None].unbind()

    @cached_property
    def size_priors(self) -> Tensor:
        """[2, 1, 1, 1] float64: what is added to a part's size for a stranger, and for a token that it counts."""
        counted = torch.arange(2, dtype=torch.float64, device=self.alpha.device)
        return (self.words * self.beta - counted).view(2, 1, 1, 1)


class Counts(NamedTuple):
    mixing: Tensor  # [C, S, G, K] float32
    moments: Tensor  # [C, S, K, 9] float64, the prior's included
    words: Tensor  # [C, W, P] float32
    learned: bool = False  # the words come from other tokens, and stay as they are

    @property
    def sizes(self) -> Tensor:
        """[C, P]."""
        return self.words.sum(dim=1)

    def chain(self, number: int) -> "Counts":
        return Counts(self.mixing[number, None], self.moments[number, None], self.words[number, None], self.learned)


def count(mixture: Mixture, tokens: Tokens, slots: Tensor, learned_words: Tensor | None = None) -> Counts:
    """The counts of the assignments `slots` [C, S, N]. For new images, give the `learned_words` [C, W, P]."""
    chains, (scenes, _, n_slots) = len(slots), mixture.alpha.shape
    counts = Counts(
        mixture.alpha.new_zeros(chains, *mixture.alpha.shape),
        mixture.positions.moments(slots.device).repeat(chains, scenes, n_slots, 1),
        mixture.alpha.new_zeros(chains, mixture.words, mixture.parts) if learned_words is None else learned_words,
        learned_words is not None,
    )
    _add(mixture, counts, Block.of(tokens), slots[:, :, None], tokens.weight[:, None])
    return counts


def _add(mixture: Mixture, counts: Counts, block: Block, slots: Tensor, weight: Tensor) -> None:
    """Count each token in J slots [C, S, J, N], with a weight [S, J, N] for each."""
    chains, weights, in_a_row = len(slots), weight.expand_as(slots).flatten(2), slots.flatten(2)
    counts.mixing.flatten(2).scatter_add_(2, _mixing_cells(mixture, block.group[:, None], slots).flatten(2), weights)
    terms = (block.terms[:, :, None] * weight[:, None].double()).flatten(2).expand(chains, -1, -1, -1)
    counts.moments.mT.scatter_add_(3, in_a_row[:, :, None].expand_as(terms), terms)
    if not counts.learned:
        parts = mixture.part_of_slot.expand(chains, -1, -1).gather(2, in_a_row) if mixture.owns else slots
        cells = parts.view_as(slots).add(block.word[:, None], alpha=mixture.parts)
        counts.words.flatten(1).scatter_add_(1, cells.flatten(1), weights.flatten(1))


def _mixing_cells(mixture: Mixture, group: Tensor, slots: Tensor) -> Tensor:
    return slots.add(group, alpha=mixture.alpha.shape[2])


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """`table` [C, S, R, K] at `index` [S, N] gives [C, S, N, K]; its S may be 1. This is far quicker than `gather`."""
    chains, scenes, rows, width = table.shape
    if chains * scenes > 1:
        index = index + torch.arange(0, chains * scenes * rows, rows, device=table.device).view(chains, scenes, 1)
    return torch.embedding(table.reshape(-1, width), index.view(chains, *index.shape[-2:]))


def conditional(mixture: Mixture, counts: Counts, tokens: Tokens, slots: Tensor | None = None) -> Tensor:
    """[C, S, N, K]: each token's unnormalised odds of each slot, given all other tokens.

    `slots` [C, S, N] says where `counts` holds these tokens. Without it, they are new.
    """
    return _conditional(mixture, counts, Block.of(tokens), slots)


def _densities(mixture: Mixture, counts: Counts) -> tuple[Tensor, Tensor, Tensor]:
    """Each slot's inverse moments [C, S, K, 9] and `student_t` [2, C, S, K], the height over its part's size."""
    inverse, determinant = invert(counts.moments)
    height, power = student_t(counts.moments[..., 0], determinant, *mixture.student_lines)
    if mixture.uniform_shared:
        height[..., : mixture.shared], power[..., : mixture.shared] = 1, 0
    sizes = counts.sizes[:, mixture.part_of_slot] if mixture.owns else counts.sizes[:, None]
    return inverse, height.div_(sizes + (mixture.size_priors[:1] if counts.learned else mixture.size_priors)), power


def _conditional(mixture: Mixture, counts: Counts, block: Block, slots: Tensor | None) -> Tensor:
    inverse, heights, powers = _densities(mixture, counts)
    mixing, table = counts.mixing + mixture.alpha, counts.words + mixture.beta
    words = _rows(table[:, None, :, : mixture.shared], block.word)
    if mixture.owns:
        words = torch.cat([words, table[:, block.word[..., None], mixture.owned[:, None]]], dim=3)
    plus_one = inverse.mT.to(torch.float32, memory_format=torch.contiguous_format)
    plus_one[:, :, 0].add_(1)  # the first term is 1. Base 2 is quick, while log1p is at times twenty times slower
    odds = (block.rows @ plus_one).log2_().mul_(powers[0, :, :, None].float())
    odds.clamp_min_(LEAST_EXPONENT).exp2_().mul_(words)
    odds.mul_(_rows(mixing * heights[0, :, :, None].float(), block.group))

    if slots is not None:
        # Only a token's own slot counts it. This is in float64: alone in a slot, its leverage is nearly 1.
        leverage = inverse.mT.gather(3, slots[:, :, None].expand(-1, -1, 9, -1)).mul_(block.terms).sum(dim=2)
        own = (1 - leverage).pow_(powers[1].gather(2, slots)).mul_(heights[1].gather(2, slots)).float()
        own.mul_(mixing.flatten(2).gather(2, _mixing_cells(mixture, block.group, slots)).sub_(1))
        slots = slots[..., None]
        odds.scatter_(3, slots, words.gather(3, slots).sub_(float(not counts.learned)).mul_(own[..., None]))
    if mixture.owns:
        odds[..., mixture.shared :].mul_(block.salience[..., None])
    return odds


def draw(odds: Tensor, uniform: Tensor) -> Tensor:
    """An index [...] by `odds` [..., K], which are used up, and numbers [...] from [0, 1)."""
    cumulative = odds.cumsum_(dim=-1)
    passed = cumulative.le_((uniform * cumulative[..., -1])[..., None]).sum(dim=-1)  # quicker than a search
    return passed.long().clamp_max_(odds.shape[-1] - 1)  # padding has no meaningful odds


def sweep(mixture: Mixture, counts: Counts, blocks: list[Block], slots: Tensor, uniform: Tensor) -> None:
    """Redraw all `slots` [C, S, N] and update `counts`, both in place. `uniform` is [C, S, N].

    A block's tokens are drawn together, each given all others as they were. Blocks of one token are exact.
    """
    for first, block in enumerate(blocks):
        own = slots[..., first :: len(blocks)]
        old = own.contiguous()
        new = draw(_conditional(mixture, counts, block, old), uniform[..., first :: len(blocks)])
        _add(mixture, counts, block, torch.stack([old, new], dim=2), block.moves)
        own.copy_(new)


def log_joint(mixture: Mixture, counts: Counts, tokens: Tokens, slots: Tensor) -> Tensor:
    """[C] float64: the log probability of the words, their positions and their slots."""
    alpha, mixing = mixture.alpha.double(), counts.mixing.double()
    choices = ((mixing + alpha).lgamma() - alpha.lgamma()).where(alpha > 0, 0).sum(dim=3)
    choices += alpha.sum(dim=2).lgamma() - (alpha + mixing).sum(dim=3).lgamma()
    beta, all_betas = mixture.beta, mixture.beta * mixture.words
    words = ((counts.words.double() + beta).lgamma() - math.lgamma(beta)).sum(dim=1)
    words += math.lgamma(all_betas) - (counts.sizes.double() + all_betas).lgamma()
    positions = log_evidence(counts.moments, mixture.positions) * mixture.gaussian
    salience = tokens.salience.double().log().where((slots >= mixture.shared) & (tokens.weight > 0), 0)
    return sum(term.flatten(1).sum(dim=1) for term in (choices, positions, salience)) + words.sum(dim=1)
