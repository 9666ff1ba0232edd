"""CSV files in which the user's names stay text."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from lcl_torch.data.cells import as_text


def write_csv(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as lines:
        table = csv.writer(lines)
        table.writerow(header)
        table.writerows([as_text(cell) for cell in row] for row in rows)
