"""All that a command found, ready to be written."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lcl_torch.data.boxes import Boxes, TrueBoxes
from lcl_torch.data.images import Images
from lcl_torch.data.survey import Skipped
from lcl_torch.data.tags import Tags
from lcl_torch.localizers.base import Localization


@dataclass(frozen=True)
class Results:
    command: str  # train, evaluate or predict
    images: Images
    classes: tuple[str, ...]
    boxes: Boxes  # those that a person would want drawn
    all_boxes: Boxes  # with the long tail of low scores
    skipped: Skipped
    metrics: dict[str, Any]
    config: dict[str, Any]
    tags: Tags | None = None
    truth: TrueBoxes | None = None
    found: Localization | None = None
    suspect: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))  # (image, class): tags judged wrong
