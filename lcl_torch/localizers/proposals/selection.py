"""From cues to scores, by weights that are the same for every class and data set.

`python -m benchmarks.fit_selection` fits `weights.json`. It has weights for each round and cue, in pairs: for classes
that are absent from some image, and for those that are not, which lack the cues that need negatives.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from lcl_torch.localizers.proposals.cues import Batch, ClassModels, Cues

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
Weights = dict[str, dict[str, list[float]]]


def fitted_weights() -> Weights:
    return json.loads(WEIGHTS_FILE.read_bytes())


@dataclass(frozen=True)
class Selection:
    weights: Weights
    alone: Tensor  # [classes] bool: without a negative image

    def scores(self, step: str, batch: Batch, cues: Cues) -> Tensor:
        """[P, N]"""
        weights = torch.tensor(list(self.weights[step].values())).to(self.alone.device, non_blocking=True)
        own = weights.T[self.alone[batch.label].long()]  # [P, cues]
        return (torch.stack([cues[name] for name in self.weights[step]], dim=-1) @ own[..., None])[..., 0]

    def posterior(self, batch: Batch) -> Tensor:
        """[P, N]: the first round's chance that each region is the tag's object."""
        return self.scores("first", batch, batch.cues).softmax(dim=1)

    def chances(self, batch: Batch, models: ClassModels) -> Tensor:
        """[P, N]: the chance that each region is an instance of the tag's class. The selected one's is the highest."""
        cues = models.cues(batch, self.posterior(batch))
        cues, distinct = models.instance_cues(batch, cues, self.scores("second", batch, cues))
        chance = self.scores("instances", batch, cues).sigmoid() * distinct
        best = chance.amax(dim=1, keepdim=True).clamp_min(1e-6)
        return torch.where(cues["best"] > 0, best, chance.minimum(0.999 * best))
