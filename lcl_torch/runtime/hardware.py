"""Choose the device and the precision for this machine."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lcl_torch.errors import UserError
from lcl_torch.runtime.cuda import has_card
from lcl_torch.runtime.prefetch import cores
from lcl_torch.runtime.process import process_restored

PRECISIONS = {"32-true": torch.float32, "32": torch.float32, "bf16-mixed": torch.bfloat16, "bf16": torch.bfloat16}
CPU_CHUNK_BYTES = 2**27  # a CPU is no faster on larger chunks


@dataclass(frozen=True)
class Hardware:
    """Where this process computes, the type of its matrix products, and the memory that one chunk may take."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    chunk_bytes: int = CPU_CHUNK_BYTES

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def loaders(self) -> int:
        """Threads that decode ahead of the device. On a CPU they would only take its cores."""
        return min(12, cores()) if self.on_gpu else 0

    def chunk_size(self, item_bytes: float, most: int | None = None) -> int:
        """How many items to compute at once, if each needs `item_bytes` on the device at its peak. At least one.

        All ranks get the same answer, and other machines another: let no result or random draw depend on it.
        """
        fitting = int(self.chunk_bytes // max(1, item_bytes))
        return max(1, fitting if most is None else min(fitting, most))

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def host_buffer(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """An uninitialised host tensor that `put` can send without another copy."""
        return torch.empty(tuple(shape), dtype=dtype, pin_memory=self.on_gpu)

    def put(self, values: Tensor | np.ndarray) -> Tensor:
        """Send a host tensor or an array to the device without waiting for it."""
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.ascontiguousarray(values))
        return (tensor.pin_memory() if self.on_gpu else tensor).to(self.device, non_blocking=True)

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.on_gpu else "CPU"
        return f"{name}, {str(self.dtype).removeprefix('torch.')}"


def choose_accelerator(name: str) -> str:
    if name not in ("auto", "cpu", "gpu", "cuda"):
        raise UserError(f"trainer.accelerator={name} is not supported: use auto, cpu or gpu.")
    if name != "cpu" and has_card():
        return "cuda"
    if name in ("gpu", "cuda"):
        raise UserError(f"trainer.accelerator={name} was asked for, but PyTorch finds no CUDA device.")
    return "cpu"


def choose_dtype(precision: str | int, device: torch.device) -> torch.dtype:
    """Emulated bf16 is several times slower than fp32, so `auto` takes it only where it is native."""
    if precision != "auto":
        if str(precision) not in PRECISIONS:
            raise UserError(f"trainer.precision={precision} is not supported: use auto, bf16-mixed or 32-true.")
        return PRECISIONS[str(precision)]
    if device.type == "cuda":
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def choose_chunk_bytes(device: torch.device) -> int:
    """A quarter to a half of a card's free memory. The rest is for weights, and for batches that are loaded ahead.

    It is a power of two, so that a little more or less free memory leaves the chunks, and their rounding, the same.
    """
    if device.type != "cuda":
        return CPU_CHUNK_BYTES
    kept_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + kept_for_reuse
    return 2 ** free.bit_length() // 4


@contextmanager
def deterministic(hardware: Hardware) -> Iterator[None]:
    """Make a GPU add in a fixed order, as the CPU kernels used here already do."""
    if not hardware.on_gpu or torch.are_deterministic_algorithms_enabled():
        yield
        return
    flags: Any = torch.utils.deterministic
    fills, warns = flags.fill_uninitialized_memory, torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    flags.fill_uninitialized_memory = False  # it would cost a launch for each new tensor
    try:
        with process_restored():
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            yield
    finally:
        torch.use_deterministic_algorithms(False, warn_only=warns)
        flags.fill_uninitialized_memory = fills
