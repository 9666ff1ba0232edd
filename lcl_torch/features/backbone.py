"""The frozen backbone: an image in, a grid of tokens out."""

import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from lcl_torch.data.images import Images
from lcl_torch.errors import UserError
from lcl_torch.features.families import ROTARY, Reader, create_reader, family_of
from lcl_torch.features.weights import checksum, find_weights
from lcl_torch.ops.tokens import quantize
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.lanes import side_by_side
from lcl_torch.runtime.store import Arrays

LAYERS = ("last", "middle", "reach")  # stored as int8, each with a `_scale`
SIZES = range(32, 2049)
BYTES_PER_VALUE = 200  # at the peak of a pass, for each value of a token: about fifty float32 activations
LARGEST_PASS = 32
MOST_LANES, LARGEST_IN_LANES = 8, 900  # more would fight for the interpreter; larger images fill all threads anyway
PASSES_PER_LANE = 4  # in a chunk, so that the lanes seldom wait for the slowest


@dataclass(frozen=True)
class BackboneSettings:
    """The `backbone` settings."""

    name: str
    size: int = 448  # the long side, in pixels
    weights: str | None = None
    middle: float = 0.7  # depths, from 0 for the first block to 1 for the last
    reach: Sequence[float] = (0.55, 0.7, 0.9)

    def __post_init__(self) -> None:
        if self.size not in SIZES:
            raise UserError(f"backbone.size={self.size} is not a whole number from {SIZES[0]} to {SIZES[-1]}.")
        if not self.reach or not all(0 <= depth <= 1 for depth in (self.middle, *self.reach)):
            raise UserError("backbone.middle and the list backbone.reach take depths from 0 to 1.")


