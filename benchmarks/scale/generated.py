"""Training on generated tokens, from the cache to the report. Arguments: the number of images, then settings.

An image is 4 × 4 tokens of width 32 in each of three layers: noise, with a square of 2 × 2 for each of its tags.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from lcl_torch.config import compose_config, train_job
from lcl_torch.data.dataset import Dataset, Listing
from lcl_torch.data.images import Images
from lcl_torch.features.backbone import LAYERS, Backbone, BackboneSettings
from lcl_torch.ops.tokens import quantize
from lcl_torch.pipeline import train_on
from lcl_torch.run import Run
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.seeds import key_of
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.boxes import GroundTruth
from lcl_torch.structures.tags import Tags

CLASSES, GRID, WIDTH, STRIDE, NOISE = 200, 4, 32, 16, 0.5
SECOND_OBJECT_SHARE = 0.2
PICTURE = Image.linear_gradient("L").resize((8, 8))


class GeneratedTokens(Backbone):
    stride, chunk_size = STRIDE, 1024

    def __init__(self, labels: np.ndarray, hardware: Hardware) -> None:
        super().__init__(BackboneSettings("generated", GRID * STRIDE), hardware)
        self.labels, self.description = labels, {"name": "generated", "images": len(labels)}
        self.network: Any = torch.nn.Identity()
        self.widths = dict.fromkeys(LAYERS, WIDTH)
        self.looks = np.random.default_rng(1).standard_normal((CLASSES + 1, WIDTH), np.float32)  # the background last

    def load(self, images: Images, image: int) -> Any:
        return int(Path(images.names[image]).stem)

    def compute(self, inputs: Sequence[Any]) -> list[Arrays]:
        labels = self.labels[list(inputs)].reshape(-1, 2, 2).repeat(GRID // 2, axis=1).repeat(GRID // 2, axis=2)
        x = self.looks[labels] + NOISE * np.random.default_rng(inputs).standard_normal(
            (*labels.shape, WIDTH), np.float32
        )
        values, scale = (part.numpy() for part in quantize(torch.from_numpy(x)))
        arrays = {"attention": np.where(labels < 0, 0.5, 2.5).astype(np.float32), "summary": x.mean(axis=(1, 2))}
        arrays |= dict.fromkeys(LAYERS, values) | {f"{layer}_scale": scale for layer in LAYERS}
        return [{name: array[row] for name, array in arrays.items()} for row in range(len(x))]


class GeneratedImages(Images):
    def open(self, image: int, long_side: int | None = None) -> Image.Image:
        """Only the search for plain pictures looks at the pixels."""
        return PICTURE


def generate(count: int) -> tuple[np.ndarray, Dataset]:
    """Each image's class in each quarter, or -1, and the data set."""
    rng, labels = np.random.default_rng(0), np.full((count, 4), -1)
    for chosen in (np.arange(count), np.flatnonzero(rng.random(count) < SECOND_OBJECT_SHARE)):
        labels[chosen, rng.integers(4, size=len(chosen))] = rng.integers(CLASSES, size=len(chosen))
    image, quarter = (labels >= 0).nonzero()
    label, corner = labels[image, quarter], np.stack([quarter % 2, quarter // 2], axis=1)
    xyxy = np.float32(GRID * STRIDE / 2) * np.hstack([corner, corner + 1]).astype(np.float32)
    truth = GroundTruth(*map(torch.tensor, (image, label, xyxy, np.zeros(len(image), bool))))
    names = [f"Data/DET/train/generated/{number:012}.JPEG" for number in range(count)]
    sizes, digests = np.full((count, 2), GRID * STRIDE), list(map(key_of, names))
    tags = Tags.from_pairs([f"class {number:03}" for number in range(CLASSES)], count, image, label)
    return labels, Dataset(
        GeneratedImages(names, [f"absent/{name}" for name in names], sizes, digests), tags, truth, "voc", {}
    )


def main(count: str, *settings: str) -> None:
    job = train_job(compose_config("train", settings))
    assert job.out
    with Run.start("train", job) as run:
        labels, data = generate(int(count))
        run.aim(job.out, Listing("generated", Path("absent").absolute(), data.images.names, data.tags))
        train_on(data, GeneratedTokens(labels, run.engine.hardware), job, run)


if __name__ == "__main__":
    main(*sys.argv[1:])
