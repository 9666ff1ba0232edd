"""Grad-CAM (Selvaraju et al., 2017) on a frozen ImageNet classifier whose last layer is fitted to the tags.

For a linear layer on the pooled last map, the gradients that weigh the map's channels are the layer's own weights.
"""

from dataclasses import replace

import numpy as np
import timm
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torchvision.transforms.functional import normalize, to_tensor

from lcl_torch.data.dataset import Dataset
from lcl_torch.evaluation.corloc import corloc
from lcl_torch.localizers.objects import find_objects
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import PRESENT

MODEL, LONG_SIDE = "resnet50.a1_in1k", 448
CUTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)  # of a map, relative to its peak
LIKELIEST = 4  # classes boxed in an image, besides its tags


def last_maps(data: Dataset, network: torch.nn.Module, hardware: Hardware) -> list[Tensor]:
    """[channels, rows, columns] for each image."""
    statistics, maps = timm.data.resolve_model_data_config(network), []
    for image, size in enumerate(data.images.sizes):
        picture = data.images.open(image, LONG_SIDE).resize(np.maximum(32, size * LONG_SIDE // size.max()).tolist())
        pixels = hardware.put(normalize(to_tensor(picture), statistics["mean"], statistics["std"])[None])
        with hardware.autocast():
            maps.append(network(pixels.contiguous(memory_format=torch.channels_last))[0].bfloat16().cpu())
    return maps


@torch.no_grad()
def find_boxes(train: Dataset, val: Dataset, model: str | None, engine: Engine) -> tuple[Boxes, Boxes]:
    """The cut is the best one by the ground truth of `train`, which favours this baseline."""
    hardware = engine.hardware
    network = timm.create_model(model or MODEL, pretrained=True, num_classes=0, global_pool="").eval()
    network.to(hardware.device, hardware.dtype).to(memory_format=torch.channels_last)
    maps, tagged = last_maps(train, network, hardware), train.tags.states(np.arange(len(train.tags))) == PRESENT
    pooled = np.stack([own.float().mean(dim=(1, 2)).numpy() for own in maps])
    fitted = [LogisticRegression(max_iter=300).fit(pooled, column) for column in tagged.T]
    weights = torch.tensor(np.concatenate([own.coef_ for own in fitted])).float()
    biases = torch.tensor(np.concatenate([own.intercept_ for own in fitted])).float()

    def evidence(features: Tensor) -> Tensor:
        return torch.einsum("cd,dhw->chw", weights, features.float())

    def objects(heat: Tensor, size: np.ndarray, cut: float, labels: Tensor | None = None) -> Instances:
        likelihood = (heat.mean(dim=(1, 2)) + biases).sigmoid()
        labels = likelihood.topk(min(LIKELIEST, len(heat))).indices if labels is None else labels
        fine = F.interpolate(heat[None, labels].relu(), scale_factor=2, mode="bilinear")[0]
        found = find_objects(fine / fine.amax(dim=(1, 2), keepdim=True).clamp_min(1e-9), labels, size, cut, 0)
        return replace(found, scores=found.scores * likelihood.numpy()[found.labels])

    heats = list(map(evidence, maps))
    labels = [torch.from_numpy(np.flatnonzero(row)) if row.any() else None for row in tagged]
    on_train = {
        cut: Boxes.from_instances(map(objects, heats, train.images.sizes, [cut] * len(heats), labels)) for cut in CUTS
    }
    truth = train.truth
    assert truth is not None
    best = max(CUTS, key=lambda cut: float(corloc(on_train[cut], truth, len(weights)).nanmean()))
    print(f"The best cut is {best}.")
    each = zip(last_maps(val, network, hardware), val.images.sizes, strict=True)
    return on_train[best], Boxes.from_instances(objects(evidence(own), size, best) for own, size in each)
