"""Find the table in a CSV file or a workbook: its delimiter, its header and its columns of text."""

import csv
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice, repeat, zip_longest
from pathlib import Path

import numpy as np

from lcl_torch.data.cells import from_text
from lcl_torch.data.images import FOOTAGE_SUFFIXES, suffix_of
from lcl_torch.data.limits import MAX_CELLS
from lcl_torch.data.readers.files import reading
from lcl_torch.data.readers.records import record_rows
from lcl_torch.data.readers.workbooks import cell_text, visible_sheets
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import class_key

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", *WORKBOOK_SUFFIXES)
DELIMITERS = ",;\t|"
TITLE_ROWS = 50  # the header is sought in this many
CHUNK_ROWS = 256  # few enough to stay in the processor's cache
_SWALLOWED_ROW = re.compile(rf"\n.*({'|'.join(map(re.escape, sorted(FOOTAGE_SUFFIXES)))})\b", re.IGNORECASE)


def heading_key(heading: str) -> str:
    """`File Name`, `file_name` and `filename` are one heading."""
    return re.sub(r"[ _\-]|\(s\)$", "", class_key(heading))


@dataclass(frozen=True)
class Column:
    """Each distinct cell once, so that a million rows cost only as much as their distinct values."""

    heading: str
    values: list[str]  # stripped
    codes: np.ndarray  # [rows] integers, into `values`

    def paired(self, other: "Column") -> "Column":
        """The two columns' cells side by side, with a NUL between them."""
        pairs, codes = np.unique(self.codes.astype(np.int64) * len(other.values) + other.codes, return_inverse=True)
        left, right = (own.tolist() for own in np.divmod(pairs, len(other.values)))
        return Column("", [f"{self.values[a]}\0{other.values[b]}" for a, b in zip(left, right, strict=True)], codes)

    def first_row(self, value: str) -> int:
        return int(np.argmax(self.codes == self.values.index(value)))


@dataclass(frozen=True)
class Sheet:
    file: Path
    columns: list[Column]
    numbers: np.ndarray  # [rows]: as a spreadsheet shows them
    width: int  # of the header; a row may have more cells

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def headings(self) -> list[str]:
        """Empty where a column has none."""
        return [column.heading for column in self.columns]

    @property
    def choices(self) -> str:
        """The headings, for a message."""
        return some([heading for heading in self.headings if heading], 10)

    def place(self, row: int) -> str:
        return f"Row {self.numbers[row]} of {self.file}"


def read_sheet(file: Path, image_headings: Collection[str], encoding: str | None) -> Sheet:
    """The table under the first row that has one of `image_headings`, which are heading keys."""
    with reading(file, "a table"):
        is_text = file.suffix.lower() not in (*WORKBOOK_SUFFIXES, ".json", ".jsonl", ".ndjson")
        if is_text:
            rows = _text_rows(file, image_headings, encoding)
        else:
            rows = (
                _workbook_rows(file, image_headings) if file.suffix.lower() in WORKBOOK_SUFFIXES else record_rows(file)
            )
        top = list(islice(rows, TITLE_ROWS))
        start = _header_row(top, image_headings)
        if start is not None:
            sheet = _gather(file, top[start], chain(top[start + 1 :], rows), start + 2)
        elif header := _implied_header(top):
            sheet = _gather(file, header, chain(top, rows), 1)
        else:
            raise UserError(f"{file} {_why_no_header(top)}.")
    for column in sheet.columns if is_text else ():
        for value in column.values:
            if "\n" in value and _SWALLOWED_ROW.search(value):
                raise UserError(f"{sheet.place(column.first_row(value))} has a quotation mark that is never closed.")
    return sheet


