"""One vector for each whole image, and a sketch of it by which twins are found."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.audit.twins import SKETCH_BITS
from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays

BATCH = 1024  # descriptors


@dataclass(frozen=True)
class Descriptors:
    records: Records
    count: int
    stage: Stage

    @classmethod
    def compute(cls, features: FeatureBank, stage: Stage) -> "Descriptors":
        order, chunk = features.backbone.order(features.images), features.chunk_size()
        return cls(stage.map("describing images", order, features.tokens, _describe, chunk), len(order), stage)

    def load(self, images: np.ndarray) -> Tensor:
        """[B, D] unit vectors on the device."""
        x = np.stack([record["x"] for record in self.records.each(images)])
        return self.stage.hardware.put(x).float()

    def sketches(self) -> np.ndarray:
        """[images, SKETCH_BITS / 8] uint8. They are centred, or in a narrow domain all images would be twins."""
        rng = self.stage.rng("sketches")
        mean = self.load(rng.choice(self.count, min(BATCH, self.count), replace=False)).mean(dim=0)
        planes = self.stage.hardware.put(rng.standard_normal((len(mean), SKETCH_BITS), np.float32))

        def sketch(x: Tensor) -> list[Arrays]:
            return [{"bits": bits} for bits in np.packbits(((x - mean) @ planes > 0).cpu().numpy(), axis=1)]

        records = self.stage.map("finding twins", np.arange(self.count), self.load, sketch, BATCH)
        each = (record["bits"] for record in records.each(range(self.count)))
        return np.fromiter(each, (np.uint8, SKETCH_BITS // 8), self.count)


def _describe(tokens: TokenBatch) -> list[Arrays]:
    """The summary tells the main subject, and the mean patch also the lesser ones.

    Neither is centred: among few classes, an image of none would then land between them, not near zero.
    """
    parts = [F.normalize(part, dim=1) for part in (tokens.summary, tokens.layer().sum(dim=(1, 2)))]
    return [{"x": x} for x in F.normalize(torch.cat(parts, dim=1), dim=1).half().cpu().numpy()]
