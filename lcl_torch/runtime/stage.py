"""What a localizer or detector is given to run on: ranks, random numbers and saved state."""

import glob
import io
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

from lcl_torch.errors import UserError
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.files import remove_scratch, replacing
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.prefetch import prefetch
from lcl_torch.runtime.progress import progress_bar
from lcl_torch.runtime.records import Compute, Records
from lcl_torch.runtime.seeds import key_of, numpy_rng
from lcl_torch.runtime.store import Arrays, ArrayStore

if TYPE_CHECKING:
    from lcl_torch.runtime.learner import Learner

L = TypeVar("L", bound="Learner")
B = TypeVar("B")

SAVE_EVERY_SECONDS = 30.0
POINTS_PER_CURVE = 50
BATCH_LOADERS = 2  # more threads only fight the training step for the interpreter


@dataclass(frozen=True)
class Stage:
    """`fit` and `map` are the only two ways to do long work. Both shard over ranks and resume.

    Every rank must make the same calls in the same order, each with a title unique in the stage.
    """

    engine: Engine
    state: Path | None = None  # None keeps no state, which is enough for `fit`
    seed: int = 0
    name: str = ""
    key: str = ""  # of everything that the stage's results depend on

    @property
    def hardware(self) -> Hardware:
        return self.engine.hardware

    def then(self, name: str, *settings: object) -> "Stage":
        """The next stage. Its saved state is keyed by this stage's inputs and by its own settings."""
        return replace(self, name=name, key=key_of(self.key, self.seed, name, *settings))

    def rng(self, *parts: object) -> np.random.Generator:
        """The same stream on every rank and after every restart."""
        return numpy_rng(self.seed, self.name, *parts)

    def path(self, title: str) -> Path:
        assert self.state is not None
        return self.state / f"{self.name}-{self.key[:16]}" / title.replace(" ", "-")

    def map(
        self,
        title: str,
        items: np.ndarray,
        load: Callable[[np.ndarray], B],
        compute: Callable[[B], Sequence[Arrays]],
        chunk_size: int,
    ) -> Records:
        """A record for each item. `load` takes a chunk of items and may run ahead in a thread."""

        def each_chunk(chunks: Sequence[np.ndarray]) -> Iterator[Sequence[Arrays]]:
            return map(compute, prefetch(load, chunks, min(BATCH_LOADERS, self.hardware.loaders)))

        return self.stream(title, items, each_chunk, chunk_size)

    def stream(self, title: str, items: np.ndarray, compute: Compute, chunk_size: int) -> Records:
        """As `map`, for work that arranges its own loading."""
        records = Records(ArrayStore(self.path(title)))
        with torch.no_grad():
            records.fill(records.missing(items, self.engine), compute, chunk_size, self.engine, title)
        return records

    def fit(
        self,
        title: str,
        learner: L,
        steps: int,
        draw: Callable[[int], np.ndarray],
        load: Callable[[np.ndarray, int], Any],
    ) -> L:
        """Train a learner, whose initial state must be the same on all ranks.

        `draw(step)` lists the items of the global batch along its first axis, at least one.
        `load(items, step)` makes this rank's share of them into the learner's batch.
        """
        from lcl_torch.runtime.trainer import run_steps

        engine = self.engine
        learner.to(self.hardware.device)
        learner.engine, learner.title = engine, title
        saved = None if self.state is None else self.path(f"{title}.pt")
        if saved and engine.decide(lambda: _is_sound(saved)):
            learner.restore(torch.load(saved, map_location=self.hardware.device, weights_only=True))
        first = learner.steps_done
        if first >= steps:
            return learner

        def share(step: int) -> tuple[Any, bool]:
            items = draw(step)
            mine = items[engine.rank :: engine.world_size]
            # A rank left without an item still takes the step, on a stand-in whose sums do not count.
            return load(mine if len(mine) else items[:1], step), len(mine) > 0

        def save() -> None:
            if saved and engine.leads:
                content = io.BytesIO()  # torch's own writer would report a full disk as a RuntimeError
                torch.save(learner.snapshot(), content)
                remove_scratch(saved.parent, glob.escape(saved.name))
                with replacing(saved) as scratch:
                    scratch.write_bytes(content.getbuffer())

        last_save = time.monotonic()

        def after_step() -> None:
            nonlocal last_save
            bar.update()
            if learner.steps_done % max(1, steps // POINTS_PER_CURVE) == 0:
                learner.report(learner.curves)
            if time.monotonic() - last_save > SAVE_EVERY_SECONDS:
                save()
                last_save = time.monotonic()

        learner.after_step = after_step
        with progress_bar(title, steps, engine.progress, done=first) as bar:
            run_steps(
                self.hardware.device,
                learner,
                prefetch(share, range(first, steps), min(BATCH_LOADERS, self.hardware.loaders)),
                engine.callbacks,
                learner.report,
            )
        learner.after_step = None
        save()
        if learner.steps_done < steps:  # sums over a part of the images would be wrong, not merely rough
            raise UserError(
                f"A callback stopped the {title} at step {learner.steps_done} of {steps}: "
                "give the command again to go on from here."
            )
        return learner


def _is_sound(snapshot: Path) -> bool:
    """A power cut can damage even a file that was moved into place, and `torch.load` checks no checksum."""
    try:
        with zipfile.ZipFile(snapshot) as archive:
            return archive.testzip() is None
    except (FileNotFoundError, zipfile.BadZipFile):
        return False
