"""The trained head: from its dense outputs to scored boxes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from lcl_torch.data.boxes import Boxes
from lcl_torch.data.tags import PRESENT, Tags
from lcl_torch.detectors.base import TAIL_SCORE
from lcl_torch.detectors.head.network import Dense, HeadNetwork
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.ops.boxes import box_area, vote_and_suppress
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays


@dataclass(frozen=True)
class Decoding:
    """Stored with the model, so that it finds the same boxes when these defaults change."""

    classes: int = 8  # looked at in one image, the likeliest first
    boxes: int = 64  # of one class in one image
    suppress_iou: float = 0.4
    vote_iou: float = 0.6
    quality_power: float = 1.0
    image_power: float = 0.5
    support_power: float = 0.25


@dataclass(frozen=True)
class HeadDetector:
    kind: ClassVar[str] = "head"
    redraws: ClassVar[bool] = True

    network: HeadNetwork
    decoding: Decoding

    @classmethod
    def restore(cls, settings: Mapping[str, Any], weights: dict[str, Tensor]) -> Self:
        network = HeadNetwork(**settings["network"])
        network.load_state_dict(weights)
        return cls(network, Decoding(**settings["decoding"]))

    def settings(self) -> dict[str, Any]:
        shape = {name: getattr(self.network, name) for name in ("widths", "classes", "channels", "dilations")}
        return {"network": shape, "decoding": asdict(self.decoding)}

    def weights(self) -> dict[str, Tensor]:
        return dict(self.network.state_dict())

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return [backbone]

    def detect(self, features: FeatureBank, stage: Stage, tags: Tags | None = None) -> Boxes:
        hardware, sizes = stage.hardware, features.images.sizes
        network = self.network.to(hardware.device)

        def load(images: np.ndarray) -> tuple[np.ndarray, TokenBatch]:
            return images, features.tokens(images, list(network.widths))

        def find(batch: tuple[np.ndarray, TokenBatch]) -> list[Arrays]:
            images, tokens = batch
            present = np.zeros((len(images), network.classes), bool) if tags is None else tags.states(images) == PRESENT
            with hardware.autocast():
                dense = network(tokens)
            found = zip(*(part.cpu().numpy() for part in self._decode(dense, tokens, present)), strict=True)
            return [_record(*parts, size, own) for parts, size, own in zip(found, sizes[images], present, strict=True)]

        order = features.backbone.order(features.images)
        records = stage.map("detecting", order, load, find, 64 if hardware.on_gpu else 8)
        return Boxes.from_records(records.each(range(len(order))))

    def _decode(self, dense: Dense, tokens: TokenBatch, present: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Classes [B, T], their boxes [B, T, M, 4] as shares of the image, and the scores [B, T, M]."""
        decoding = self.decoding
        patch = dense.logits.sigmoid() * (dense.quality.sigmoid() ** decoding.quality_power * tokens.valid)[..., None]
        patch, image = patch.flatten(1, 2).mT, dense.image_logits.sigmoid() ** decoding.image_power
        count = min(present.shape[1], max(decoding.classes, present.sum(axis=1).max()))
        priority = patch.amax(dim=2) * image + torch.from_numpy(present).to(image.device)
        labels = priority.topk(count, dim=1).indices
        patch, image = patch.take_along_dim(labels[..., None], dim=1), image.gather(1, labels)[..., None]

        extent = tokens.grid.flip(1).repeat(1, 2)[:, None, None]
        boxes = dense.boxes.flatten(1, 2)[:, None].clamp_min(0).minimum(extent)
        boxes, score, votes = vote_and_suppress(
            boxes, patch, decoding.boxes, decoding.suppress_iou, decoding.vote_iou, TAIL_SCORE**2
        )
        # A whole object is voted for by most of the patches in its box; a stray box is not.
        support = (2 * votes / score.clamp_min(1e-12) / box_area(boxes).clamp_min(1)).clamp_max(1)
        return labels, boxes / extent, (score * support**decoding.support_power * image).sqrt()


def _record(labels: np.ndarray, boxes: np.ndarray, scores: np.ndarray, size: np.ndarray, present: np.ndarray) -> Arrays:
    best = np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    keep = ((scores >= TAIL_SCORE) | (best & present[labels, None])) & (boxes[..., 2:] > boxes[..., :2]).all(axis=-1)
    row, rank = keep.nonzero()
    top = np.argsort(-(scores[row, rank] + best[row, rank]), kind="stable")[: max(MOST_BOXES, len(labels))]
    row, rank = row[top], rank[top]
    xyxy = boxes[row, rank].clip(0, 1) * np.tile(size, 2).astype(np.float32)
    return {"label": labels[row], "xyxy": xyxy, "score": scores[row, rank]}


MOST_BOXES = 100  # in one image
