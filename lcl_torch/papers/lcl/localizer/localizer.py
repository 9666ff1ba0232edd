"""The `regions` localizer: algorithm 1 of the paper, up to the training set of the final detectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from lcl_torch.data.wording import some
from lcl_torch.errors import UserError, require_at_least
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.localizers.base import Localization
from lcl_torch.papers.lcl.features.proposal_file import ListedProposals
from lcl_torch.papers.lcl.features.region_training import training_bank
from lcl_torch.papers.lcl.features.regions import RegionSettings
from lcl_torch.papers.lcl.localizer.categories import learn_categories
from lcl_torch.papers.lcl.localizer.criteria import Candidates, judge
from lcl_torch.papers.lcl.localizer.objects import choice_record, find_objects, shown_categories
from lcl_torch.papers.lcl.localizer.samples import ClassRegions, Schedule
from lcl_torch.papers.lcl.localizer.selection import fit_selection_models, top_regions
from lcl_torch.runtime.progress import say
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.instances import StoredInstances
from lcl_torch.structures.tags import Tags

FEWEST_REGIONS = 500  # of an image, for fc6
AUTO_COUNTS = (8, 16, 32, 64)  # K=auto: the categories of all these scales compete, and vote for each other


@dataclass(frozen=True)
class RegionLocalizer:
    """The settings are described in conf/localizer/regions.yaml."""

    proposals: str | None
    regions: RegionSettings
    categories: Literal["plsa", "kmeans"]
    K: int | Sequence[int] | Literal["auto"]
    iterations: int
    criterion: Literal["consensus", "selection_model", "final_detector", "bag_of_words"]
    T: int | Sequence[int]
    penalty: float | Sequence[float]
    folds: int
    svm_steps: int
    online: bool
    online_steps: int
    images_per_class: int
    regions_per_image: int
    vote_iou: float

    def __post_init__(self) -> None:
        counts = ("iterations", "folds", "svm_steps", "online_steps", "images_per_class", "regions_per_image")
        require_at_least(1, "localizer", self, *counts)
        self.regions.require_true_fc6("localizer")
        for name in ("K", "T", "penalty"):
            if not (values := self._choices(name)) or min(values) <= 0:
                raise UserError(f"localizer.{name}={getattr(self, name)} is not a number above 0, or a list of them.")
        if not 0 < self.vote_iou <= 1:
            raise UserError(f"localizer.vote_iou={self.vote_iou} must be above 0 and at most 1.")

    def _choices(self, name: str) -> list:
        value = getattr(self, name)
        return list(AUTO_COUNTS) if value == "auto" else np.ravel(value).tolist()

    @cached_property
    def _listed(self) -> ListedProposals | None:
        return None if self.proposals is None else ListedProposals(Path(self.proposals).expanduser())

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return self.regions.needs(backbone, self._listed)

    def localize(self, features: FeatureBank, tags: Tags, stage: Stage) -> Localization:
        for departure in self._departures(tags):
            say(f"Warning: {departure}", stage.engine.leads)
        bank, _ = training_bank(self.regions, features, stage, self._listed)
        schedule = Schedule(**{own.name: getattr(self, own.name) for own in fields(Schedule)})

        def learn(labels: np.ndarray) -> list[Arrays]:
            return [self._learn_class(ClassRegions(bank, tags, int(label), schedule, stage)) for label in labels]

        # Classes share nothing, so whole classes are dealt out to the ranks.
        labels = np.unique(tags.pairs[:, 1])
        records = stage.map("latent categories", labels, lambda labels: labels, learn, 1)
        chosen = {int(label): records[label] for label in labels}
        found = find_objects(bank, tags, chosen, self.vote_iou, stage)
        return Localization(StoredInstances(found, len(tags)), shown_categories(chosen), proposals=found)

    def _departures(self, tags: Tags) -> Iterator[str]:
        """Where the run will not be the method that its settings name."""
        if not self.regions.pools_tokens and self.regions.most < FEWEST_REGIONS:
            yield (
                f"localizer.regions.most={self.regions.most} leaves few regions that fit an object, and they may "
                f"form no category: keep {FEWEST_REGIONS} or more for the paper's method."
            )
        alone = [tags.classes[label] for label in np.flatnonzero(tags.absent_counts == 0)]
        if alone and self.criterion != "consensus":
            yield (
                f"localizer.criterion={self.criterion} needs images without the class, so consensus takes its place "
                f"for {some(alone)}."
            )

    def _learn_class(self, regions: ClassRegions) -> Arrays:
        """The best category over every K, penalty and T that the settings allow."""
        tried = list(self._candidates(regions))
        merits = judge(self.criterion, tried)
        return choice_record(*max(zip(tried, merits, strict=True), key=lambda pair: float(pair[1].max())))

    def _candidates(self, regions: ClassRegions) -> Iterator[Candidates]:
        for count in self._choices("K"):
            categories = learn_categories(regions, self.categories, count, self.iterations, self.regions.pools_tokens)
            for penalty in self._choices("penalty"):
                models = fit_selection_models(regions, categories, penalty)
                longest = top_regions(regions, models, max(self._choices("T")))
                for top in map(longest.first, self._choices("T")):
                    boxes = top.voted(self.vote_iou)[: regions.positives]
                    yield Candidates(regions, categories, penalty, models, top, boxes)
