"""A batch of token grids of different shapes, padded at the right and bottom."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.store import Arrays


def array_names(layers: Sequence[str]) -> list[str]:
    return ["attention", "summary", *layers, *(f"{layer}_scale" for layer in layers)]


def stack_padded(arrays: Sequence[np.ndarray], hardware: Hardware, fill: int = 0) -> Tensor:
    """Arrays whose first two axes differ, as one tensor on the device."""
    shape = np.max([array.shape for array in arrays], axis=0).tolist()
    batch = hardware.host_buffer((len(arrays), *shape), torch.from_numpy(np.empty(0, arrays[0].dtype)).dtype)
    for slot, array in zip(batch.numpy(), arrays, strict=True):
        rows, columns = array.shape[:2]
        slot[:rows, :columns] = array
        slot[rows:] = slot[:rows, columns:] = fill
    return hardware.put(batch)


@dataclass(frozen=True)
class TokenBatch:
    """An image's grid spans the whole image: patch (r, c) starts at c / columns of its width."""

    arrays: dict[str, Tensor]
    summary: Tensor  # [B, D]: one vector for each whole image
    grid: Tensor  # [B, 2] int64: each image's rows and columns

    @classmethod
    def collate(cls, records: Sequence[Arrays], layers: Sequence[str], hardware: Hardware) -> "TokenBatch":
        names = [name for name in array_names(layers) if name != "summary"]
        return cls(
            {name: stack_padded([record[name] for record in records], hardware) for name in names},
            hardware.put(np.stack([record["summary"] for record in records])),
            hardware.put(torch.tensor([record["attention"].shape for record in records])),
        )

    @classmethod
    def of_one_shape(cls, tensors: dict[str, Tensor], layers: Sequence[str], hardware: Hardware) -> "TokenBatch":
        """From a pass of the backbone, without a copy."""
        arrays = {name: tensors[name] for name in array_names(layers)}
        count, *grid = arrays["attention"].shape
        summary = arrays.pop("summary")
        return cls(arrays, summary, hardware.put(torch.tensor([grid] * count)))

    @classmethod
    def joined(cls, parts: Sequence["TokenBatch"], order: Tensor) -> "TokenBatch":
        """The images of all parts, taken in `order` [B]."""
        rows, columns = np.max([part.attention.shape[1:] for part in parts], axis=0).tolist()

        def padded(grids: Tensor) -> Tensor:
            widths = (0, 0) * (grids.ndim - 3) + (0, columns - grids.shape[2], 0, rows - grids.shape[1])
            return F.pad(grids, widths) if any(widths) else grids

        def join(tensors: Iterable[Tensor]) -> Tensor:
            return torch.cat(list(tensors)).index_select(0, order)

        arrays = {name: join(padded(part.arrays[name]) for part in parts) for name in parts[0].arrays}
        return cls(arrays, join(part.summary for part in parts), join(part.grid for part in parts))

    def layer(self, name: str = "last", dtype: torch.dtype = torch.float32) -> Tensor:
        """[B, H, W, D], uncentred, zero in the padding. A new tensor: change it at will."""
        return self.arrays[name].to(dtype).mul_(self.arrays[f"{name}_scale"].to(dtype))

    def unit(self, mean: Tensor) -> Tensor:
        """[B, H × W, D]: the last layer, centred by the data set's mean and of length 1 (0 in the padding)."""
        x = self.layer().sub_(mean)
        return x.mul_(self.valid[..., None] / x.norm(dim=-1, keepdim=True).clamp_min(1e-6)).flatten(1, 2)

    @property
    def attention(self) -> Tensor:
        """[B, H, W]: the class token's attention, with a mean of 1 in each image."""
        return self.arrays["attention"]

    @cached_property
    def cells(self) -> Tensor:
        """[H, W, 2] int64: each patch's row and column."""
        axes = (torch.arange(length, device=self.grid.device) for length in self.attention.shape[1:])
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)

    @cached_property
    def valid(self) -> Tensor:
        """[B, H, W] bool: not padding."""
        return (self.cells < self.grid[:, None, None]).all(dim=-1)

    @cached_property
    def border(self) -> Tensor:
        """[B, H, W] bool: on the image's edge."""
        return ((self.cells == 0) | (self.cells == self.grid[:, None, None] - 1)).any(dim=-1) & self.valid
