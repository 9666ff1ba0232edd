"""The paper's model: all classes share all parts, and a part has one place in every image."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lcl_torch.data.tags import Tags
from lcl_torch.errors import require_at_least
from lcl_torch.learners.gibbs import GibbsSampler
from lcl_torch.localizers.parts.base import Sampling, Sightings
from lcl_torch.localizers.parts.words import Corpus, WordBatch
from lcl_torch.ops.gibbs import Counts, Mixture, Tokens, conditional
from lcl_torch.ops.positions import ellipses, monomials

MAP_SIDE = 64  # cells of the map on which ellipses are joined into objects
PRIOR_WORDS = 3.0  # how many of an image's words a part's own Gaussian is worth


@dataclass(frozen=True)
class FixedParts(Sampling):
    spread: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0.1, "localizer.model", self, "spread")

    def fit(self, corpus: Corpus, tags: Tags, pairs: np.ndarray, title: str) -> "LearnedFixedParts":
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
        sampler = GibbsSampler(mixture, tokens, stage.hardware.put(torch.from_numpy(slots)), self.blocks)
        # Chains number their parts differently, so they cannot be averaged.
        best = int(sampler.fit(self.sweeps, stage, title).log_joint.argmax())
        return LearnedFixedParts(self, mixture, sampler.counts.chain(best))


@dataclass(frozen=True)
class LearnedFixedParts:
    settings: FixedParts
    mixture: Mixture
    counts: Counts  # of one chain

    def profiles(self) -> Tensor:
        return self.counts.mixing[0, 0]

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
        maps = paint_ellipses(moments.flatten(0, 1), self.settings.spread).unflatten(0, labels.shape)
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


def paint_ellipses(moments: Tensor, spread: float) -> Tensor:
    """[M, E, 9] to maps [M, side, side]: inside an ellipse, its part's weight relative to the heaviest."""
    mean, covariance = (value.float() for value in ellipses(moments))
    axis = (torch.arange(MAP_SIDE, device=moments.device) + 0.5) / MAP_SIDE - 0.5
    x, y = axis - mean[..., 0, None, None], axis[:, None] - mean[..., 1, None, None]
    xx, xy, _, yy = covariance.flatten(-2)[..., None, None].unbind(2)
    xx, yy = (variance + (MAP_SIDE * spread) ** -2 for variance in (xx, yy))  # so that it covers a cell at least
    inside = yy * x**2 - 2 * xy * x * y + xx * y**2 <= spread**2 * (xx * yy - xy**2)
    weight = (moments[..., 0] / moments[..., 0].amax(dim=1, keepdim=True)).float()
    return (inside * weight[..., None, None]).amax(dim=1)
