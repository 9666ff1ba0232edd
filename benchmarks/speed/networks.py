"""The backbone and the whole detector, from JPEG files, beside timm's and torchvision's models."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

import lcl_torch
from benchmarks.speed.inputs import Bench
from benchmarks.speed.timing import Race
from lcl_torch.data.images import Images
from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.weights import create_model, find_weights
from lcl_torch.runtime.prefetch import prefetch

GPU_BATCH = 8  # of the peers. A CPU gains nothing from batches
GPU_RATE = 1000  # images a second


def timm_pass(bench: Bench, images: Images) -> Callable[[], list[Tensor]]:
    """The patch tokens of each image in turn, by timm's own forward pass: eager, fp32, at our size. It is warm."""
    own, hardware = bench.backbone, bench.hardware
    name = own.settings.name
    model = create_model(name, find_weights(name, own.settings.weights), dynamic_img_size=True).to(hardware.device)
    mean, std = (255 * torch.tensor(model.pretrained_cfg[key], device=hardware.device) for key in ("mean", "std"))  # type: ignore[index]

    @torch.inference_mode()
    def run(count: int) -> list[Tensor]:
        tokens = []
        for pixels in prefetch(partial(own.load, images), range(count), hardware.loaders):
            batch = ((torch.tensor(pixels, device=hardware.device) - mean) / std).permute(2, 0, 1)[None]
            tokens.append(model.forward_features(batch)[0, model.num_prefix_tokens :].cpu())  # type: ignore[operator]
        return tokens

    run(1)
    return partial(run, len(images))


def backbone(bench: Bench, large: bool) -> Race:
    images = bench.dataset(bench.images or ((256 if bench.hardware.on_gpu else 12) if large else 2)).images
    features, peer = FeatureBank(images, bench.backbone, bench.engine, cache=None), timm_pass(bench, images)
    ours = partial(features.read, bench.backbone, np.arange(len(images)))
    record, exact = ours()[0], timm_pass(bench, images.select(np.arange(1)))()[0]
    error = (torch.from_numpy(record["last"] * record["last_scale"]).flatten(0, 1) - exact).norm() / exact.norm()
    note = f"{len(images)} images in {bench.hardware} against timm, eager, fp32; the tokens differ by {error:.1%}"
    return Race(ours, peer, note)


def predictor(bench: Bench, images: Images) -> Callable[[], object]:
    predict = partial(lcl_torch.load(bench.trained, accelerator=bench.device).predict, images.sources)
    predict()
    return predict


def prediction(bench: Bench, large: bool) -> Race:
    from torchvision.io import decode_image
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    images = bench.dataset(bench.images or ((256 if bench.hardware.on_gpu else 4) if large else 1)).images
    hardware = bench.hardware
    torch.manual_seed(0)
    model = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None).eval().to(hardware.device)
    step = GPU_BATCH if hardware.on_gpu else 1

    @torch.inference_mode()
    def peer(count: int = len(images)) -> None:
        for first in range(0, count, step):
            batch = [
                decode_image(path, "RGB").to(hardware.device) / 255 for path in images.sources[first : first + step]
            ]
            for found in model(batch):
                found["boxes"].cpu()

    peer(1)
    return Race(predictor(bench, images), peer, f"{len(images)} image(s) against an untrained Faster R-CNN R50-FPN")


def gpu_prediction(bench: Bench, large: bool) -> Race:
    images = bench.dataset(bench.images or (2500 if large else 256)).images
    note, count = f"{len(images):,} JPEG files", len(images)
    return Race(predictor(bench, images), count / GPU_RATE, note, remark=lambda ours, _: f"{count / ours:.0f} a second")
