"""The audit of the tags, step by step."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lcl_torch.audit.descriptors import Descriptors
from lcl_torch.audit.missing import Missing, missing_tags
from lcl_torch.audit.mixture import Absent, quantile, wrong_probability
from lcl_torch.audit.twins import deal_folds, join_close_twins, join_twins
from lcl_torch.errors import UserError, require_at_least
from lcl_torch.evaluation.recognition import recognition_metric
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import UNKNOWN, Tags

MOST_FOLDS = 50  # each holds a covariance matrix and a probe for every class


@dataclass(frozen=True)
class Review:
    wrong: np.ndarray  # [pairs] float32: the probability that each of `tags.pairs` is wrong
    suspect: np.ndarray  # [n, 2]: the pairs past the cut
    recognition: dict[str, Any]  # of held-out images, for `metrics.json`
    unjudged: tuple[str, ...] = ()  # classes too small or too hard to learn, whose tags are all left alone
    group: np.ndarray | None = None  # [images]: the tags' groups joined with near twins, numbered from 0
    missing: Missing = field(default_factory=dict)  # only reported: training takes these classes for absent

    @classmethod
    def skipped(cls, tags: Tags) -> "Review":
        return cls(np.full(len(tags.pairs), np.nan), tags.pairs[:0], {})

    def trusting(self, images: Collection[int], tags: Tags) -> "Review":
        """The tags of these images are known to be right."""
        wrong = np.where(np.isin(tags.pairs[:, 0], list(images)), 0, self.wrong)
        suspect = self.suspect[~np.isin(self.suspect[:, 0], list(images))]
        missing = {pair: score for pair, score in self.missing.items() if pair[0] not in images}
        return replace(self, wrong=wrong, suspect=suspect, missing=missing)

    def metrics(self) -> dict[str, Any]:
        counts = {"tags": len(self.wrong), "suspect": len(self.suspect), "missing": len(self.missing)}
        return {**counts, "unjudged_classes": self.unjudged, "recognition": self.recognition}


@dataclass(frozen=True)
class TagAudit:
    """The settings are described in conf/audit/default.yaml."""

    cut: float
    folds: int
    penalty: float
    twin_similarity: float

    def __post_init__(self) -> None:
        require_at_least(0.001, "audit", self, "penalty")
        if not 2 <= self.folds <= MOST_FOLDS:
            raise UserError(f"audit.folds={self.folds} is not a number from 2 to {MOST_FOLDS}.")
        if not (0 < self.cut <= 1 and 0 < self.twin_similarity <= 1):
            raise UserError("audit.cut and audit.twin_similarity must lie above 0, and at most at 1.")

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return [backbone]

    def twins(self, features: FeatureBank, tags: Tags, stage: Stage) -> np.ndarray:
        """Only the `group` of a review."""
        return join_close_twins(Descriptors.compute(features, stage).sketches(), tags.group, self.twin_similarity)

    def review(self, features: FeatureBank, tags: Tags, stage: Stage) -> Review:
        from lcl_torch.audit.probes import Probes  # imports Lightning

        descriptors = Descriptors.compute(features, stage)
        sketches = descriptors.sketches()
        group = join_twins(sketches, tags.group, self.twin_similarity)
        fold = deal_folds(group, tags, self.folds, stage.rng("folds"))
        probes = Probes.fit(descriptors, tags, fold, self.penalty)

        lacking, tagged = probes.histograms()
        absent, typical = Absent.from_histograms(lacking), quantile(tagged, 0.5)
        thresholds = (absent.centre + typical) / 2
        scores = probes.held_out(thresholds)
        label = tags.pairs[:, 1]
        wrong, judged = wrong_probability(scores.own, label, absent)

        tested = tags.with_state(tags.pairs[np.isnan(scores.own)], UNKNOWN)
        protocol = (
            f"linear probes on whole images, {fold.max() + 1}-fold cross-validation over {group.max() + 1} groups "
            "of near twins, against the tags as given; a class is found from halfway between the median scores "
            "of the images without and with its tag"
        )
        return Review(
            wrong,
            tags.pairs[judged & (wrong > self.cut)],
            recognition_metric(scores.image, scores.label, scores.score, tested, thresholds, protocol),
            tuple(tags.classes[own] for own in np.setdiff1d(label, label[judged])),
            join_close_twins(sketches, tags.group, self.twin_similarity),
            missing_tags(scores, tags, absent, typical, np.unique(label[judged])),
        )
