"""Each image's candidate regions: where they are, what they look like, and how like an object each is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import nms

from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.proposals import ProposalModel
from lcl_torch.learners.base import Sums, Totals
from lcl_torch.ops.boxes import box_cover
from lcl_torch.runtime.cache import check_room
from lcl_torch.runtime.records import Records, chunked
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.tags import PRESENT, Tags

LAYERS = ("last", "middle")
DISTINCT_IOU = 0.7  # of two proposals that overlap more, the less object-like one goes to the back
RING_SHARE, RING_PATCHES = 0.2, 0.7  # a ring's width: a share of its box's side, and this many patches more
WIDTH, WHITENING = 128, 0.25  # of a descriptor, and the power of each variance by which it is divided
SAMPLE, BATCH = 128, 8  # images from which the principal components are taken


class Pooled(NamedTuple):
    """The N candidates of each of B images."""

    boxes: Tensor  # [B, N, 4]: xyxy, as shares of the image
    embedding: Tensor  # [B, N, E]: the proposal model's, of length 1
    shift: Tensor  # [B, N]
    scale: Tensor  # [B, N]
    inside: Tensor  # [B, N, D]: the backbone's mean token in the box
    ring: Tensor  # [B, N, D]: and around it
    attention: Tensor  # [B, N, 3]: the class token's, on average in the box, around it, and at its peak in the box

    def logits(self, queries: Tensor) -> Tensor:
        """[B, N, Q]: how well each region fits each embedded prompt [Q, E]."""
        return (self.embedding @ queries.T + self.shift[..., None]) * self.scale[..., None]


@dataclass(frozen=True)
class Pooler:
    features: FeatureBank
    model: ProposalModel
    generic: Tensor  # [G, E]: embedded prompts for any object, and then for broad kinds of object
    count: int  # of candidates

    def __call__(self, images: np.ndarray) -> Pooled:
        records, put = self.features.read(self.model, images), self.model.hardware.put
        boxes, embedding, shift, scale = (
            put(np.stack([record[name] for record in records])) for name in ("boxes", "embedding", "shift", "scale")
        )
        embedding = F.normalize(embedding.float(), dim=-1)
        objectness = embedding @ self.generic[0] + shift
        for own, scores in zip(boxes, objectness, strict=True):
            scores[nms(own, scores, DISTINCT_IOU)] += 100
        best = objectness.sort(descending=True, stable=True).indices[:, : self.count]
        boxes, embedding = (values.take_along_dim(best[..., None], dim=1) for values in (boxes, embedding))

        tokens = self.features.tokens(images, LAYERS)
        extent, shape = tokens.grid.flip(1).repeat(1, 2)[:, None], tokens.attention.shape[1:]
        in_patches = boxes * extent
        margin = RING_SHARE * (in_patches[..., 2:] - in_patches[..., :2]) + RING_PATCHES
        inside = box_cover(in_patches, *shape).flatten(2)  # [B, N, patches]
        ring = (
            box_cover((in_patches + torch.cat([-margin, margin], dim=-1)).minimum(extent), *shape).flatten(2) - inside
        )
        attention = tokens.attention.flatten(1)[:, None]
        attention = attention / attention.amax(dim=2, keepdim=True).clamp_min(1e-9)
        peak = (inside / inside.amax(dim=2, keepdim=True).clamp_min(1e-6) * attention).amax(dim=2, keepdim=True)
        # A box that fills the image has no ring, and gets zeros.
        shares = torch.cat(
            [F.normalize(inside, p=1, dim=2), F.normalize(ring.clamp_min(0), p=1, dim=2, eps=0.5)], dim=1
        )
        x = torch.cat([tokens.layer(layer).flatten(1, 2) for layer in LAYERS], dim=2)
        attended = torch.cat([*(shares @ attention.mT).chunk(2, dim=1), peak], dim=2)
        within, around = (shares @ x).chunk(2, dim=1)
        return Pooled(boxes, embedding, shift.gather(1, best), scale.gather(1, best), within, around, attended)


def describe_regions(pool: Pooler, tags: Tags, queries: Tensor, stage: Stage) -> Records:
    """A record for each image. `queries` [classes, E] are the classes' embedded prompts.

    `boxes` [N, 4], and `attention` [N, 3], as in `Pooled`
    `look` (the proposal model's), `inside` and `ring` (the backbone's) [N, WIDTH]: descriptors of length 1
    `objectness` and `kind` [N]: logits of the generic prompts; `scale` [N]
    `named` [tags, N]: the logits of its own tags' prompts; `best_named` [classes]: every class's best logit
    """
    axes = {name: stage.hardware.put(values.copy()) for name, values in _principal_axes(pool, stage).items()}

    def project(x: Tensor, kind: str) -> Tensor:
        return F.normalize((x - axes[f"{kind}_mean"]) @ axes[f"{kind}_axes"], dim=-1).half()

    def describe(batch: tuple[np.ndarray, Pooled]) -> list[Arrays]:
        images, pooled = batch
        named, generic = pooled.logits(queries).mT, pooled.logits(pool.generic)
        columns = {
            "boxes": pooled.boxes,
            "look": project(pooled.embedding, "embedding"),
            "inside": project(pooled.inside, "inside"),
            "ring": project(pooled.ring, "inside"),
            "objectness": generic[..., 0],
            "kind": generic[..., 1:].amax(dim=2),
            "scale": pooled.scale,
            "attention": pooled.attention,
            "best_named": named.amax(dim=2),
        }
        arrays, present = (
            {name: values.cpu().numpy() for name, values in columns.items()},
            tags.states(images) == PRESENT,
        )
        row, label = stage.hardware.put(np.argwhere(present)).T
        own_named = np.split(named[row, label].cpu().numpy(), present.sum(axis=1).cumsum()[:-1])
        return [{name: a[at] for name, a in arrays.items()} | {"named": own} for at, own in enumerate(own_named)]

    features = pool.features
    needed = len(features.images) * (pool.count * (3 * 2 * WIDTH + 40) + 4 * len(queries))
    if not stage.engine.decide(stage.path("regions").exists):  # a run that goes on has passed this check
        way_out = "choose another out, or pass data.max_per_class=N"
        stage.engine.decide(lambda: check_room(stage.path("regions"), needed, "regions' descriptors", way_out))
    order, chunk = features.backbone.order(features.images), features.chunk_size(8 * pool.count)
    return stage.map("regions", order, lambda images: (images, pool(images)), describe, chunk)


def _principal_axes(pool: Pooler, stage: Stage) -> Arrays:
    """The mean and the leading axes of the set's regions. They are saved, since an axis's sign is arbitrary."""
    count, widths = len(pool.features.images), pool.features.backbone.widths
    chunks = chunked(np.sort(stage.rng("axes").choice(count, min(SAMPLE, count), replace=False)), BATCH)
    blocks = {"embedding": [pool.generic.shape[1]], "inside": [widths[layer] for layer in LAYERS]}

    def measure(pooled: Pooled) -> Sums:
        points = {kind: F.pad(getattr(pooled, kind).flatten(0, 1), (0, 1), value=1) for kind in blocks}
        return {kind: x.T @ x for kind, x in points.items()}  # by the 1, the last row holds the sums and the count

    totals = Totals(measure, **{kind: (sum(own) + 1,) * 2 for kind, own in blocks.items()})
    stage.fit("region moments", totals, len(chunks), chunks.__getitem__, lambda images, _: pool(images))

    def decompose(_: np.ndarray) -> list[Arrays]:
        each = {kind: _whitening(totals[kind].cpu(), own) for kind, own in blocks.items()}
        return [{f"{kind}_{name}": values for kind, own in each.items() for name, values in own.items()}]

    return stage.map("region axes", np.arange(1), lambda items: items, decompose, 1)[0]


def _whitening(moments: Tensor, blocks: Sequence[int]) -> Arrays:
    """Each block of features gets the same total variance first, so that no layer drowns another."""
    moments = moments / moments[-1, -1]
    mean = moments[-1, :-1]
    covariance = moments[:-1, :-1] - mean[:, None] * mean
    gain = torch.cat(
        [own.sum().clamp_min(1e-12).rsqrt().expand(len(own)) for own in covariance.diag().split(list(blocks))]
    )
    variance, axes = torch.linalg.eigh(covariance * gain[:, None] * gain)
    variance, axes = variance[-WIDTH:].clamp_min(1e-12), axes[:, -WIDTH:]
    axes = gain[:, None] * axes / (variance + variance.mean() / 10) ** WHITENING
    return {"mean": mean.float().numpy(), "axes": axes.float().numpy()}
