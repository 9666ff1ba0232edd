"""The `parts` localizer, step by step."""

from dataclasses import dataclass

import numpy as np

from lcl_torch.data.sampling import sample_per_class
from lcl_torch.errors import UserError, require_at_least
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.localizers.base import Localization
from lcl_torch.localizers.objects import find_objects
from lcl_torch.papers.shared_parts.base import LearnedParts
from lcl_torch.papers.shared_parts.descriptors import MserWords, TokenWords
from lcl_torch.papers.shared_parts.fixed import FixedParts
from lcl_torch.papers.shared_parts.moving import MovingParts
from lcl_torch.papers.shared_parts.pictures import draw_pictures
from lcl_torch.papers.shared_parts.words import Corpus, WordBatch, fit_codebook, quantize
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.instances import StoredInstances
from lcl_torch.structures.tags import UNKNOWN, Tags

MOST_PAIRS = 4096  # the sampler holds all its words at once, so with many classes each lends fewer images


@dataclass(frozen=True)
class PartsLocalizer:
    """The settings are described in conf/localizer/parts.yaml and parts_paper.yaml."""

    words: MserWords | TokenWords
    model: FixedParts | MovingParts
    images_per_class: int
    threshold: float
    halo: float
    noisy_matches: int | None

    def __post_init__(self) -> None:
        require_at_least(1, "localizer", self, "images_per_class")
        require_at_least(0, "localizer", self, "halo", *(["noisy_matches"] if self.noisy_matches else []))
        if not 0 < self.threshold < 1:
            raise UserError("localizer.threshold must lie between 0 and 1.")
        if isinstance(self.model, MovingParts) and not isinstance(self.words, TokenWords):
            raise UserError("localizer=parts needs words from tokens: MSER words go with localizer=parts_paper.")

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return [self.words.extractor(backbone)]

    def read(self, features: FeatureBank, tags: Tags, stage: Stage) -> tuple[Corpus, np.ndarray]:
        """Every image's visual words, and the (image, class) pairs to train on."""
        most = max(1, min(self.images_per_class, MOST_PAIRS // len(tags.classes)))
        sample = sample_per_class(tags, most, stage.rng("sample"))
        pairs = np.stack([np.concatenate(sample), np.repeat(np.arange(len(sample)), list(map(len, sample)))], axis=1)
        describe = self.words.describer(features, stage)
        codebook = fit_codebook(describe, np.unique(pairs[:, 0]), self.words.count, stage)
        return quantize(describe, self._order(features), codebook, self.words.per_image(features), stage), pairs

    def _order(self, features: FeatureBank) -> np.ndarray:
        return self.words.extractor(features.backbone).order(features.images)

    def localize(self, features: FeatureBank, tags: Tags, stage: Stage) -> Localization:
        corpus, pairs = self.read(features, tags, stage)
        order, sampled = self._order(features), np.unique(pairs[:, 0])
        learned: LearnedParts = self.model.fit(corpus, tags, pairs, "Gibbs sweeps")
        if self.noisy_matches is not None:
            first = self._find("noisy images", learned, corpus, features, tags, order[np.isin(order, sampled)])
            trusted = tags.with_state(self._noisy(first, tags, sampled), UNKNOWN)
            clean = pairs[trusted.state_of(*pairs.T) != UNKNOWN]
            if 0 < len(clean) < len(pairs):
                learned = self.model.fit(corpus, trusted, clean, "Gibbs sweeps without noisy images")

        objects = self._find("boxes", learned, corpus, features, tags, order)
        doubted = self._noisy(objects, tags, np.arange(len(tags)))
        pictures = {}
        if stage.engine.leads:
            pictures = draw_pictures(features.images, tags, objects, doubted, learned.profiles().cpu().numpy())
        return Localization(StoredInstances(objects, len(tags)), pictures=pictures, doubted=doubted)

    def _find(
        self, title: str, learned: LearnedParts, corpus: Corpus, features: FeatureBank, tags: Tags, images: np.ndarray
    ) -> Records:
        """Each image's instances and, for every tag in ascending order, its `Sightings`."""

        def objects(batch: WordBatch) -> list[Arrays]:
            records = []
            for image, labels, maps, *rest in zip(batch.images, batch.labels.cpu(), *learned.find(batch), strict=True):
                tagged, size = labels >= 0, features.images.sizes[image]
                seen = {
                    name: own[tagged].numpy() for name, own in zip(("moments", "parts", "matches"), rest, strict=True)
                }
                records.append(
                    find_objects(maps[tagged], labels[tagged], size, self.threshold, self.halo).record() | seen
                )
            return records

        most_tags = int(np.bincount(tags.pairs[:, 0]).max(initial=1))
        image_bytes = self.words.per_image(features) * learned.bytes_per_word(most_tags)
        chunk_size = corpus.stage.hardware.chunk_size(image_bytes, most=128)
        return corpus.stage.map(title, images, lambda own: corpus.batch(own, tags), objects, chunk_size)

    def _noisy(self, found: Records, tags: Tags, images: np.ndarray) -> np.ndarray:
        """The paper's equation 11: the pairs of these sorted images with few words in their class's parts."""
        pairs = tags.pairs[np.isin(tags.pairs[:, 0], images)]
        if self.noisy_matches is None:
            return pairs[:0]
        return pairs[np.concatenate([record["matches"] for record in found.each(images)]) <= self.noisy_matches]
