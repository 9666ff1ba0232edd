"""The strong model: classes share the background's parts, and each has parts of its own that move with the object.

Mixing weights and Gaussians belong to an image. The background lies anywhere, and alone may touch the border.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from torch import Tensor

from lcl_torch.errors import require_at_least
from lcl_torch.papers.shared_parts.base import Sampling, Sightings
from lcl_torch.papers.shared_parts.descriptors import stack_rows
from lcl_torch.papers.shared_parts.gibbs import Mixture, Tokens, count, sweep
from lcl_torch.papers.shared_parts.positions import monomials
from lcl_torch.papers.shared_parts.sampler import GibbsSampler
from lcl_torch.papers.shared_parts.words import Corpus, WordBatch
from lcl_torch.structures.tags import ABSENT, Tags

FIRST_ATTENTION = 1.0  # words that get this much attention, where the mean is 1, start in an object's parts
BORDER_SLOPE, BORDER_PRIOR = 5.0, 5.0  # of the cut on a word's rate at the border; tokens that pull it to the usual
FALLBACK = 0.001  # weight of salience in a map: it places the box of a tag whose parts were left empty


class WordCues(NamedTuple):
    """What the training images say of each word, [W]."""

    attended: Tensor  # bool
    inward: Tensor  # 0..1, and ½ for a word that is on the border as often as any

    @classmethod
    def measure(cls, batch: WordBatch, words: int) -> "WordCues":
        values = torch.stack([batch.weight, batch.arrays["attention"], batch.arrays["border"].float()]).flatten(1)
        size, attention, border = values.new_zeros(3, words).index_add_(1, batch.word.flatten(), values)
        rate = (border / (border.sum() / size.sum()) + BORDER_PRIOR) / (size + BORDER_PRIOR)
        return cls(attention > FIRST_ATTENTION * size, torch.sigmoid(BORDER_SLOPE * (1 - rate)))


@dataclass(frozen=True)
class MovingParts(Sampling):
    background_parts: int
    inference_sweeps: int
    blur: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, "localizer.model", self, "background_parts", "inference_sweeps")
        require_at_least(0, "localizer.model", self, "blur")

    def fit(self, corpus: Corpus, tags: Tags, pairs: np.ndarray, title: str) -> "LearnedMovingParts":
        """An image has a slot for each part of each of its tags. Images of no class teach the background."""
        stage = corpus.stage
        empty = np.setdiff1d(np.flatnonzero(tags.rest == ABSENT), tags.pairs[:, 0])
        empty = stage.rng(title, "empty").permutation(empty)[: np.bincount(pairs[:, 1]).max()]
        batch = corpus.batch(np.union1d(pairs[:, 0], empty), tags)
        cues = WordCues.measure(batch, corpus.words)
        mixture, tokens = self.scenes(batch, cues, len(tags.classes))
        uniform = stage.rng(title, "start").random((self.chains, *tokens.word.shape), np.float32)
        slots = first_slots(mixture, tokens, cues, stage.hardware.put(uniform))
        sampler = GibbsSampler(mixture, tokens, slots, self.blocks).fit(self.sweeps, stage, title)
        return LearnedMovingParts(self, corpus, len(tags.classes), cues, sampler.counts.words)

    def scenes(self, batch: WordBatch, cues: WordCues, classes: int) -> tuple[Mixture, Tokens]:
        each, shared, word = self.parts_per_class, self.background_parts, batch.word
        owned = shared + batch.labels.clamp_min(0)[..., None] * each + torch.arange(each, device=word.device)
        is_open = F.pad((batch.labels >= 0)[..., None].expand_as(owned).flatten(1).float(), (shared, 0), value=1)
        alpha = self.alpha * is_open / is_open.sum(dim=1, keepdim=True)
        words, parts = len(cues.inward), shared + classes * each
        mixture = Mixture(alpha[:, None], owned.flatten(1), words, parts, self.beta, self.positions, True)
        salience = batch.arrays["attention"] * cues.inward[word] * ~batch.arrays["border"]
        return mixture, Tokens(word, torch.zeros_like(word), batch.position, batch.weight, salience)


def first_slots(mixture: Mixture, tokens: Tokens, cues: WordCues, uniform: Tensor) -> Tensor:
    """[C, S, N]: attended words start in any of the image's own parts, and the rest anywhere in the background."""
    owned = (mixture.alpha[:, 0, mixture.shared :] > 0).sum(dim=1, keepdim=True)
    on_object = cues.attended[tokens.word] & (tokens.salience > 0) & (owned > 0)
    return torch.where(on_object, mixture.shared + (uniform * owned).long(), (uniform * mixture.shared).long())


@dataclass(frozen=True)
class LearnedMovingParts:
    settings: MovingParts
    corpus: Corpus
    classes: int
    cues: WordCues
    words: Tensor  # [C, W, P] counts

    def profiles(self) -> Tensor:
        return self.words[..., self.settings.background_parts :].unflatten(2, (self.classes, -1)).sum(dim=(0, 3)).T

    def bytes_per_word(self, tags: int) -> int:
        settings = self.settings
        slots = settings.background_parts + tags * settings.parts_per_class
        # Each chain has three float32 tables of odds, a random number for each sweep, and float64 monomials.
        return settings.chains * (3 * 4 * slots + 4 * settings.inference_sweeps + 200)

    def find(self, batch: WordBatch) -> Sightings:
        mixture, tokens = self.settings.scenes(batch, self.cues, self.classes)
        member = self._memberships(batch, mixture, tokens).unflatten(1, (batch.labels.shape[1], -1))  # [B, T, E, N]
        moments = (member.double() @ monomials(tokens.position)[:, None].mT).cpu()
        faint = FALLBACK * tokens.salience / (1 + tokens.salience)
        flat = member.sum(dim=2).maximum(faint[:, None]).cpu().numpy()
        # A grid's first row ends where y first changes.
        columns = (tokens.position[..., 1] != tokens.position[:, :1, 1]).byte().argmax(dim=1).tolist()
        grids = (
            own[:, :n].reshape(len(own), -1, width) for own, n, width in zip(flat, batch.lengths, columns, strict=True)
        )
        maps = [torch.from_numpy(gaussian_filter(grid, self.settings.blur, axes=(1, 2))) for grid in grids]
        return Sightings(maps, moments, mixture.owned.view(moments.shape[:3]).cpu(), moments[..., 0].sum(dim=2))

    def _memberships(self, batch: WordBatch, mixture: Mixture, tokens: Tokens) -> Tensor:
        """[B, O, N]: how often each token is in each owned slot, over all chains and the later half of the sweeps."""
        stage, sweeps, chains = self.corpus.stage, self.settings.inference_sweeps, len(self.words)
        each = zip(batch.images.tolist(), batch.lengths, strict=True)
        numbers = [stage.rng("inference", image).random((n, sweeps + 1, chains), np.float32) for image, n in each]
        first, *uniforms = stack_rows(numbers, stage).permute(2, 3, 0, 1)

        slots = first_slots(mixture, tokens, self.cues, first).contiguous()
        counts, blocks = count(mixture, tokens, slots, self.words), tokens.split(self.settings.blocks)
        owned = torch.arange(mixture.shared, mixture.alpha.shape[2], device=slots.device)[:, None]
        visits = tokens.weight.new_zeros(*mixture.owned.shape, slots.shape[2])
        for number, uniform in enumerate(uniforms):
            sweep(mixture, counts, blocks, slots, uniform)
            if number >= sweeps // 2:
                visits += (slots[:, :, None] == owned).sum(dim=0)
        return visits * tokens.weight[:, None] / (chains * (sweeps - sweeps // 2))