class Backbone:
    """An `Extractor`. Images are resized to whole patches, keeping their aspect to within a patch."""

    title = "backbone features"

    def __init__(self, settings: BackboneSettings, hardware: Hardware) -> None:
        self.settings, self.hardware = settings, hardware
        self._running = threading.Lock()  # without a cache, loader threads run the network

    @cached_property
    def family(self) -> str:
        return family_of(self.settings.name)

    @cached_property
    def file(self) -> Path | None:
        _ = self.family  # a refusal comes before the download
        return find_weights(self.settings.name, self.settings.weights)

    @cached_property
    def description(self) -> dict[str, Any]:
        """All that defines the tokens, on any machine."""
        settings = {**asdict(self.settings), "reach": list(self.settings.reach), "checksum": checksum(self.file)}
        return {name: value for name, value in settings.items() if name != "weights"}

    @property
    def cache_key(self) -> object:
        key = self.description, self.hardware.device.type, self.hardware.dtype
        return (*key, self.family) if self.family in ROTARY else key  # 0.3.0 cached those as pyramids

    @cached_property
    def network(self) -> Reader:
        settings = self.settings
        network = create_reader(settings.name, self.family, self.file, settings.middle, tuple(settings.reach))
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):  # or autocast would convert them on every call
                layer.to(self.hardware.dtype)
        return network.to(self.hardware.device)

    def resized(self, size: int) -> "Backbone":
        """The same network, for images of another long side."""
        if size == self.settings.size:
            return self
        other = Backbone(replace(self.settings, size=size), self.hardware)
        other.family, other.network = self.family, self.network
        return other

    @cached_property
    def _normalisation(self) -> tuple[Tensor, Tensor]:
        statistics = self.network.model.pretrained_cfg
        mean, std = (255 * torch.tensor(statistics[key], device=self.hardware.device) for key in ("mean", "std"))
        return mean, std

    @cached_property
    def widths(self) -> dict[str, int]:
        """The length of each layer's vectors."""
        side = 4 * self.stride
        arrays = self.encode(torch.zeros((1, side, side, 3), dtype=torch.uint8, device=self.hardware.device))
        return {layer: arrays[layer].shape[-1] for layer in LAYERS}

    @property
    def stride(self) -> int:
        return self.network.stride

    @cached_property
    def pass_size(self) -> int:
        """Images in one pass. A CPU is no faster on more than one, and stays in its caches."""
        if not self.hardware.on_gpu:
            return 1
        values = (self.settings.size // self.stride) ** 2 * self.widths["last"]
        return self.hardware.chunk_size(values * BYTES_PER_VALUE, most=LARGEST_PASS)

    @property
    def lanes(self) -> int:
        """Passes that run at once."""
        alone = self.hardware.on_gpu or self.settings.size > LARGEST_IN_LANES
        return 1 if alone else min(MOST_LANES, torch.get_num_threads())

    @property
    def chunk_size(self) -> int:
        return self.pass_size if self.lanes == 1 else self.pass_size * self.lanes * PASSES_PER_LANE

    def grids(self, sizes: np.ndarray) -> np.ndarray:
        """[..., 2] widths and heights in pixels to [..., 2] rows and columns of patches."""
        patches = sizes * (self.settings.size / self.stride) / sizes.max(axis=-1, keepdims=True)
        return np.maximum(2, np.round(patches)).astype(np.int64)[..., ::-1]

    def order(self, images: Images) -> np.ndarray:
        """Images of one shape side by side, so that they share a pass."""
        return np.lexsort(self.grids(images.sizes).T)

    def stored_bytes(self, sizes: np.ndarray) -> int:
        return int(self.grids(sizes).prod(axis=-1).sum()) * (sum(self.widths.values()) + 4 * len(LAYERS) + 4)

    def load(self, images: Images, image: int) -> np.ndarray:
        """[height, width, 3] uint8, of whole patches."""
        rows, columns = (self.grids(images.sizes[image]) * self.stride).tolist()
        return np.asarray(images.open(image, self.settings.size).resize((columns, rows), Image.Resampling.BICUBIC))

    def compute(self, inputs: Sequence[np.ndarray]) -> list[Arrays]:
        records: dict[int, Arrays] = {}
        for members, tensors in self.passes(inputs):  # all are under way before the first is waited for
            arrays = {name: value.cpu().numpy() for name, value in tensors.items()}
            records |= {at: {name: array[row] for name, array in arrays.items()} for row, at in enumerate(members)}
        return [records[at] for at in range(len(inputs))]

    def passes(self, inputs: Sequence[np.ndarray]) -> list[tuple[list[int], dict[str, Tensor]]]:
        """For each pass, the positions of its inputs, which have one shape, and their arrays, still on the device."""
        groups: list[list[int]] = []
        for shape in dict.fromkeys(pixels.shape for pixels in inputs):
            alike = [at for at, pixels in enumerate(inputs) if pixels.shape == shape]
            groups += [alike[first : first + self.pass_size] for first in range(0, len(alike), self.pass_size)]

        def run(members: list[int]) -> tuple[list[int], dict[str, Tensor]]:
            batch = self.hardware.host_buffer((len(members), *inputs[members[0]].shape), torch.uint8)
            np.stack([inputs[at] for at in members], out=batch.numpy())
            return members, self.encode(self.hardware.put(batch))

        with self._running:
            _ = self._normalisation  # builds the network, which each lane would otherwise do
            return side_by_side(run, groups, self.lanes)

    def encode(self, pixels: Tensor) -> dict[str, Tensor]:
        """[B, height, width, 3] uint8 to the arrays that are stored, on the device."""
        grid = (pixels.shape[1] // self.stride, pixels.shape[2] // self.stride)
        mean, std = self._normalisation
        with torch.no_grad(), self.hardware.autocast():
            outputs = self.network(((pixels - mean) / std).permute(0, 3, 1, 2))
        arrays = {"attention": outputs.attention.float().unflatten(1, grid), "summary": outputs.summary.float()}
        for layer in LAYERS:
            arrays[layer], arrays[f"{layer}_scale"] = quantize(getattr(outputs, layer).unflatten(1, grid))
        return arrays
