"""Find the table in a CSV file or a workbook: its delimiter, its header and its columns of text."""

import csv
import re
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count, islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from lcl_torch.data.images import SUFFIXES, suffix_of
from lcl_torch.data.limits import MAX_CELLS, MAX_FILE_BYTES
from lcl_torch.data.readers.files import check_size, reading
from lcl_torch.data.tags import class_key
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.outputs.spreadsheet import from_text

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
DELIMITERS = ",;\t|"
TITLE_ROWS = 50  # the header is sought in this many
_SWALLOWED_ROW = re.compile(rf"\n.*({'|'.join(map(re.escape, sorted(SUFFIXES)))})\b", re.IGNORECASE)


def heading_key(heading: str) -> str:
    """`File Name`, `file_name` and `filename` are one heading."""
    return re.sub(r"[ _\-]|\(s\)$", "", class_key(heading))


@dataclass(frozen=True)
class Column:
    """Each distinct cell once, so that a million rows cost only as much as their distinct values."""

    heading: str
    values: list[str]  # stripped, in order of first appearance
    codes: np.ndarray  # [rows] int64, into `values`

    @classmethod
    def of(cls, heading: str, cells: Sequence[str]) -> "Column":
        seen = dict(zip(dict.fromkeys(cells), count()))
        codes = np.fromiter(map(seen.__getitem__, cells), np.int64, len(cells))
        return cls(heading, list(seen), codes)

    def first_row(self, value: str) -> int:
        return int(np.argmax(self.codes == self.values.index(value)))


@dataclass(frozen=True)
class Sheet:
    file: Path
    headings: list[str]  # empty where a column has none
    rows: list[list[str]]  # each as long as `headings`
    numbers: list[int]  # of the rows, as a spreadsheet shows them

    def column(self, at: int) -> Column:
        return Column.of(self.headings[at], list(map(str.strip, map(itemgetter(at), self.rows))))

    def select(self, rows: Sequence[int]) -> "Sheet":
        return Sheet(self.file, self.headings, [self.rows[row] for row in rows], [self.numbers[row] for row in rows])

    def place(self, row: int) -> str:
        return f"Row {self.numbers[row]} of {self.file}"


def read_sheet(file: Path, image_headings: Collection[str], encoding: str | None) -> Sheet:
    """The table under the first row that has one of `image_headings`, which are heading keys."""
    with reading(file, "a table"):
        is_workbook = file.suffix.lower() in WORKBOOK_SUFFIXES
        rows = _workbook_rows(file, image_headings) if is_workbook else _text_rows(file, image_headings, encoding)
    start = _header_row(rows, image_headings)
    if start is None:
        first = max(rows[:TITLE_ROWS], key=_filled, default=[])
        if not _filled(first):
            raise UserError(f"{file} is empty.")
        if any(suffix_of(cell.strip()) in SUFFIXES for cell in first):
            top = next(row for row in rows if _filled(row) > 1 or row is first)
            if any(suffix_of(cell.strip()) in SUFFIXES for cell in top):
                raise UserError(f"{file} has no header: add a first row that names the columns, as in image,tags.")
            first = top
        raise UserError(f"{file} has no column of images: set data.image_column to one of {some(first, 10)}.")
    header = rows[start]
    # Files that were joined repeat their header.
    kept = [at for at in range(start + 1, len(rows)) if (row := rows[at]) != header and "".join(row).strip()]
    body = [rows[at] for at in kept]
    headings = [from_text(cell.strip()) for cell in header]
    headings += [""] * (max(map(len, body), default=0) - len(headings))
    if len(headings) * len(body) > MAX_CELLS:
        raise UserError(
            f"{file} has {len(body):,} rows of {len(headings):,} cells, more than the limit of {MAX_CELLS:,}."
        )
    for row in body:
        if len(row) < len(headings):
            row += [""] * (len(headings) - len(row))
    return Sheet(file, headings, body, [at + 1 for at in kept])


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _header_row(rows: Sequence[Sequence[str]], image_headings: Collection[str]) -> int | None:
    """A title such as `Images` has one cell, and a line such as `File, survey.xlsx` has no images under it."""
    top = rows[:TITLE_ROWS]
    found = [at for at, row in enumerate(top) if any(heading_key(cell) in image_headings for cell in row)]
    data = next((at for at, row in enumerate(top) if any(suffix_of(c.strip()) in SUFFIXES for c in row)), len(top))
    found = [at for at in found if at < data] or found[:1]
    return max(reversed(found), key=lambda at: _filled(top[at]), default=None)


def _text_rows(file: Path, image_headings: Collection[str], encoding: str | None) -> list[list[str]]:
    def fit(rows: list[list[str]]) -> tuple[int, int]:
        start = _header_row(rows, image_headings)
        return (0, sum(map(_filled, rows))) if start is None else (_filled(rows[start]), 0)

    try:
        with file.open(encoding=encoding or "utf-8-sig", newline="") as lines:
            top = list(islice(lines, TITLE_ROWS))
            if "\0" in "".join(top):
                raise UnicodeError
            delimiter = max(DELIMITERS, key=lambda d: fit(list(csv.reader(top, delimiter=d, skipinitialspace=True))))
            lines.seek(0)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            rows = list(reader)
    except UnicodeError as error:
        raise UserError(
            f"{file} is not {encoding or 'UTF-8'} text: save it as CSV UTF-8 or .xlsx, or name its encoding, as in "
            "data.encoding=cp1252 (Excel's CSV in Western Europe and America) or data.encoding=utf-16."
        ) from error
    except csv.Error as error:
        raise UserError(f"{file} is not a table, or has a quotation mark that is never closed: {error}.") from error
    if reader.line_num > len(rows):  # some cell spans lines
        for number, row in enumerate(rows, 1):
            if any("\n" in cell and _SWALLOWED_ROW.search(cell) for cell in row):
                raise UserError(f"Row {number} of {file} has a quotation mark that is never closed.")
    return rows


def _workbook_rows(file: Path, image_headings: Collection[str]) -> list[list[str]]:
    """The one visible sheet that has a column of images, or else the first."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            check_size(file, sum(member.file_size for member in archive.infolist()), MAX_FILE_BYTES)
    try:
        with CalamineWorkbook.from_path(file) as book:
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in names
            }
    except CalamineError as error:
        raise ValueError(error) from error
    texts = {name: [[_cell_text(cell) for cell in row] for row in rows] for name, rows in sheets.items()}
    tables = [name for name, rows in texts.items() if _header_row(rows, image_headings) is not None]
    if len(tables) > 1:
        raise UserError(f"{file} has images on several sheets ({some(tables)}): save the one to use on its own.")
    return texts[(tables or names)[0]]


def _cell_text(cell: object) -> str:
    """Workbooks hold every number as a float."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
