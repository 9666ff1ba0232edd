"""The trained head: from its dense outputs to scored boxes."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lcl_torch.detectors.base import TAIL_SCORE
from lcl_torch.detectors.head.network import Dense, HeadNetwork
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.ops.boxes import box_area, shrink_boxes, vote_and_suppress
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import PRESENT, Tags


@dataclass(frozen=True)
class Decoding:
    """Stored with the model, so that it finds the same boxes when these defaults change."""

    # An image's long tail is cut at these counts. Past them, only what scores over `notable` is kept.
    classes: int = 8
    boxes_of_class: int = 24
    boxes: int = 100
    notable: float = 0.3
    most_of_class: int = 512
    suppress_iou: float = 0.5
    vote_iou: float = 0.7
    quality_power: float = 1.5
    support_power: float = 0.4
    rival_power: float = 1.0  # of a class's probability against the patch's likeliest class
    halo: float = 0.12  # patches taken off each side: tokens see a little past their patch


class Sighting(NamedTuple):
    """What the head makes of one image, on the host."""

    image: int
    record: Arrays  # its boxes: `label`, `xyxy` and `score`
    maps: dict[int, Tensor]  # for each of its tags [rows, columns]: each patch's probability of the class
    votes: Tensor  # [rows, columns, 4]: each patch's own box, in patches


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
        return cls(network, Decoding(**{"rival_power": 0} | settings["decoding"]))  # format 1 has none

    def settings(self) -> dict[str, Any]:
        shape = {name: getattr(self.network, name) for name in ("widths", "classes", "channels", "dilations")}
        return {"network": shape, "decoding": asdict(self.decoding)}

    def weights(self) -> dict[str, Tensor]:
        return dict(self.network.state_dict())

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return [backbone]

    def detect(self, features: FeatureBank, stage: Stage, tags: Tags | None = None) -> Boxes:
        records = self.look(features, stage, tags, "detecting", lambda sighting: sighting.record)
        return Boxes.from_records(records.each(range(len(features.images))))

    def look(
        self, features: FeatureBank, stage: Stage, tags: Tags | None, title: str, note: Callable[[Sighting], Arrays]
    ) -> Records:
        """For each image, what `note` keeps of its sighting."""
        hardware, sizes = stage.hardware, features.images.sizes
        network, grids = self.network.to(hardware.device), features.backbone.grids(sizes)

        def load(images: np.ndarray) -> tuple[np.ndarray, TokenBatch]:
            return images, features.tokens(images, list(network.widths))

        def find(batch: tuple[np.ndarray, TokenBatch]) -> list[Arrays]:
            images, tokens = batch
            present = np.zeros((len(images), network.classes), bool) if tags is None else tags.states(images) == PRESENT
            with hardware.autocast():
                dense = network(tokens)
            labels, boxes, scores = (part.cpu().numpy() for part in self._decode(dense, tokens, hardware.put(present)))
            tagged = hardware.put(np.argwhere(present))
            maps, votes = iter(dense.logits[tagged[:, 0], :, :, tagged[:, 1]].sigmoid().cpu()), dense.boxes.cpu()
            notes = []
            for row, (image, (rows, columns)) in enumerate(zip(images.tolist(), grids[images].tolist(), strict=True)):
                record = self._record(labels[row], boxes[row], scores[row], sizes[image], present[row])
                own = {label: next(maps)[:rows, :columns] for label in np.flatnonzero(present[row]).tolist()}
                notes.append(note(Sighting(image, record, own, votes[row, :rows, :columns])))
            return notes

        chunk_size = 64 if hardware.on_gpu else max(8, features.backbone.lanes * 2)
        return stage.map(title, features.backbone.order(features.images), load, find, chunk_size)

    def _decode(self, dense: Dense, tokens: TokenBatch, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Classes [B, T], their boxes [B, T, M, 4] as shares of the image, and the scores [B, T, M]."""
        decoding = self.decoding
        patch = dense.logits.sigmoid()
        patch *= (patch / patch.amax(dim=-1, keepdim=True).clamp_min(1e-12)) ** decoding.rival_power
        patch *= (dense.quality.sigmoid() ** decoding.quality_power * tokens.valid)[..., None]
        patch = patch.flatten(1, 2).mT
        floor = decoding.notable**2  # a score is the root of this product
        priority, labels = (patch.amax(dim=2) + present).sort(descending=True, stable=True)
        looked_at = (priority > floor) | (torch.arange(labels.shape[1], device=labels.device) < decoding.classes)
        count = int(looked_at.sum(dim=1).max())
        labels = labels[:, :count]
        patch = patch.take_along_dim(labels[..., None], dim=1) * looked_at[:, :count, None]

        extent = tokens.grid.flip(1).repeat(1, 2)[:, None, None]
        boxes = dense.boxes.flatten(1, 2)[:, None].clamp_min(0).minimum(extent)
        boxes, score, votes = vote_and_suppress(
            boxes,
            patch,
            decoding.most_of_class,
            decoding.suppress_iou,
            decoding.vote_iou,
            floor,
            decoding.boxes_of_class,
        )
        # A whole object is voted for by most of the patches in its box; a stray box is not.
        support = (2 * votes / score.clamp_min(1e-12) / box_area(boxes).clamp_min(1)).clamp_max(1)
        boxes = shrink_boxes(boxes, decoding.halo, extent[..., :2])
        return labels, boxes / extent, (score * support**decoding.support_power).sqrt()

    def _record(
        self, labels: np.ndarray, boxes: np.ndarray, scores: np.ndarray, size: np.ndarray, present: np.ndarray
    ) -> Arrays:
        """One image's part of `_decode`, in pixels. A present class keeps its best box, however weak."""
        needed = (np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]) & present[labels, None]
        row, rank = (((scores >= TAIL_SCORE) | needed) & (boxes[..., 2:] > boxes[..., :2]).all(axis=-1)).nonzero()
        priority = (scores + needed)[row, rank]
        top = np.argsort(-priority, kind="stable")[: max(self.decoding.boxes, (priority > self.decoding.notable).sum())]
        row, rank = row[top], rank[top]
        xyxy = boxes[row, rank].clip(0, 1) * np.tile(size, 2).astype(np.float32)
        return {"label": labels[row], "xyxy": xyxy, "score": scores[row, rank]}
