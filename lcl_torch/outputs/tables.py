"""The CSV files of a run."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from lcl_torch.data.survey import Skipped
from lcl_torch.outputs.results import Results
from lcl_torch.runtime.files import replacing


def as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else cell


def write_csv(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        replacing(file) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as lines,
    ):
        table = csv.writer(lines)
        table.writerow(header)
        table.writerows([as_text(cell) for cell in row] for row in rows)


def write_images_table(results: Results, file: Path) -> None:
    """A row for each image and class that was tagged or found."""
    counts = Counter(zip(results.boxes.image.tolist(), results.boxes.label.tolist(), strict=True))
    top = results.all_boxes[results.all_boxes.is_best()]
    scores = dict(zip(zip(top.image.tolist(), top.label.tolist(), strict=True), top.score.tolist(), strict=True))
    tagged = set() if results.tags is None else set(map(tuple, results.tags.pairs.tolist()))
    suspect, names = set(map(tuple, results.suspect.tolist())), results.images.names
    rows = (
        (names[p[0]], results.classes[p[1]], int(p in tagged), round(scores.get(p, 0), 5), counts[p], int(p in suspect))
        for p in sorted(tagged | counts.keys(), key=lambda pair: (names[pair[0]], pair[1]))
    )
    write_csv(file, ("image", "class", "tagged", "score", "boxes", "suspect"), rows)


def write_skipped(skipped: Skipped, file: Path) -> None:
    if skipped:
        write_csv(file, ("image", "reason"), sorted(skipped.items()))
    else:
        file.unlink(missing_ok=True)