def _gather(file: Path, header: list[str], rows: Iterator[list[str]], first_number: int) -> Sheet:
    """Turn rows into columns a few at a time: the cells of a large table, kept as text, would fill gigabytes."""
    seen: list[dict[str, int]] = []  # for each column, the code of each value
    codes: list[list[np.ndarray]] = []
    numbers: list[int] = []
    # Files that were joined repeat their header.
    body = ((number, row) for number, row in enumerate(rows, first_number) if row != header and "".join(row).strip())
    while chunk := list(islice(body, CHUNK_ROWS)):
        own_numbers, own_rows = zip(*chunk, strict=True)
        width = max(len(seen), len(header), *map(len, own_rows))
        if width * (len(numbers) + len(chunk)) > MAX_CELLS:
            raise UserError(f"{file} has more than the limit of {MAX_CELLS:,} cells.")
        while len(seen) < width:
            seen.append(defaultdict(count().__next__))
            codes.append([np.full(len(numbers), seen[-1][""])] if numbers else [])
        cells = chain(zip_longest(*own_rows, fillvalue=""), repeat([""] * len(chunk)))
        for known, parts, own in zip(seen, codes, cells, strict=False):
            parts.append(np.fromiter(map(known.__getitem__, map(str.strip, own)), np.int32, len(chunk)))
        numbers += own_numbers
    if not numbers:
        raise UserError(f"{file} has a header but no rows.")
    headings = chain((from_text(cell.strip()) for cell in header), repeat(""))
    columns = zip(headings, map(list, seen), map(np.concatenate, codes), strict=False)
    return Sheet(file, [Column(*column) for column in columns], np.array(numbers), len(header))


def _names_image(row: Sequence[str]) -> bool:
    return any(suffix_of(cell.strip()) in FOOTAGE_SUFFIXES for cell in row)


def _implied_header(top: list[list[str]]) -> list[str] | None:
    """The two forms that are published without one: a name and its tags, and Keras RetinaNet's boxes."""
    rows = [row for row in top if _filled(row)]
    if not rows or not all(_names_image(row[:1]) for row in rows):
        return None
    if max(map(len, rows)) == 2:
        return ["image", "tags"]
    boxes = all(len(row) == 6 and re.fullmatch(r"[\d. ]*", "".join(row[1:5])) for row in rows)
    return ["image", "x1", "y1", "x2", "y2", "class"] if boxes and not any(row[5].isdecimal() for row in rows) else None


def _why_no_header(top: list[list[str]]) -> str:
    rows = [row for row in top if _filled(row) > 1] or [row for row in top if _filled(row)]
    if not rows:
        return "is empty"
    if _names_image(rows[0]):
        return "has no header: add a first row that names the columns, as in image,tags, or pass another data.path"
    return f"has no column of images: set data.image_column to one of {some(max(rows, key=_filled), 10)}"


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _header_row(rows: Sequence[Sequence[str]], image_headings: Collection[str]) -> int | None:
    """A title such as `Images` has one cell, and a line such as `File, survey.xlsx` has no images under it."""
    top = rows[:TITLE_ROWS]
    found = [at for at, row in enumerate(top) if any(heading_key(cell) in image_headings for cell in row)]
    data = next((at for at, row in enumerate(top) if _names_image(row)), len(top))
    above = [at for at in range(data) if _filled(top[at])][-1:] if data < len(top) else []
    # Whatever its words are, the row above the first image is the header if it is as wide.
    above = [at for at in above if _filled(top[at]) >= max(2, _filled(top[data]))]
    found = [at for at in found if at < data] + above or found[:1]
    return max(reversed(found), key=lambda at: _filled(top[at]), default=None)


def _text_rows(file: Path, image_headings: Collection[str], encoding: str | None) -> Iterator[list[str]]:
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
            yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except UnicodeError as error:
        raise UserError(
            f"{file} is not {encoding or 'UTF-8'} text: save it as CSV UTF-8 or .xlsx, or name its encoding, as in "
            "data.encoding=cp1252 (Excel's CSV in Western Europe and America) or data.encoding=utf-16."
        ) from error
    except csv.Error as error:
        raise UserError(f"{file} is not a table, or has a quotation mark that is never closed: {error}.") from error


def _workbook_rows(file: Path, image_headings: Collection[str]) -> Iterator[list[str]]:
    """The one visible sheet that has a column of images, or else the first."""
    sheets = {name: ([cell_text(cell) for cell in row] for row in rows) for name, rows in visible_sheets(file).items()}
    tops = {name: list(islice(rows, TITLE_ROWS)) for name, rows in sheets.items()}
    tables = [name for name, top in tops.items() if _header_row(top, image_headings) is not None]
    if len(tables) > 1:
        tables = [name for name in tables if any(map(_names_image, tops[name]))] or tables
    if len(tables) > 1:
        raise UserError(
            f"{file} has images on several sheets ({some(tables)}): save the one to use on its own, as data.path."
        )
    name = (tables or list(sheets))[0]
    return chain(tops[name], sheets[name])
