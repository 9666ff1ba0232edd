"""Read every image once before the long work: is it whole, how large is it, what is its content?"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from lcl_torch.data.images import Images, Source
from lcl_torch.data.inspection import MISSING, inspect_image
from lcl_torch.data.survey_memory import SurveyMemory
from lcl_torch.runtime.progress import progress_bar

__all__ = ["MISSING", "Skipped", "survey"]

Skipped = dict[str, str]  # an image's name, and why it was left out
FINDING = np.dtype([("digest", "S32"), ("size", np.int64, 2)])
T = TypeVar("T")


class Ranks(Protocol):
    """What the survey needs of an `Engine`, whose own module loads torch."""

    @property
    def world_size(self) -> int: ...

    @property
    def progress(self) -> bool: ...

    def share(self, items: Sequence[T]) -> Sequence[T]: ...

    def gather(self, value: T) -> list[T]: ...


def survey(
    names: Sequence[str], sources: Sequence[Source], engine: Ranks, cache: Path | None = None, quick: bool = False
) -> tuple[Images, np.ndarray, Skipped]:
    """The readable images, their positions in `names`, and the others. For `quick`, see `inspect_image`."""
    share, memory = engine.share(range(len(names))), SurveyMemory(None if quick else cache, len(names))
    mine, refused = np.zeros(len(share), FINDING), {}
    with progress_bar("reading images", len(names), engine.progress) as bar:
        for at, finding in enumerate(memory.findings(partial(inspect_image, quick=quick), engine.share(sources))):
            if isinstance(finding, str):
                refused[share[at]] = finding
            else:
                mine[at] = finding
            bar.update(min(engine.world_size, len(names) - bar.n))
    findings, reasons = np.empty(len(names), FINDING), dict[int, str]()
    for rank, (own, own_reasons) in enumerate(engine.gather((mine, refused))):
        findings[rank :: engine.world_size] = own
        reasons |= own_reasons
    rows = np.delete(np.arange(len(names)), list(reasons))
    kept = [names[row] for row in rows.tolist()], [sources[row] for row in rows.tolist()]
    images = Images(*kept, findings["size"][rows], [digest.decode() for digest in findings["digest"][rows]])
    return images, rows, {names[row]: reasons[row] for row in sorted(reasons)}
