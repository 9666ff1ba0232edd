"""Read every image once before the long work: is it whole, how large is it, what is its content?"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lcl_torch.data.images import Images, Source
from lcl_torch.data.inspection import MISSING, inspect_image
from lcl_torch.data.survey_memory import SurveyMemory
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.progress import progress_bar

__all__ = ["MISSING", "Skipped", "survey"]

Skipped = dict[str, str]  # an image's name, and why it was left out
FINDING = np.dtype([("digest", "S32"), ("size", np.int64, 2)])


def survey(
    names: Sequence[str], sources: Sequence[Source], engine: Engine, cache: Path | None = None
) -> tuple[Images, np.ndarray, Skipped]:
    """The readable images, their positions in `names`, and the others."""
    share, memory = engine.share(range(len(names))), SurveyMemory(cache, len(names))
    mine, refused = np.zeros(len(share), FINDING), {}
    with progress_bar("reading images", len(names), engine.progress) as bar:
        for at, finding in enumerate(memory.findings(inspect_image, engine.share(sources))):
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
