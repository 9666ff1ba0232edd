"""The paper's model: all classes share all parts, and a part has one place in every image."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lcl_torch.errors import UserError, require_at_least
from lcl_torch.papers.shared_parts.base import Sampling, Sightings
from lcl_torch.papers.shared_parts.gibbs import Counts, Mixture, Tokens, conditional
from lcl_torch.papers.shared_parts.positions import ellipses, monomials
from lcl_torch.papers.shared_parts.sampler import GibbsSampler
from lcl_torch.papers.shared_parts.words import Corpus, WordBatch
from lcl_torch.structures.tags import Tags

MAP_SIDE = 64  # cells of the map on which the objects' windows are painted
PRIOR_WORDS = 3.0  # how many of an image's words a part's own Gaussian is worth


@dataclass(frozen=True)
class FixedParts(Sampling):
    spread: float
    least_share: float
    gap: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0.1, "localizer.model", self, "spread")
        require_at_least(0, "localizer.model", self, "gap")
        if not 0 <= self.least_share <= 1:
            raise UserError("localizer.model.least_share must lie between 0 and 1.")

    def fit(self, corpus: Corpus, tags: Tags, pairs: np.ndarray, title: str) -> "LearnedFixedParts":
        sampler = self.sampler(corpus, tags, pairs, title).fit(self.sweeps, corpus.stage, title)
        # Chains number their parts differently, so they cannot be averaged.
        return LearnedFixedParts(self, sampler.mixture, sampler.counts.chain(int(sampler.log_joint.argmax())))

    def sampler(self, corpus: Corpus, tags: Tags, pairs: np.ndarray, title: str) -> GibbsSampler:
        """An image with several tags lends its words to each class that it was sampled for."""
        stage, classes = corpus.stage, len(tags.classes)
        batch, parts = corpus.batch(pairs[:, 0], tags), self.parts_per_class * classes
        tokens = _one_scene(batch, stage.hardware.put(torch.tensor(pairs[:, 1:])))
        kept = tokens.weight[0] > 0
        kept[0] = True  # if no image has a word, one of padding stands in
        tokens = Tokens(*(column[:, kept] for column in tokens))
        alpha = tokens.weight.new_full((1, classes, parts), self.alpha / parts)
        mixture = Mixture(alpha, tokens.word[:, :0], corpus.words, parts, self.beta, self.positions)
        slots = stage.rng(title, "start").integers(parts, size=(self.chains, *tokens.word.shape))
        return GibbsSampler(mixture, tokens, stage.hardware.put(slots), self.blocks)


@dataclass(frozen=True)
class LearnedFixedParts:
    settings: FixedParts
    mixture: Mixture
    counts: Counts  # of one chain

    def profiles(self) -> Tensor:
        return self.counts.mixing[0, 0]

    def bytes_per_word(self, tags: int) -> int:
        return tags * (3 * 4 * self.mixture.parts + 200)  # three float32 tables of odds, and the float64 monomials

    def find(self, batch: WordBatch) -> Sightings:
        """Given the counts, new words are independent: each goes to its most probable part."""
        labels = batch.labels.clamp_min(0)
        best = conditional(self.mixture, self.counts, _one_scene(batch, labels)).argmax(dim=3).view(*labels.shape, -1)
        shares, parts = leading_parts(
            (self.counts.mixing + self.mixture.alpha)[0, 0, labels], self.settings.parts_per_class
        )
        member = (best[:, :, None] == parts[..., None]) * batch.weight[:, None, None].double()  # [B, T, E, N]
        seen = member @ monomials(batch.position)[:, None].mT

        # An ellipse leans on its part's Gaussian as far as the image has few words in it. A part that
        # was left empty has one word's worth of the whole image.
        anywhere = torch.diag(seen.new_tensor([1, 1 / 12, 1 / 12])).flatten()
        usual = self.counts.moments[0, 0, parts] + anywhere
        moments = seen + usual / usual[..., :1] * (PRIOR_WORDS * shares / shares.mean(dim=2, keepdim=True))[..., None]
        windows = join_ellipses(
            moments.flatten(0, 1), self.settings.spread, self.settings.least_share, self.settings.gap
        )
        maps = paint_windows(*windows).unflatten(0, labels.shape)
        return Sightings(list(maps.cpu()), moments.cpu(), parts.cpu(), seen[..., 0].sum(dim=2).cpu())


def _one_scene(batch: WordBatch, labels: Tensor) -> Tokens:
    """Each image's words once for each of its `labels` [B, T], all in a row."""
    shape = (*labels.shape, batch.word.shape[1])
    word, weight = (column[:, None].expand(shape).reshape(1, -1) for column in (batch.word, batch.weight))
    position = batch.position[:, None].expand(*shape, 2).reshape(1, -1, 2)
    return Tokens(word, labels[..., None].expand(shape).reshape(1, -1), position, weight, weight)


def leading_parts(mixing: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The shares and numbers [..., count] of the parts that add most to the entropy of `mixing` [..., K]."""
    shares = mixing / mixing.sum(dim=-1, keepdim=True)
    # −p ln p falls again past 1/e, which would drop a part that makes up nearly all of its class.
    parts = torch.special.entr(shares.clamp_max(1 / np.e)).sort(descending=True, stable=True).indices[..., :count]
    return shares.gather(-1, parts), parts


def join_ellipses(moments: Tensor, spread: float, least_share: float, gap: float) -> tuple[Tensor, Tensor]:
    """Parts [M, E, 9] to the window [M, E, 4], in 0..1, of the object that each belongs to, and its weight [M, E].

    A window reaches the farthest points of its ellipses. Parts are one object if no more than `gap` lies between.
    """
    mean, covariance = ellipses(moments)
    radius = (spread * covariance.diagonal(dim1=-2, dim2=-1).sqrt()).clamp_min(1 / MAP_SIDE)
    start, end, words = mean + 0.5 - radius, mean + 0.5 + radius, moments[..., 0]
    stands_out = words >= least_share * words.amax(dim=1, keepdim=True)
    apart = (start[:, :, None] - end[:, None]).amax(dim=3) > gap
    joined = (~(apart | apart.mT) & stands_out[:, None] & stands_out[:, :, None]).double()
    for _ in range(moments.shape[1].bit_length()):  # neighbours of neighbours
        joined = (joined @ joined).clamp_max(1)
    corners = torch.cat([-start, end], dim=2)[:, None].where(joined[..., None] > 0, -1).amax(dim=2)
    weight = (joined @ words[..., None])[..., 0]
    return torch.cat([-corners[..., :2], corners[..., 2:]], dim=2), weight / words.sum(dim=1, keepdim=True)


def paint_windows(windows: Tensor, weight: Tensor) -> Tensor:
    """Windows [M, E, 4] in 0..1 to maps [M, side, side] that hold the weight [M, E] of the heaviest at each cell."""
    centres = (torch.arange(MAP_SIDE, device=windows.device) + 0.5) / MAP_SIDE
    across, down = ((windows[..., :2, None] <= centres) & (centres <= windows[..., 2:, None])).unbind(2)
    return ((down * weight.float()[..., None])[..., None] * across[:, :, None]).amax(dim=1)
