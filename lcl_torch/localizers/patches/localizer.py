"""The `patches` localizer, step by step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lcl_torch.data.sampling import sample_per_class
from lcl_torch.errors import UserError, require_at_least
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.statistics import token_moments
from lcl_torch.localizers.base import Localization
from lcl_torch.localizers.objects import find_objects
from lcl_torch.localizers.patches.anomaly import AnomalyCue, AnomalyScorer
from lcl_torch.localizers.patches.categories import fit_categories, measure_cues, select_softly
from lcl_torch.localizers.patches.edges import sharpen_boxes
from lcl_torch.localizers.patches.examples import describe_categories
from lcl_torch.localizers.patches.patches import Patches, TaggedPatches
from lcl_torch.localizers.patches.refinement import fit_softmax
from lcl_torch.localizers.patches.scorer import fit_scorer
from lcl_torch.ops.kmeans import nearest_centre
from lcl_torch.ops.linear import linear_scores
from lcl_torch.ops.masks import diffuse, max_normalise
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.instances import StoredInstances
from lcl_torch.structures.tags import Tags


@dataclass(frozen=True)
class PatchLocalizer:
    """The settings are described in conf/localizer/patches.yaml."""

    images_per_class: int
    sweeps: int
    scorer_penalty: float
    top_share: float
    learner: Literal["kmeans", "plsa"]
    K: int
    category_share: float
    first_threshold: float
    first_temperature: float
    rounds: int
    softmax_penalty: float
    temperature: float
    threshold: float
    novelty_share: float
    outline_cut: float | None
    halo: float

    def __post_init__(self) -> None:
        require_at_least(1, "localizer", self, "images_per_class", "sweeps", "K")
        require_at_least(0, "localizer", self, "rounds", "scorer_penalty", "softmax_penalty", "halo", "top_share")
        require_at_least(0.001, "localizer", self, "temperature", "first_temperature")
        if not (0 < self.threshold < 1 and 0 < self.first_threshold < 1):
            raise UserError("localizer.threshold and localizer.first_threshold must lie between 0 and 1.")
        if self.outline_cut is not None and not 0 < self.outline_cut <= 1:
            raise UserError(f"localizer.outline_cut={self.outline_cut} is neither null nor above 0 and at most 1.")
        if not 0 <= self.novelty_share <= 1:
            raise UserError(f"localizer.novelty_share={self.novelty_share} is not a share from 0 to 1.")

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return [backbone]

    def localize(self, features: FeatureBank, tags: Tags, stage: Stage) -> Localization:
        mean, _ = token_moments(features, stage)["last"]
        sample = sample_per_class(tags, self.images_per_class, stage.rng("sample"))
        patches = Patches(features, tags, stage, mean, sample)

        scorer = fit_scorer(patches, self.sweeps, self.scorer_penalty, self.top_share)
        centres = fit_categories(patches, self.K, max(1, self.sweeps // 2), self.learner == "plsa")
        weights = select_softly(centres, scorer, measure_cues(patches, centres))
        cue = AnomalyScorer.among(features, tags, stage, np.arange(len(tags))).cue()
        first = partial(self._first_maps, patches, scorer, centres, weights)
        maps, threshold = partial(_with_anomaly, patches, cue, 1, first), self.first_threshold

        for number in range(1, self.rounds + 1):
            masks = self._masks(patches, maps, threshold, f"masks {number}")
            softmax = fit_softmax(patches, masks, f"refinement {number}", self.sweeps, self.softmax_penalty)
            refined = partial(self._refined_maps, patches, softmax)
            maps, threshold = partial(_with_anomaly, patches, cue, self.novelty_share, refined), self.threshold

        # A class that shows as an anomaly gets its edges here. The others are cut loosely, for `PixelFitting`.
        anomalous = cue.trust > 0.5
        loose = ~anomalous & (self.outline_cut is not None)
        cuts = torch.from_numpy(threshold * np.where(loose, self.outline_cut or 1, 1)).float()[:, None, None]

        def objects(batch: TaggedPatches) -> list[Arrays]:
            sizes = features.images.sizes[batch.images]
            each = zip(_unpad(batch, maps(batch)), sizes, strict=True)
            found = [find_objects(own, labels, size, cuts[labels], self.halo) for (own, labels), size in each]
            return [
                sharpen_boxes(own, anomalous[own.labels], features, image).record()
                for own, image in zip(found, batch.images.tolist(), strict=True)
            ]

        order = features.backbone.order(features.images)
        records = stage.map("boxes", order, patches.load_tagged, objects, _chunk(features))
        categories = describe_categories(patches, centres, weights)
        return Localization(StoredInstances(records, len(tags)), categories, loose=loose)

    def _first_maps(
        self, patches: Patches, scorer: Tensor, centres: Tensor, weights: Tensor, batch: TaggedPatches
    ) -> Tensor:
        """[B, T, N]: the selected categories' map, averaged with the scorer's where there is one."""
        valid = batch.tokens.valid.flatten(1)
        category = nearest_centre(batch.x[:, None], centres[batch.labels])
        selected = weights[batch.labels].gather(2, category)
        response = max_normalise((scorer[batch.labels] @ batch.x.mT).clamp_min(0))
        share = torch.where(scorer[batch.labels].any(dim=2, keepdim=True), self.category_share, 1)
        with patches.stage.hardware.autocast():
            return max_normalise(
                diffuse(share * selected + (1 - share) * response, batch.x, valid, self.first_temperature, 2)
            )

    def _refined_maps(self, patches: Patches, softmax: Tensor, batch: TaggedPatches) -> Tensor:
        """[B, T, N]: the E step. Only the image's own tags and the background compete for a patch."""
        scores = linear_scores(batch.x, softmax[batch.labels]).masked_fill_(batch.labels[..., None] < 0, -torch.inf)
        probability = torch.cat([scores, linear_scores(batch.x, softmax[-1:])], dim=1).softmax(dim=1)[:, :-1]
        with patches.stage.hardware.autocast():
            return diffuse(probability, batch.x, batch.tokens.valid.flatten(1), self.temperature, 1)

    def _masks(
        self, patches: Patches, maps: Callable[[TaggedPatches], Tensor], threshold: float, title: str
    ) -> Records:
        def masks(batch: TaggedPatches) -> list[Arrays]:
            above = max_normalise(maps(batch)) > threshold
            return [{"mask": own.permute(1, 2, 0).numpy()} for own, _ in _unpad(batch, above)]

        order = patches.features.backbone.order(patches.features.images)
        sampled = order[np.isin(order, np.concatenate(patches.sample))]
        return patches.stage.map(title, sampled, patches.load_tagged, masks, _chunk(patches.features))


