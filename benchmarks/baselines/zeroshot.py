"""An open-vocabulary detector, prompted with the class names. It was trained on boxes, and sees no tag."""

import numpy as np
import torch
from torchvision.ops import batched_nms
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from lcl_torch.data.dataset import Dataset
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances

MODEL = "google/owlvit-base-patch32"
WORDS = {"diningtable": "dining table", "pottedplant": "potted plant", "tvmonitor": "tv monitor"}  # VOC's spellings
BOXES_OF_CLASS, SUPPRESS_IOU = 40, 0.5


@torch.no_grad()
def find_boxes(train: Dataset, val: Dataset, model: str | None, hardware: Hardware) -> tuple[Boxes, Boxes]:
    processor = AutoProcessor.from_pretrained(model or MODEL)
    network = AutoModelForZeroShotObjectDetection.from_pretrained(model or MODEL).to(hardware.device)
    prompts = [f"a photo of a {WORDS.get(name, name)}" for name in train.tags.classes]
    text = processor.tokenizer(prompts, padding=True, return_tensors="pt").to(hardware.device)
    queries = network.base_model.get_text_features(**text).pooler_output[None]

    def objects(data: Dataset, image: int) -> Instances:
        pixels = processor.image_processor(data.images.open(image), return_tensors="pt")["pixel_values"]
        with hardware.autocast():
            grid = network.image_embedder(hardware.put(pixels))[0].float()
        tokens = grid.flatten(1, 2)
        scores = network.class_predictor(tokens, queries)[0][0].sigmoid().cpu()
        centre, sides = network.box_predictor(tokens, grid)[0].cpu().split(2, dim=1)
        # OWLv2 pads an image to a square; OWL-ViT stretches it.
        size = data.images.sizes[image]
        frame = np.full(4, size.max()) if network.config.model_type == "owlv2" else np.tile(size, 2)
        boxes = (torch.cat([centre - sides / 2, centre + sides / 2], dim=1) * torch.from_numpy(frame)).clamp_min(0)
        score, token = (part.flatten() for part in scores.T.topk(BOXES_OF_CLASS))
        label = torch.arange(len(prompts)).repeat_interleave(BOXES_OF_CLASS)
        xyxy = boxes[token].minimum(torch.from_numpy(np.tile(size, 2)))
        kept = batched_nms(xyxy, score, label, SUPPRESS_IOU)
        return Instances(xyxy[kept].numpy(), label[kept].numpy(), score[kept].numpy())

    def boxes_of(data: Dataset) -> Boxes:
        return Boxes.from_instances(objects(data, image) for image in range(len(data.images)))

    return boxes_of(train), boxes_of(val)
