"""OWL-ViT alone, prompted with the class names. It was trained on boxes, and sees no tag."""

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.ops import batched_nms

from lcl_torch.data.dataset import Dataset
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.proposals import ProposalModel, ProposalSettings
from lcl_torch.runtime.cache import cache_folder
from lcl_torch.runtime.engine import Engine
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances

MODEL = "google/owlvit-base-patch32"
WORDS = {"diningtable": "dining table", "pottedplant": "potted plant", "tvmonitor": "tv monitor"}  # VOC's spellings
BOXES_OF_CLASS, SUPPRESS_IOU = 40, 0.5


def find_boxes(train: Dataset, val: Dataset, model: str | None, engine: Engine) -> tuple[Boxes, Boxes]:
    """It shares its cached proposals with the default localizer."""
    owl = ProposalModel(ProposalSettings(model or MODEL), engine.hardware)
    queries = owl.embed([f"a photo of a {WORDS.get(name, name)}" for name in train.tags.classes]).cpu()

    def objects(features: FeatureBank, image: int) -> Instances:
        record = {name: torch.tensor(values) for name, values in features.read(owl, np.array([image]))[0].items()}
        logits = (queries @ F.normalize(record["embedding"].float(), dim=1).T + record["shift"]) * record["scale"]
        score, proposal = (part.flatten() for part in logits.sigmoid().topk(BOXES_OF_CLASS))
        label, shares = torch.arange(len(queries)).repeat_interleave(BOXES_OF_CLASS), record["boxes"][proposal]
        found = Instances(shares.numpy() * np.tile(features.images.sizes[image], 2), label.numpy(), score.numpy())
        return found[batched_nms(shares, score, label, SUPPRESS_IOU).numpy()]

    def boxes_of(data: Dataset) -> Boxes:
        unused = Backbone(BackboneSettings("none"), engine.hardware)
        features = FeatureBank(data.images, unused, engine, cache_folder("auto"))
        features.prepare([owl])
        return Boxes.from_instances([objects(features, image) for image in range(len(data.images))])

    return boxes_of(train), boxes_of(val)
