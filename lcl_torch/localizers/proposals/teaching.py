"""What drawn boxes teach about a class: its own weights for the cues, and how people box it.

A round's weights are refitted to the class's drawn images, under a ridge around the shipped ones. People may leave a
margin that no proposal has, so this is done for several sizes of the proposals, and the likeliest is kept.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lcl_torch.localizers.proposals.cues import Batch, Cues, Evidence
from lcl_torch.localizers.proposals.selection import Selection, log_credit
from lcl_torch.ops.boxes import box_offsets, offset_boxes
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays

MOST_IMAGES = 32  # of a class's drawn ones
RIDGE, NEWTON_STEPS = 8.0, 10  # the ridge is on the weights of standardised cues
LOG_SCALES, SCALE_SPREAD = (0.0, -0.3, 0.3, 0.6, 0.9), 0.4  # the sizes that are tried, and their prior's deviation
OFFSET_NOISE = 0.1  # how far one drawn box lies from its proposal by chance, as a share of a side


def teach(
    selection: Selection, step: str, cues_of: Callable[[Batch], Cues], evidence: Evidence, stage: Stage
) -> Selection:
    """With own weights in the round `step`, and with offsets, for each class that has a drawn box."""
    labels, put = np.flatnonzero(list(map(len, evidence.drawn_of))), stage.hardware.put
    if not len(labels):
        return selection

    def fit(label: int) -> list[Arrays]:
        images = stage.rng("drawn", label).permutation(evidence.drawn_of[label])[:MOST_IMAGES]
        batch = evidence.load(np.sort(images))
        assert batch.drawn is not None
        cues, own = cues_of(batch), batch.label == label
        x = torch.stack([cues[name] for name in selection.weights[step]], dim=-1)[own]
        learned = fit_class(x, selection.scores(step, batch, cues)[own], batch.regions["boxes"], batch.drawn[own])
        return [{name: values.cpu().numpy() for name, values in zip(("change", "offsets"), learned, strict=True)}]

    classes = len(evidence.tags.classes)
    changes, offsets = np.zeros((classes, len(selection.weights[step])), np.float32), np.zeros((classes, 4), np.float32)
    records = stage.map(f"{step} round from drawn boxes", labels, np.ndarray.item, fit, 1)
    for label, record in zip(labels, records.each(labels), strict=True):
        changes[label], offsets[label] = record["change"], record["offsets"]
    return replace(selection, changes={**selection.changes, step: put(changes)}, offsets=put(offsets))


def fit_class(x: Tensor, scores: Tensor, boxes: Tensor, drawn: Tensor) -> tuple[Tensor, Tensor]:
    """The change to the weights [cues], and the offsets [4] from a selected proposal to its drawn box.

    Of P images: the cues `x` [P, N, cues], the `scores` [P, N] and `boxes` [P, N, 4], and those `drawn` [P, G, 4].
    """
    scales = x.new_tensor(LOG_SCALES)
    tried = offset_boxes(boxes, (scales[:, None] * x.new_tensor([0, 0, 1, 1]))[:, None, None])  # [S, P, N, 4]
    credit, nearest = log_credit(tried, drawn)
    spread = x.var(dim=1, correction=0).mean(dim=0).sqrt().clamp_min(1e-3)
    x = (x - x.mean(dim=1, keepdim=True)) / spread
    change, loss, right = _refit(x, scores, credit)
    best = (loss + (scales / SCALE_SPREAD) ** 2 / 2).argmin()

    matched = drawn.take_along_dim(nearest[best, ..., None], dim=1)
    each = (right[best, ..., None] * box_offsets(boxes, matched).clamp(-1.5, 1.5)).sum(dim=1)  # [P, 4]
    mean, error = each.mean(dim=0), (each.var(dim=0, correction=0) + OFFSET_NOISE**2) / len(each)
    return change[best] / spread, mean * mean**2 / (mean**2 + error)  # an offset within its error is mostly dropped


def _refit(x: Tensor, scores: Tensor, credit: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Newton's method on minus the log of the expected credit, for each of S log credits [S, P, N] at once.

    Returns the changes [S, cues], the losses [S], and the posteriors given that the choice is right [S, P, N].
    """
    change, ridge = x.new_zeros(len(credit), x.shape[2]), RIDGE * torch.eye(x.shape[2], device=x.device)
    logits = scores.expand_as(credit)
    for _ in range(NEWTON_STEPS):
        chosen, right = logits.softmax(dim=2), (logits + credit).softmax(dim=2)
        centred = x - chosen[..., None, :] @ x
        gradient = RIDGE * change - (right[..., None] * centred).sum(dim=(1, 2))
        # Counting the right regions in the curvature keeps the steps short while the choice is confidently wrong.
        weighted = (centred * (chosen + right).clamp_min(1e-12).sqrt()[..., None]).flatten(1, 2)
        change = change - torch.linalg.solve(0.6 * weighted.mT @ weighted + ridge, gradient)
        logits = scores + torch.einsum("pnc,sc->spn", x, change)
    loss = (logits.logsumexp(dim=2) - (logits + credit).logsumexp(dim=2)).sum(dim=1)
    return change, loss + RIDGE * change.square().sum(dim=1) / 2, (logits + credit).softmax(dim=2)
