"""What must hold between the ranks of a run: they see the same folders, and none outlives the others."""

import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lcl_torch.errors import UserError
from lcl_torch.runtime.engine import Engine

WATCH_SECONDS = 0.5


def refuse_unused_ranks(engine: Engine) -> None:
    """Each of torchrun's processes would do the whole run alone, in the same folder."""
    started = int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1
    if started > engine.world_size:
        raise UserError(f"torchrun started {started} processes: set trainer.devices and trainer.num_nodes to match.")


def require_shared(folder: Path, setting: str, engine: Engine) -> None:
    """Make the folder, and refuse it unless all ranks see the same one. Each reads there what the others write."""
    if engine.world_size == 1:
        return

    def leave_probe() -> str:
        folder.mkdir(parents=True, exist_ok=True)
        (probe := folder / f".probe-{uuid.uuid4().hex}").touch()
        return probe.name

    name = engine.decide(leave_probe)
    for way in reversed(folder.parents):  # NFS remembers that a folder was absent until its parent is opened
        with suppress(OSError):
            os.scandir(way).close()
    seen = engine.gather((folder / name).exists())
    if engine.leads:
        (folder / name).unlink()
    if not all(seen):
        raise UserError(
            f"Rank {seen.index(False)} does not see the files of rank 0 in {folder}: "
            f"pass {setting}=DIR on a file system that all nodes share."
        )


@contextmanager
def ending_with_launcher(engine: Engine) -> Iterator[None]:
    """End this rank if the rank that started it dies. Lightning watches in the other direction only.

    An orphan would finish its pass over the images first, and under NCCL then wait for hours, holding its GPU.
    """
    parent, finished = os.getppid(), threading.Event()

    def watch() -> None:
        while not finished.wait(WATCH_SECONDS):
            if os.getppid() != parent:
                os._exit(1)  # the main thread may be inside a collective, where no exception reaches it

    if parent in engine.gather(os.getpid()):
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
