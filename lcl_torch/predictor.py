"""A trained detector, for use from Python."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lcl_torch.data.images import Source, find_images
from lcl_torch.data.survey import survey
from lcl_torch.errors import UserError
from lcl_torch.features.bank import FeatureBank
from lcl_torch.model import load_model
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage

Input = str | os.PathLike[str] | Image.Image


@dataclass(frozen=True)
class Detections:
    """The objects in one image, the surest first."""

    image: str | None  # its path, if it came from a file
    boxes: np.ndarray  # [n, 4] float32: left, top, right, bottom, in pixels of the upright image
    scores: np.ndarray  # [n] float32 in 0..1
    labels: list[str]

    def __len__(self) -> int:
        return len(self.labels)


class Predictor:
    def __init__(self, run: Path, weights: str | None, **trainer: Any) -> None:
        self._engine = Engine.start(**trainer)
        self._model, self._detector = load_model(run, self._engine.hardware, weights)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._model.classes

    def predict(self, images: Input | Iterable[Input], min_score: float | None = None) -> list[Detections]:
        """One result for each image, in order. A folder or a pattern stands for its images, sorted.

        Without `min_score`, each class has its own threshold. An unreadable image raises `UserError`.
        """
        sources: list[Source] = []
        for given in [images] if isinstance(images, str | os.PathLike | Image.Image) else images:
            if isinstance(given, Image.Image):
                sources.append(given)
            else:
                root, names = find_images(os.fspath(given))
                sources += [str(root / name) for name in names]
        names = [source if isinstance(source, str) else f"image {at}" for at, source in enumerate(sources)]
        readable, _, skipped = survey(names, sources, self._engine)
        for name, reason in skipped.items():
            raise UserError(f"{name}: {reason}.")
        features = FeatureBank(readable, self._model.backbone, self._engine, cache=None)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            boxes = self._detector.detect(features, Stage(self._engine, Path(scratch)))
        boxes = boxes[self._model.confident(boxes, min_score)]
        results = []
        for source, own in zip(sources, boxes.by_image(len(sources)), strict=True):
            labels = [self.classes[label] for label in own.label.tolist()]
            results.append(
                Detections(source if isinstance(source, str) else None, own.xyxy.numpy(), own.score.numpy(), labels)
            )
        return results
