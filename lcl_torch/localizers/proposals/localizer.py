"""The `proposals` localizer, step by step."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from lcl_torch.errors import UserError, require_at_least
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.proposals import ProposalModel, ProposalSettings
from lcl_torch.learners.base import Totals
from lcl_torch.localizers.base import Localization
from lcl_torch.localizers.proposals.categories import describe_categories
from lcl_torch.localizers.proposals.cues import Batch, ClassModels, Evidence, class_sums, sum_shapes
from lcl_torch.localizers.proposals.exemplars import match_exemplars
from lcl_torch.localizers.proposals.names import embed_prompts, name_trust, prompts_for
from lcl_torch.localizers.proposals.regions import Pooler, describe_regions
from lcl_torch.localizers.proposals.selection import Selection, fitted_weights
from lcl_torch.localizers.proposals.teaching import teach
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.records import chunked
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.instances import Drawn, Instances, StoredInstances
from lcl_torch.structures.tags import Tags

# The first gives objectness. The others are broad kinds of whole thing, which that word alone ranks below their parts.
GENERIC_PROMPTS: tuple[str, ...] = (
    "object",
    "animal",
    "bird",
    "fish",
    "insect",
    "person",
    "vehicle",
    "plant",
    "food",
    "furniture",
)
GENERIC_PROMPTS += ("building", "device", "tool", "container", "clothing", "toy")
ENOUGH_NEGATIVES = 8  # with fewer images, the cues that rest on them count for less
BATCH = 16  # images


@dataclass(frozen=True)
class ProposalLocalizer:
    """The settings are described in conf/localizer/proposals.yaml."""

    model: ProposalSettings
    prompts: list[str]
    candidates: int
    min_score: float
    K: int

    def __post_init__(self) -> None:
        require_at_least(1, "localizer", self, "candidates", "K")
        if not 0 < self.min_score <= 1:
            raise UserError(f"localizer.min_score={self.min_score} is not above 0 and at most 1.")

    def check(self, tags: Tags) -> None:
        prompts_for(tags.classes, self.prompts)

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return [backbone, _model(self.model, backbone.hardware)]

    def gather_evidence(self, features: FeatureBank, tags: Tags, stage: Stage) -> Evidence:
        model = _model(self.model, stage.hardware)
        generic, named = (
            embed_prompts(model, own) for own in (GENERIC_PROMPTS, prompts_for(tags.classes, self.prompts))
        )
        regions = describe_regions(Pooler(features, model, generic, self.candidates), tags, named, stage)
        model.release()  # the detector may need its memory
        _model.cache_clear()
        exemplars = match_exemplars(regions, tags, stage)
        return Evidence(regions, exemplars, name_trust(regions, tags, stage), tags, stage.hardware)

    def localize(self, features: FeatureBank, tags: Tags, stage: Stage) -> Localization:
        return self.localize_with({}, features, tags, stage)

    def localize_with(self, drawn: Drawn, features: FeatureBank, tags: Tags, stage: Stage) -> Localization:
        images, sizes = np.arange(len(tags)), features.images.sizes
        exact = {image: own if own.weights is None else own[own.weights > 0] for image, own in drawn.items()}
        shares = {image: replace(own, boxes=own.boxes / np.tile(sizes[image], 2)) for image, own in exact.items()}
        evidence = replace(self.gather_evidence(features, tags, stage), drawn=shares)
        alone = (1 - tags.absent_counts / ENOUGH_NEGATIVES).clip(0).astype(np.float32)
        selection = Selection(fitted_weights(), stage.hardware.put(alone))
        first = teach(selection, "first", lambda batch: batch.cues, evidence, stage)

        shapes, chunks = sum_shapes(len(tags.classes), evidence.load(images[:1]).x.shape[2]), chunked(images, BATCH)
        totals = Totals(lambda batch: class_sums(batch, first.informed(batch)), **shapes)
        stage.fit("class models", totals, len(chunks), chunks.__getitem__, lambda chunk, _: evidence.load(chunk))
        models = ClassModels({name: totals[name] for name in shapes})
        second = teach(first, "second", partial(first.second_cues, models=models), evidence, stage)

        def select(loaded: tuple[np.ndarray, Batch]) -> list[Arrays]:
            chunk, batch = loaded
            chances = second.chances(batch, models, first.second_cues(batch, models))
            tensors = chances, second.boxes(batch), batch.row, batch.label, batch.regions["boxes"]
            chance, fitted, row, label, proposals = (values.cpu().numpy() for values in tensors)
            kept, records = chance >= np.minimum(self.min_score, chance.max(axis=1, keepdims=True)), []
            for at, frame in enumerate(np.tile(sizes[chunk], 2).astype(np.float32)):
                tag, region = (kept & (row == at)[:, None]).nonzero()
                scores = chance[tag, region]
                found = Instances(fitted[tag, region] * frame, label[tag], scores, quality=scores)
                records.append(found.record() | {"proposals": proposals[at] * frame})
            return records

        records = stage.map("boxes", images, lambda chunk: (chunk, evidence.load(chunk)), select, BATCH)
        categories = describe_categories(evidence, second, sizes, self.K, stage)
        return Localization(StoredInstances(records, len(tags)), categories, proposals=records)


@lru_cache(maxsize=1)
def _model(settings: ProposalSettings, hardware: Hardware) -> ProposalModel:
    """One network for all the steps of a run."""
    return ProposalModel(settings, hardware)
