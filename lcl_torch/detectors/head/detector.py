"""The default detector: the frozen backbone, the head, and decoding with non-maximum suppression."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import InterpolationMode, resize

from lcl_torch.data.images import Images
from lcl_torch.detectors.base import TAIL_SCORE, Detector, Predictions, present_in
from lcl_torch.detectors.head.network import Dense, HeadNetwork
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.ops.boxes import box_area, shrink_boxes, vote_after_nms, vote_and_suppress
from lcl_torch.runtime.lanes import side_by_side
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import StoredInstances
from lcl_torch.structures.tags import Tags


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


class HeadDetector(Detector):
    kind = "head"
    replaces_boxes = True

    def __init__(self, backbone: Backbone, network: HeadNetwork, decoding: Decoding) -> None:
        super().__init__()
        self.backbone, self.decoding, self.long_side = backbone, decoding, backbone.settings.size
        self.encoder, self.network = backbone.network, network.to(backbone.hardware.device)

    def forward(self, images: Sequence[Tensor]) -> list[Predictions]:
        backbone, hardware, device = self.backbone, self.backbone.hardware, self.network.mean.device
        resized = [self.resize(image) for image in images]

        def encode(members: list[int]) -> TokenBatch:
            return self.tokens(torch.stack([resized[at].to(device) for at in members]))

        passes = _of_one_shape(resized, backbone.pass_size)
        order = torch.tensor([at for members in passes for at in members]).argsort()
        tokens = TokenBatch.joined(side_by_side(encode, passes, backbone.lanes), hardware.put(order))
        sizes = hardware.put(torch.tensor([(image.shape[1], image.shape[0]) for image in images]))
        return self.find(tokens, sizes)

    def tokens(self, pixels: Tensor) -> TokenBatch:
        """Of resized images [B, height, width, 3]. The ONNX export traces this and `find`, with free sizes."""
        return TokenBatch.of_one_shape(self.backbone.encode(pixels), list(self.network.widths), self.backbone.hardware)

    def find(self, tokens: TokenBatch, sizes: Tensor) -> list[Predictions]:
        present = torch.zeros(len(sizes), self.network.classes, dtype=torch.bool, device=sizes.device)
        return self.decode(self.dense(tokens), tokens, sizes, present)

    def resize(self, image: Tensor) -> Tensor:
        """To whole patches, as `Backbone.load` resizes a file. An image that it has resized stays as it is."""
        stride, sides = self.backbone.stride, image.shape[:2]
        size = [max(2, round(side * (self.backbone.settings.size / stride) / max(sides))) * stride for side in sides]
        return resize(image.permute(2, 0, 1), size, InterpolationMode.BICUBIC).permute(1, 2, 0)

    def dense(self, tokens: TokenBatch) -> Dense:
        with self.backbone.hardware.autocast():
            return self.network(tokens)

    def decode(self, dense: Dense, tokens: TokenBatch, sizes: Tensor, present: Tensor) -> list[Predictions]:
        """On the host. `sizes` [B, 2] are widths and heights. A `present` [B, classes] class keeps its best box."""
        labels, boxes, scores = self._suppress(dense, tokens, present)
        best = torch.arange(scores.shape[2], device=scores.device) == scores.argmax(dim=2, keepdim=True)
        needed = best & present.gather(1, labels)[..., None]
        sound = ((scores >= TAIL_SCORE) | needed) & (boxes[..., 2:] > boxes[..., :2]).all(dim=-1)
        priority, order = (scores + needed).masked_fill(~sound, -1).flatten(1).sort(descending=True, stable=True)
        rank = torch.arange(order.shape[1], device=order.device)
        kept = (priority >= 0) & ((rank < self.decoding.boxes) | (priority > self.decoding.notable))
        columns = (
            boxes.flatten(1, 2).gather(1, order[..., None].expand(-1, -1, 4)).clamp(0, 1) * sizes.repeat(1, 2)[:, None],
            labels[..., None].expand_as(scores).flatten(1).gather(1, order),
            scores.flatten(1).gather(1, order),
        )
        each = zip(kept.cpu(), *(column.cpu() for column in columns), strict=True)
        return [Predictions(*(column[own] for column in rows)) for own, *rows in each]

    def _suppress(self, dense: Dense, tokens: TokenBatch, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Classes [B, T], their boxes [B, T, M, 4] as shares of the image, and the scores [B, T, M]."""
        decoding = self.decoding
        patch = dense.logits.sigmoid()
        patch *= (patch / patch.amax(dim=-1, keepdim=True).clamp_min(1e-12)) ** decoding.rival_power
        patch *= (dense.quality.sigmoid() ** decoding.quality_power * tokens.valid)[..., None]
        patch = patch.flatten(1, 2).mT
        floor = decoding.notable**2  # a score is the root of this product
        priority, labels = (patch.amax(dim=2) + present).sort(descending=True, stable=True)
        looked_at = (priority > floor) | (torch.arange(labels.shape[1], device=labels.device) < decoding.classes)
        (ranks,) = looked_at.any(dim=0).nonzero(as_tuple=True)
        labels = labels[:, ranks]
        patch = patch.gather(1, labels[..., None].expand(-1, -1, patch.shape[2])) * looked_at[:, ranks, None]

        extent = tokens.grid.flip(1).repeat(1, 2)[:, None, None]
        boxes = dense.boxes.flatten(1, 2)[:, None].clamp_min(0).minimum(extent)
        suppress = vote_after_nms if torch.compiler.is_exporting() else vote_and_suppress
        boxes, score, votes = suppress(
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

    @property
    def chunk_size(self) -> int:
        backbone, network = self.backbone, self.network
        floats = 3 * sum(network.widths.values()) + 8 * network.channels + 4 * network.classes  # for each patch
        fitting = backbone.hardware.chunk_size(4 * floats * (backbone.settings.size / backbone.stride) ** 2, most=64)
        return max(fitting, backbone.lanes)

    def load(self, images: Images, image: int) -> np.ndarray:
        return self.backbone.load(images, image)

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return [backbone]

    def detect(self, features: FeatureBank, stage: Stage, tags: Tags | None = None) -> Boxes:
        def find(images: np.ndarray, tokens: TokenBatch) -> list[Arrays]:
            sizes, present = features.images.sizes[images], present_in(tags, images, self.network.classes)
            found = self.decode(self.dense(tokens), tokens, stage.hardware.put(sizes), stage.hardware.put(present))
            return [own.instances().record() for own in found]

        return Boxes.from_instances(self.map_tokens("detecting", features, stage, find))

    def map_tokens(
        self, title: str, features: FeatureBank, stage: Stage, find: Callable[[np.ndarray, TokenBatch], list[Arrays]]
    ) -> StoredInstances:
        """`find` is given some images and their tokens at a time."""

        def load(images: np.ndarray) -> tuple[np.ndarray, TokenBatch]:
            return images, features.tokens(images, list(self.network.widths))

        records = stage.map(
            title, features.backbone.order(features.images), load, lambda own: find(*own), self.chunk_size
        )
        return StoredInstances(records, len(features.images))

    def settings(self) -> dict[str, Any]:
        shape = {name: getattr(self.network, name) for name in ("widths", "classes", "channels", "dilations")}
        return {"network": shape, "decoding": asdict(self.decoding)}

    def weights(self) -> dict[str, Tensor]:
        return dict(self.network.state_dict())  # the backbone's are named in `model.json`, not copied

    @classmethod
    def restore(cls, settings: Mapping[str, Any], weights: dict[str, Tensor], backbone: Backbone) -> Self:
        network = HeadNetwork(**settings["network"])
        network.load_state_dict(weights)
        return cls(backbone, network, Decoding(**{"rival_power": 0} | settings["decoding"]))  # format 1 has none


def _of_one_shape(images: Sequence[Tensor], most: int) -> list[list[int]]:
    """The images' positions, in groups of at most `most` that can share a pass of the backbone."""
    shapes: dict[tuple[int, ...], list[int]] = {}
    for at, image in enumerate(images):
        shapes.setdefault(tuple(image.shape), []).append(at)
    return [alike[first : first + most] for alike in shapes.values() for first in range(0, len(alike), most)]
