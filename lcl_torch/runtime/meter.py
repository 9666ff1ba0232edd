"""Seconds and peak memory of each stage."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from lcl_torch.runtime.hardware import Hardware

MB = 2**20


def host_memory() -> int:
    """Resident bytes, less the file pages (the cache, libraries) that the system can drop at will."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


class Meter:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.stages: dict[str, dict[str, float]] = {}

    @contextmanager
    def measure(self, name: str) -> Iterator[None]:
        peak, finished = host_memory(), threading.Event()

        def watch() -> None:
            nonlocal peak
            while not finished.wait(0.05):
                peak = max(peak, host_memory())

        if self.hardware.on_gpu:
            torch.cuda.reset_peak_memory_stats(self.hardware.device)
        threading.Thread(target=watch, daemon=True).start()
        start = time.perf_counter()
        try:
            yield
        finally:
            finished.set()
        cost = {"peak_memory_mb": float(max(peak, host_memory()) // MB)}
        if self.hardware.on_gpu:
            torch.cuda.synchronize(self.hardware.device)
            cost["peak_gpu_memory_mb"] = torch.cuda.max_memory_allocated(self.hardware.device) // MB
        self.stages[name] = {"seconds": round(time.perf_counter() - start, 2), **cost}
