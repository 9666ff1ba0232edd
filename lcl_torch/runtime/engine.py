"""The ranks of a run, and the few collectives that the stages share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from lcl_torch.errors import UserError
from lcl_torch.runtime.cuda import MemoryFullError, first_sentence, reporting_full_memory, require_working
from lcl_torch.runtime.hardware import Hardware, choose_accelerator, choose_chunk_bytes, choose_dtype, deterministic
from lcl_torch.runtime.memory import keep_freed_memory
from lcl_torch.runtime.process import process_restored
from lcl_torch.runtime.progress import say

T = TypeVar("T")


class Dashboard(Protocol):
    def log_curves(self, learner: str, step: int, values: dict[str, float]) -> None:
        """A point of one learner's curves."""


@dataclass
class Engine:
    """One process's view of the run. With one rank, every collective is a plain call."""

    hardware: Hardware
    rank: int = 0
    world_size: int = 1
    progress: bool = False
    dashboard: Dashboard | None = None
    callbacks: Sequence[Any] = ()  # the user's Lightning callbacks, for every learner
    callers_threads: int = field(default_factory=torch.get_num_threads)  # before the ranks divide them

    @classmethod
    def start(
        cls,
        accelerator: str = "auto",
        devices: int | str | Sequence[int] = 1,
        num_nodes: int = 1,
        precision: str | int = "auto",
        enable_progress_bar: bool = False,
    ) -> "Engine":
        """Start the ranks. Each further rank reruns the command, so call this before any write."""
        if num_nodes < 1:
            raise UserError(f"trainer.num_nodes={num_nodes} is too small: the least is 1.")
        keep_freed_memory()
        kind = choose_accelerator(accelerator)
        chosen = _choose_devices(devices, kind)
        device = torch.device(kind, chosen[0]) if isinstance(chosen, list) else torch.device(kind)
        engine = cls(Hardware(device))
        if num_nodes * (len(chosen) if isinstance(chosen, list) else chosen) > 1:
            from lcl_torch.runtime.trainer import start_ranks

            device = start_ranks(kind, chosen, num_nodes)
            engine.rank, engine.world_size = dist.get_rank(), dist.get_world_size()
        if kind == "cuda":
            require_working(device)
        dtypes = set(engine.gather(choose_dtype(precision, device)))  # unlike nodes settle on what all of them have
        chunk_bytes = min(engine.gather(choose_chunk_bytes(device)))
        engine.hardware = Hardware(device, dtypes.pop() if len(dtypes) == 1 else torch.float32, chunk_bytes)
        engine.progress = enable_progress_bar and engine.leads
        return engine

    @contextmanager
    def running(self) -> Iterator[None]:
        """Compute repeatably on this rank's device. Afterwards PyTorch's settings are the caller's again."""
        own_device = torch.cuda.device(self.hardware.device) if self.hardware.on_gpu else nullcontext()
        try:
            with (
                process_restored(),
                torch.random.fork_rng(devices=[]),  # building a layer draws from the host's generator
                own_device,
                deterministic(self.hardware),
                reporting_full_memory(),
            ):
                yield
        except MemoryFullError as refusal:
            say(f"Rank {self.rank}: {refusal}", shown=not self.leads)  # the leader may see only that this rank left
            raise
        finally:
            if self.world_size > 1:
                torch.set_num_threads(self.callers_threads)

    @property
    def leads(self) -> bool:
        """Whether this is the rank that decides, prints and writes results."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.world_size]

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order. No rank goes on until all have arrived."""
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        with _noticing_lost_ranks():
            dist.all_gather_object(values, value)
        return values

    def together(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every rank and gather the results. A refusal on one is raised on all."""
        outcome: T | UserError
        try:
            with reporting_full_memory():
                outcome = work()
        except UserError as refusal:
            outcome = refusal
        results = []
        for result in self.gather(outcome):
            if isinstance(result, UserError):
                raise result
            results.append(result)
        return results

    def decide(self, work: Callable[[], T]) -> T:
        """Run `work` on the leading rank alone, and give all ranks its result or its refusal."""
        results: list[Any] = self.together(lambda: work() if self.leads else None)
        return results[0]

    def each(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank, which keeps its own result. A refusal on one is raised on all."""
        own: list[T] = []
        self.together(lambda: own.append(work()))
        return own[0]

    def all_reduce(self, sums: dict[str, Tensor]) -> dict[str, Tensor]:
        """Sum each tensor over the ranks."""
        if self.world_size == 1:
            return sums
        sums = {name: value.contiguous() for name, value in sums.items()}
        with _noticing_lost_ranks():
            for request in [dist.all_reduce(value, async_op=True) for value in sums.values()]:
                request.wait()
        return sums


@contextmanager
def _noticing_lost_ranks() -> Iterator[None]:
    try:
        with reporting_full_memory():
            yield
    except RuntimeError as error:  # gloo has no class of its own for a closed connection
        cause = first_sentence(error)
        raise UserError(
            f"Another rank has stopped or cannot be reached ({cause}): give the same command again to go on from here."
        ) from error


def _choose_devices(devices: int | str | Sequence[int], accelerator: str) -> int | list[int]:
    """Lightning's `devices`, as a number of CPU processes or a list of GPU indices."""
    available = torch.cuda.device_count() if accelerator == "cuda" else 1
    if devices in ("auto", -1):
        devices = available
    if isinstance(devices, int) and devices > 0:
        if accelerator == "cpu":
            return devices
        devices = range(devices)
    if accelerator == "cuda" and devices and isinstance(devices, Sequence) and set(devices) <= set(range(available)):
        return [int(index) for index in devices]
    have = f"{available} GPU(s)" if accelerator == "cuda" else "no GPU in use, so give a number of processes"
    asked = len(devices) if isinstance(devices, range) else devices
    raise UserError(f"trainer.devices={asked} does not fit this machine: it has {have}.")