def _with_anomaly(
    patches: Patches, cue: AnomalyCue, share: float, maps: Callable[[TaggedPatches], Tensor], batch: TaggedPatches
) -> Tensor:
    """[B, T, N]: a geometric mean, so that an object must both look like its class and be new to the scene."""
    labels = patches.labels(batch.images)
    weight = np.zeros(labels.shape, np.float32)
    for row, slot in np.argwhere(labels >= 0):
        weight[row, slot] = share * cue.trust_in(batch.images[row], labels[row, slot])
    if not weight.any():
        return maps(batch)
    anomaly = np.zeros((*labels.shape, *batch.tokens.attention.shape[1:]), np.float32)
    for row, slot in np.argwhere(weight):
        own = cue.map_of(batch.images[row], labels[row, slot])
        anomaly[row, slot, : len(own), : own.shape[1]] = own
    power = patches.put(weight[..., None])
    return maps(batch) ** (1 - power) * patches.put(anomaly).flatten(2) ** power


def _chunk(features: FeatureBank) -> int:
    """Images whose patch-to-patch affinities are held at once."""
    return features.chunk_size(3 * features.most_patches)


def _unpad(batch: TaggedPatches, maps: Tensor) -> list[tuple[Tensor, Tensor]]:
    """On the CPU, each image's own maps [tags, rows, columns] and its tags."""
    maps, labels = maps.unflatten(2, batch.tokens.attention.shape[1:]).cpu(), batch.labels.cpu()
    each = zip(maps, labels, batch.tokens.grid.tolist(), strict=True)
    return [(own[tags >= 0, :rows, :columns], tags[tags >= 0]) for own, tags, (rows, columns) in each]
