"""From each class's chosen category to boxes in every tagged image, and to pictures of its categories."""

import numpy as np
import torch
from torch import Tensor

from lcl_torch.localizers.base import Category
from lcl_torch.papers.lcl.features.regions import RegionBank, Regions
from lcl_torch.papers.lcl.learners.hinge import svm_scores
from lcl_torch.papers.lcl.localizer.criteria import Candidates
from lcl_torch.papers.lcl.localizer.selection import best_regions
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import PRESENT, Tags

EXAMPLES = 6  # of each category


def choice_record(candidates: Candidates, merit: Tensor) -> Arrays:
    """What is kept of a class: its best category's model, and each category's merit and surest regions."""
    regions, top = candidates.regions, candidates.top
    surest = top.score[: regions.positives, :, 0].topk(min(EXAMPLES, regions.positives), dim=0).indices
    return {
        "model": candidates.models[:, merit.argmax()].mean(dim=0).cpu().numpy(),
        "T": np.array([top.score.shape[2]]),
        "merit": merit.cpu().numpy(),
        "example_image": regions.images[surest.T.cpu().numpy()],
        "example_xyxy": candidates.boxes.take_along_dim(surest[..., None], dim=0).transpose(0, 1).cpu().numpy(),
    }


def shown_categories(chosen: dict[int, Arrays]) -> list[Category]:
    """Each class's categories, the selected one first."""
    shown = []
    for label, record in chosen.items():
        merit = record["merit"]
        for k in np.argsort(-merit, kind="stable")[: np.isfinite(merit).sum()]:
            examples = zip(record["example_image"][k].tolist(), record["example_xyxy"][k].tolist(), strict=True)
            shown.append(Category(label, min(1.0, float(merit[k])), list(examples)))
    return shown


def find_objects(bank: RegionBank, tags: Tags, chosen: dict[int, Arrays], vote_iou: float, stage: Stage) -> Records:
    """Each image's instances, one for each tag, and its `proposals`."""
    hardware = stage.hardware
    models, sizes = torch.zeros(len(tags.classes), bank.width + 1), torch.ones(len(tags.classes), dtype=torch.int64)
    for label, record in chosen.items():
        models[label], sizes[label] = torch.tensor(record["model"]), int(record["T"][0])
    most, models, sizes = int(sizes.max()), hardware.put(models), hardware.put(sizes)

    def find(loaded: tuple[np.ndarray, Regions]) -> list[Arrays]:
        images, regions = loaded
        pairs = np.argwhere(tags.states(images) == PRESENT)
        at, label = hardware.put(pairs).T
        scores = svm_scores(regions.x[at], models[label, None]).mT
        top = best_regions(scores, regions.xyxy[at], regions.valid[at], most)
        top.score.masked_fill_(torch.arange(most, device=at.device) >= sizes[label, None, None], -torch.inf)
        xyxy = top.voted(vote_iou)[:, 0].cpu().numpy()
        confidence = (0.5 + top.score[:, 0, 0].sigmoid() / 2).cpu().numpy()  # at least a half: the tag says it is there
        proposals = zip(regions.xyxy.cpu().numpy(), regions.valid.cpu().numpy(), strict=True)
        return [
            Instances(xyxy[own], pairs[own, 1], confidence[own]).record() | {"proposals": boxes[valid]}
            for own, (boxes, valid) in zip(pairs[:, 0] == np.arange(len(images))[:, None], proposals, strict=True)
        ]

    most_tags = int(np.bincount(tags.pairs[:, 0]).max(initial=1))
    chunk_size = max(1, bank.chunk_size(1) // most_tags)  # each tag takes a copy of its image's features
    return stage.map("boxes", np.arange(len(tags)), lambda images: (images, bank.load(images)), find, chunk_size)
