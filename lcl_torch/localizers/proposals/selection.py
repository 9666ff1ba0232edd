"""From cues to scores, by weights that are the same for every class and data set.

`python -m benchmarks.fit_selection` fits `weights.json`. It has weights for each round and cue, in pairs: for classes
that are absent from some image, and for those that are not, which lack the cues that need negatives.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.localizers.proposals.cues import Batch, ClassModels, Cues
from lcl_torch.ops.boxes import box_iou, offset_boxes

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
Weights = dict[str, dict[str, list[float]]]


def fitted_weights() -> Weights:
    return json.loads(WEIGHTS_FILE.read_bytes())


def log_credit(boxes: Tensor, drawn: Tensor) -> tuple[Tensor, Tensor]:
    """[…, P, N]: the log of how right each of `boxes` […, P, N, 4] is, and the nearest of `drawn` [P, G, 4].

    The credit falls steeply below an IoU of 0.5, and rises gently above. It is the same for all if none is drawn.
    """
    iou, nearest = box_iou(boxes[..., None, :], drawn[:, None]).max(dim=-1)
    return F.logsigmoid(40 * (iou - 0.5)) + 4 * (iou - 1), nearest


@dataclass(frozen=True)
class Selection:
    weights: Weights
    alone: Tensor  # [classes]: from 1 for a class with no negative image to 0 for one with enough
    # What drawn boxes have taught.
    changes: dict[str, Tensor] = field(default_factory=dict)  # to a round's weights [classes, cues]
    offsets: Tensor | None = None  # [classes, 4]: from a proposal to the box that a person would draw

    def boxes(self, batch: Batch) -> Tensor:
        """[P, N, 4]: each region's box as one of the tag's class, in shares of the image."""
        boxes = batch.regions["boxes"][batch.row]
        return boxes if self.offsets is None else offset_boxes(boxes, self.offsets[batch.label, None])

    def scores(self, step: str, batch: Batch, cues: Cues) -> Tensor:
        """[P, N]"""
        weights = torch.tensor(list(self.weights[step].values())).to(self.alone.device, non_blocking=True)
        own = torch.lerp(weights[:, 0], weights[:, 1], self.alone[batch.label, None])  # [P, cues]
        if step in self.changes:
            own = own + self.changes[step][batch.label]
        return (torch.stack([cues[name] for name in self.weights[step]], dim=-1) @ own[..., None])[..., 0]

    def posterior(self, batch: Batch) -> Tensor:
        """[P, N]: the first round's chance that each region is the tag's object."""
        return self.scores("first", batch, batch.cues).softmax(dim=1)

    def informed(self, batch: Batch) -> Tensor:
        """[P, N]: the posterior, given the drawn boxes too."""
        if batch.drawn is None:
            return self.posterior(batch)
        return (self.scores("first", batch, batch.cues) + log_credit(self.boxes(batch), batch.drawn)[0]).softmax(dim=1)

    def second_cues(self, batch: Batch, models: ClassModels) -> Cues:
        """None of them tells of an image's own drawn boxes, so weights can be fitted to those."""
        return models.cues(batch, self.posterior(batch), None if batch.drawn is None else self.informed(batch))

    def chances(self, batch: Batch, models: ClassModels, cues: Cues) -> Tensor:
        """[P, N]: the chance that each region is an instance of the tag's class. The selected one's is the highest."""
        cues, distinct = models.instance_cues(batch, cues, self.scores("second", batch, cues))
        chance = self.scores("instances", batch, cues).sigmoid() * distinct
        best = chance.amax(dim=1, keepdim=True).clamp_min(1e-6)
        return torch.where(cues["best"] > 0, best, chance.minimum(0.999 * best))
