"""CSV files in which the user's names stay text."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

FORMULA_STARTS = tuple("=+-@\t\r\n")


def as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if as_text(cell[1:]) == cell else cell


def write_csv(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as lines:
        table = csv.writer(lines)
        table.writerow(header)
        table.writerows([as_text(cell) for cell in row] for row in rows)
