"""Region features for training, which reads each image many times."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.statistics import token_moments
from lcl_torch.papers.lcl.features.regions import MOST_IMAGES, Describe, RegionBank, RegionSettings
from lcl_torch.runtime.cache import check_room
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays

TITLE = "region features"
LENGTH_SAMPLE = 32  # images
USUAL_REGIONS = 1000


def training_bank(
    settings: RegionSettings, features: FeatureBank, stage: Stage, proposals: Extractor | None = None
) -> tuple[RegionBank, Tensor]:
    """The bank, and the mean token that its features depend on: empty if they are a CNN's."""
    # A stage of its own, keyed by its inputs alone, so that a localizer and a detector with the same regions share it.
    sources = [extractor.cache_key for extractor in settings.needs(features.backbone, proposals)]
    stage = replace(stage, key="").then("regions", features.images.digests, sources, settings)
    mean = token_moments(features, stage)["last"][0] if settings.pools_tokens else torch.empty(0)
    describe, count = settings.describer(features, mean, proposals), len(features.images)
    if settings.pools_tokens or features.cache is None:
        describe = partial(_read, _keep(settings, features, describe, stage))
    sample = describe(stage.rng("lengths").choice(count, min(count, LENGTH_SAMPLE), replace=False))
    square = np.mean([np.square(record["x"] * record["scale"]).sum(axis=1).mean() for record in sample])
    gain, width = float(max(square, 1e-12) ** -0.5), sample[0]["x"].shape[1]
    return RegionBank(describe, stage.hardware, gain, width, settings.most), mean


def _keep(settings: RegionSettings, features: FeatureBank, describe: Describe, stage: Stage) -> Records:
    """Compute, once, features that are not in the cache, and keep them with the run's state."""
    folder, images = stage.path(TITLE), features.images

    def check() -> None:
        if not folder.exists():
            needed = len(images) * min(settings.most, USUAL_REGIONS) * describe(np.arange(1))[0]["x"].shape[1]
            check_room(folder, needed, TITLE, "pass out=DIR on a larger disk, or lower regions.most")

    stage.engine.decide(check)
    return stage.map(TITLE, settings.order(features), lambda chunk: chunk, describe, MOST_IMAGES)


def _read(records: Records, images: np.ndarray) -> list[Arrays]:
    return list(records.each(images))
