"""Whether this build of PyTorch can use the machine's GPU, and what to say when it cannot."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lcl_torch.errors import UserError
from lcl_torch.runtime.progress import say

# PyTorch raises a plain RuntimeError for these as for a faulty driver, so only its words tell them apart.
NO_CARD = ("Found no NVIDIA driver", "No CUDA GPUs are available")
OUT_OF_MEMORY = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "Failed to CUDA calloc", "can't allocate memory")


def has_card() -> bool:
    """`torch.cuda.is_available` also says no if the driver is too old, and the run would crawl on the CPU."""
    if not torch.backends.cuda.is_built():
        notice = "This machine has NVIDIA's driver, but this build of PyTorch has no CUDA, so the GPU is not used."
        say(notice, shown=shutil.which("nvidia-smi") is not None)
        return False
    try:
        with warnings.catch_warnings(action="ignore"):  # a page on what `require_working` says in a sentence
            torch.cuda.init()
    except RuntimeError as error:
        if any(words in str(error) for words in NO_CARD):
            return False
        raise _unusable("this machine's NVIDIA driver", error) from error
    return True


def require_working(device: torch.device) -> None:
    """A card that is too old or too new for this build fails only at its first kernel."""
    try:
        with reporting_full_memory():
            torch.ones(1, device=device).item()
    except RuntimeError as error:
        raise _unusable(f"the GPU {torch.cuda.get_device_name(device)}", error) from error


def _unusable(what: str, error: Exception) -> UserError:
    return UserError(
        f"PyTorch {torch.__version__} cannot use {what} ({first_sentence(error)}): "
        "install a build of PyTorch and a driver that fit the card, or pass trainer.accelerator=cpu."
    )


def first_sentence(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0]


class MemoryFullError(UserError):
    """Unlike most refusals, it may strike one rank alone."""


@contextmanager
def reporting_full_memory() -> Iterator[None]:
    """Only PyTorch's own allocator raises `OutOfMemoryError`: the driver, cuBLAS and NCCL have errors of their own."""
    try:
        yield
    except RuntimeError as error:
        if not any(words in str(error) for words in OUT_OF_MEMORY):
            raise
        raise MemoryFullError(
            f"The {'machine' if 'CPUAllocator' in str(error) else 'GPU'} is out of memory: stop other programs "
            "that use it and give the same command again, or train with a smaller backbone.size."
        ) from error
