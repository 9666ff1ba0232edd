"""An anchor-free head like FCOS (Tian et al., 2019), on one level of tokens.

Every patch predicts its class, the distances to its object's four sides, and the IoU of that box.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lcl_torch.features.tokens import TokenBatch

PRIOR = 0.02  # an untrained patch's probability of each class
TYPICAL_REACH = 4.0  # patches from a patch to its box's side, before training


class Dense(NamedTuple):
    logits: Tensor  # [B, H, W, classes]
    boxes: Tensor  # [B, H, W, 4]: xyxy in patches
    quality: Tensor  # [B, H, W]: the logit of the box's IoU with its object


class Block(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.spread = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.mix = nn.Linear(channels, channels)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        # Zeroing the padding makes an image's result independent of the others in its batch.
        spread = self.spread((self.norm(x) * valid).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return x + self.mix(F.gelu(spread))


class HeadNetwork(nn.Module):
    mean: Tensor  # of each input channel in the training set
    std: Tensor

    def __init__(self, widths: Mapping[str, int], classes: int, channels: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.widths, self.classes, self.channels, self.dilations = dict(widths), classes, channels, list(dilations)
        self.register_buffer("mean", torch.zeros(sum(widths.values())))
        self.register_buffer("std", torch.ones(sum(widths.values())))
        self.embed = nn.ModuleDict({layer: nn.Linear(width, channels) for layer, width in widths.items()})
        self.first, self.last = Block(channels, 1), Block(channels, 1)
        # Context is gathered on a grid of half the side: twice the reach for a quarter of the work.
        self.down, self.up = nn.Linear(4 * channels, channels), nn.Linear(channels, 4 * channels)
        self.context = nn.ModuleList(Block(channels, dilation) for dilation in dilations)
        self.norm = nn.LayerNorm(channels)
        self.classify = nn.Linear(channels, classes)
        self.locate = nn.Linear(channels, 5)
        # Straight from the last layer, so that many classes need not squeeze through few channels.
        self.classify_token = nn.Linear(widths["last"], classes, bias=False)
        for layer in (self.classify, self.locate, self.classify_token):
            nn.init.normal_(layer.weight, std=0.001)
        nn.init.constant_(self.classify.bias, math.log(PRIOR / (1 - PRIOR)))

    def inherit(self, other: "HeadNetwork", labels: Sequence[int]) -> None:
        """Take the weights of a head of the same shape. `labels` has each class's number there, or -1 for a new one."""
        weights, own = other.state_dict(), self.state_dict()
        source = torch.tensor(labels).to(self.mean.device)
        for name in ("classify.weight", "classify.bias", "classify_token.weight"):
            known = (source >= 0).reshape(-1, *[1] * (own[name].ndim - 1))
            weights[name] = torch.where(known, weights[name][source], own[name])
        self.load_state_dict(weights)

    def hidden_matrices(self) -> list[Tensor]:
        """The weights that lead to its channels, not to its outputs."""
        named = self.named_parameters()
        return [weight for name, weight in named if weight.ndim > 1 and not name.startswith(("classify", "locate"))]

    def _inputs(self, tokens: TokenBatch, keep: Tensor | None) -> dict[str, Tensor]:
        """Standardised layers [B, H, W, D]. `keep` [B, ΣD] drops channels out while training."""
        widths, kind = list(self.widths.values()), self.mean.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        gain = (1 / self.std if keep is None else keep / self.std).reshape(-1, 1, 1, len(self.std))
        parts = zip(self.widths, gain.to(dtype).split(widths, -1), self.mean.to(dtype).split(widths), strict=True)
        return {layer: tokens.layer(layer, dtype).sub_(mean).mul_(scale) for layer, scale, mean in parts}

    def _surroundings(self, x: Tensor, valid: Tensor) -> Tensor:
        rows, columns = x.shape[1:3]
        down, across = (rows + 1) // 2, (columns + 1) // 2
        even = F.pad(x * valid, (0, 0, 0, 2 * across - columns, 0, 2 * down - rows))
        coarse = self.down(even.unflatten(2, (across, 2)).unflatten(1, (down, 2)).transpose(2, 3).flatten(3))
        for block in self.context:
            coarse = block(coarse, valid[:, ::2, ::2])
        fine = self.up(coarse).unflatten(3, (2, 2, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return fine[:, :rows, :columns]

    def forward(self, tokens: TokenBatch, keep: Tensor | None = None) -> Dense:
        inputs = self._inputs(tokens, keep)
        x = sum(embed(inputs[layer]) for layer, embed in self.embed.items())
        valid = tokens.valid[..., None].to(inputs["last"].dtype)
        x = self.first(x, valid)
        x = self.norm(self.last(x + self._surroundings(x, valid), valid))
        logits = self.classify(x).float() + self.classify_token(inputs["last"])
        sides, quality = self.locate(x).float().split(4, dim=-1)
        reach, centre = TYPICAL_REACH * sides.clamp_max(5).exp(), tokens.cells.flip(-1) + 0.5
        boxes = torch.cat([centre - reach[..., :2], centre + reach[..., 2:]], dim=-1)
        return Dense(logits, boxes, quality[..., 0])
