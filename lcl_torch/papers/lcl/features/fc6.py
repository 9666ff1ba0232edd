"""The paper's region features: each proposal warped to a square, through a CNN up to its first dense layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from lcl_torch.data.images import Images
from lcl_torch.errors import UserError
from lcl_torch.features.bank import Extractor
from lcl_torch.features.weights import RANDOM, checksum, create_model, find_weights
from lcl_torch.ops.tokens import quantize
from lcl_torch.papers.lcl.features.proposals import thinned
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.store import Arrays

VGG16 = "vgg16.tv_in1k"
WIDTH = 4096
TRUE_CROPS = range(224, 255)  # from these, both networks give fc6 the grid that it was trained on
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, which both networks were trained with
# The peak of a pass, for each pixel of a crop. VGG-16 holds three maps of 64 channels at the crop's full size.
WARP_BYTES, ACTIVATIONS = 96, {"vgg16": 3 * 64, "alexnet": 16}


@dataclass(frozen=True)
class WarpedRegions:
    """An `Extractor` of `xyxy` [R, 4], and `x` [R, 4096] int8 with its `scale`."""

    title = "fc6 features"
    chunk_size = 4

    proposals: Extractor  # run again here: that is little beside the CNN
    most: int
    cnn: str  # vgg16 or alexnet
    weights: str | None
    crop: int
    hardware: Hardware

    @cached_property
    def _file(self) -> Path | None:
        if self.cnn == "vgg16":
            return find_weights(VGG16, self.weights)
        if self.weights == RANDOM:
            return None
        if self.weights is None or not Path(self.weights).expanduser().is_file():
            raise UserError(f"regions.weights={self.weights} is not a file: AlexNet needs torchvision's checkpoint.")
        return Path(self.weights).expanduser()

    @cached_property
    def cache_key(self) -> object:
        hardware = (self.hardware.device.type, self.hardware.dtype)
        return self.proposals.cache_key, self.most, self.cnn, checksum(self._file), self.crop, hardware

    @cached_property
    def _network(self) -> nn.Module:
        layers = _vgg16(self._file) if self.cnn == "vgg16" else _alexnet(self._file)
        network = nn.Sequential(*layers, nn.ReLU()).eval().to(self.hardware.device, self.hardware.dtype)
        return network.to(memory_format=torch.channels_last)

    def order(self, images: Images) -> np.ndarray:
        return np.arange(len(images))

    def stored_bytes(self, sizes: np.ndarray) -> int:
        return len(sizes) * min(self.most, 1200) * WIDTH

    def load(self, images: Images, image: int) -> tuple[Any, Image.Image]:
        return self.proposals.load(images, image), images.open(image)

    def compute(self, inputs: Sequence[tuple[Any, Image.Image]]) -> list[Arrays]:
        proposed = self.proposals.compute([own for own, _ in inputs])
        pairs = zip(proposed, inputs, strict=True)
        return [self._describe(image, thinned(record["xyxy"], self.most)) for record, (_, image) in pairs]

    def _describe(self, image: Image.Image, boxes: np.ndarray) -> Arrays:
        hardware = self.hardware
        pixels = (torch.tensor(np.asarray(image)) - torch.tensor(MEAN)) / torch.tensor(STD)
        pixels, parts = hardware.put(pixels).permute(2, 0, 1).contiguous(), []
        each = hardware.chunk_size(self.crop**2 * (WARP_BYTES + ACTIVATIONS[self.cnn] * hardware.dtype.itemsize))
        with torch.no_grad():
            for chunk in hardware.put(torch.tensor(boxes)).split(each):
                warped = warp(pixels, chunk, self.crop)
                parts.append(self._network(warped.to(hardware.dtype, memory_format=torch.channels_last)))
        x, scale = quantize(torch.cat(parts))
        return {"xyxy": boxes, "x": x.cpu().numpy(), "scale": scale.cpu().numpy()}


def warp(pixels: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Boxes [R, 4] of an image [3, H, W] as squares [R, 3, side, side]: RoIAlign with 2 × 2 samples in a cell.

    On a GPU in deterministic mode torchvision compiles its `roi_align`, which needs a C compiler.
    """
    steps = (torch.arange(2 * side, device=boxes.device) + 0.5) / (2 * side)
    x = torch.lerp(boxes[:, 0, None], boxes[:, 2, None], steps) * (2 / pixels.shape[2]) - 1
    y = torch.lerp(boxes[:, 1, None], boxes[:, 3, None], steps) * (2 / pixels.shape[1]) - 1
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), dim=-1)
    samples = F.grid_sample(pixels.expand(len(boxes), -1, -1, -1), grid, padding_mode="border", align_corners=False)
    return F.avg_pool2d(samples, 2)


def _vgg16(file: Path | None) -> list[nn.Module]:
    model = create_model(VGG16, file)
    convolution = model.get_submodule("pre_logits.fc1")  # timm's form of fc6: as a dense layer it is faster
    dense = nn.Linear(512 * 7 * 7, WIDTH, device="meta")
    dense.load_state_dict(
        {"weight": convolution.get_parameter("weight").flatten(1), "bias": convolution.bias}, assign=True
    )
    return [model.get_submodule("features"), nn.AdaptiveAvgPool2d(7), nn.Flatten(), dense]


def _alexnet(file: Path | None) -> list[nn.Module]:
    from torchvision.models import alexnet

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = alexnet()
    if file:
        try:
            model.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
        except Exception as error:  # pickle, zip and torch each have errors of their own
            raise UserError(f"{file} is not a checkpoint of torchvision's AlexNet ({type(error).__name__}).") from error
    return [model.features, model.avgpool, nn.Flatten(), model.classifier[1]]
