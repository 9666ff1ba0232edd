"""The three ways in which a table says what an image shows: tag names, a 0/1 column per class, a row per box."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from lcl_torch.data.readers.sheets import Column, Sheet, heading_key
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.outputs.spreadsheet import from_text
from lcl_torch.structures.tags import ABSENT, PRESENT, UNKNOWN, class_key

_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_PRINTED_LIST = re.compile(rf"\[\s*(?:{_QUOTED}[,\s]*)*\]")  # as pandas saves a column of lists
BLANK = 0
MARKS = {"": BLANK, "?": UNKNOWN, "na": UNKNOWN, "n/a": UNKNOWN, "nan": UNKNOWN}
MARKS |= dict.fromkeys(("1", "true", "yes", "y", "x", "✓"), PRESENT) | dict.fromkeys(("0", "false", "no", "n"), ABSENT)
# Columns that are not taken for classes even if they hold only 0 and 1, unless `data.classes` names them.
COUNT_HEADING = re.compile(r"(^|[ _-])(counts?|n|num|number|total|qty|quantity|amount)($|[ _.-])|count$|^#|^no\.")
OTHER_HEADINGS = {"", "id", "index", "unnamed:0", "note", "notes", "comment", "comments", "remarks", "description"}
OTHER_HEADINGS |= {"date", "time", "datetime", "timestamp", "width", "height", "url", "source", "fold", "score"}


@dataclass(frozen=True)
class Statements:
    """What the rows say. Any class that a row does not mention is absent."""

    names: list[str]
    row: np.ndarray  # [statements] int64
    code: np.ndarray  # [statements] int64, into `names`
    state: np.ndarray  # [statements] int8
    notes: list[str]


def from_tag_columns(sheet: Sheet, columns: Sequence[Column], separator: str | None) -> Statements:
    names: dict[str, int] = {}
    rows, codes = [], []
    for column in columns:
        cells = (_split(sheet, column, cell, separator or ";") for cell in column.values)
        tags = [[names.setdefault(tag, len(names)) for tag in cell] for cell in cells]
        starts = np.cumsum([0, *map(len, tags)])
        flat = np.array([code for cell in tags for code in cell], np.int64)
        by_value = csr_array((np.ones(len(flat), bool), flat, starts), shape=(len(tags), max(len(names), 1)))
        by_row = by_value[column.codes].tocoo()
        rows.append(by_row.row)
        codes.append(by_row.col)
    row, code = np.concatenate(rows), np.concatenate(codes)
    notes = [] if separator else _check_separator(sheet, list(names), row, code)
    return Statements(list(names), row, code, np.full(len(row), PRESENT, np.int8), notes)


def _split(sheet: Sheet, column: Column, cell: str, separator: str) -> list[str]:
    if cell.startswith('[{"'):
        raise UserError(
            f"{sheet.place(column.first_row(cell))} has JSON under {column.heading}, not tags: "
            "from Label Studio, export as JSON instead."
        )
    if _PRINTED_LIST.fullmatch(cell):
        tags = [quoted[1:-1] for quoted in re.findall(_QUOTED, cell)]
    else:
        tags = from_text(cell).replace("\n", separator).split(separator)
    return [tag for tag in map(str.strip, tags) if tag]


def _check_separator(sheet: Sheet, names: list[str], row: np.ndarray, code: np.ndarray) -> list[str]:
    """`dog, cat` could be two tags and `crane, bird` one. Where the parts are tags themselves, the user must say."""
    known, doubtful = set(map(class_key, names)), []
    for at, name in enumerate(names):
        for mark in ",|/ ":
            are_tags = [class_key(part) in known for part in name.split(mark)]
            if len(are_tags) > 1 and mark in ",|" and any(are_tags):
                raise UserError(
                    f"{sheet.place(int(row[code == at].min()))} has {name!r}: pass data.tag_separator='{mark}' "
                    "if these are several tags, or data.tag_separator=';' if it is one."
                )
            if len(are_tags) > 1 and (mark in ",|" or all(are_tags)):
                doubtful.append(repr(name))
                break
    return [f"Taken as one class each: {some(doubtful)}. Set data.tag_separator if they are lists."] if doubtful else []


def class_columns(sheet: Sheet, others: Sequence[int], classes: Sequence[str]) -> list[int]:
    """Those of the remaining columns that must be 0/1 columns if the table is to be understood."""
    wanted = set(map(class_key, classes))
    keys = {at: class_key(sheet.headings[at]) for at in others}
    if wanted and wanted <= set(keys.values()):
        return [at for at in others if keys[at] in wanted]
    return [at for at in others if heading_key(keys[at]) not in OTHER_HEADINGS and not COUNT_HEADING.search(keys[at])]


def from_class_columns(sheet: Sheet, columns: Sequence[Column], classes: Sequence[str]) -> Statements:
    """Where zeros are written, an empty cell is unknown; where only the ones are marked, it is absent."""
    named = set(map(class_key, classes))
    marks = [
        np.array([_mark(sheet, column, value, class_key(column.heading) in named) for value in column.values], np.int8)
        for column in columns
    ]
    blank = UNKNOWN if any(ABSENT in own for own in marks) else ABSENT
    notes = []
    if blank == UNKNOWN and (gaps := [c.heading for c, own in zip(columns, marks, strict=True) if BLANK in own]):
        notes.append(f"Empty cells are taken as unknown, not as 0, in the columns {some(gaps)}.")
    states = np.stack([np.where(own == BLANK, blank, own)[c.codes] for c, own in zip(columns, marks, strict=True)], 1)
    row, code = np.nonzero(states != ABSENT)
    return Statements([column.heading for column in columns], row, code, states[row, code], notes)


def _mark(sheet: Sheet, column: Column, value: str, named: bool) -> int:
    """A count stands for presence only in a column that the user has named as a class."""
    text = re.sub(r"(?<=\d)([.,]0+)?(e\+?0+)?$", "", class_key(value), count=1)
    if text in MARKS:
        return MARKS[text]
    if named and text.isdecimal():
        return PRESENT if int(text) else ABSENT
    raise UserError(
        f"{sheet.place(column.first_row(value))} has {value[:60]!r} under {column.heading}, which is not 0 or 1: "
        "name the column of tags with data.tag_column=NAME, or a column for each class with data.classes=[A,B]."
    )


def box_corners(sheet: Sheet, columns: Sequence[Column]) -> np.ndarray:
    """[rows, 4] float32, NaN in the rows that have no box."""

    # 12,125 could be thousands, unless other cells show that the comma is the decimal mark.
    commas = any(re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", value) for c in columns for value in c.values if "," in value)

    def number(column: Column, value: str) -> float:
        with suppress(ValueError):
            if abs(result := float(from_text(value.replace(",", ".") if commas else value))) < 1e9:
                return result
        place = sheet.place(column.first_row(value))
        raise UserError(f"{place} has {value[:60]!r} under {column.heading}, which is not a number of pixels.")

    numbers = (np.array([number(c, v) if v else np.nan for v in c.values], np.float32)[c.codes] for c in columns)
    corners = np.stack(list(numbers), axis=1)
    lacking = np.isnan(corners)
    if len(partial := np.flatnonzero(lacking.any(axis=1) & ~lacking.all(axis=1))):
        raise UserError(f"{sheet.place(int(partial[0]))} has only some of a box's four numbers.")
    return np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def from_box_classes(column: Column) -> Statements:
    """One class in a cell, whatever is in its name."""
    filled = np.array([bool(value) for value in column.values], bool)
    row = np.flatnonzero(filled[column.codes])
    names = [from_text(value) for value in column.values if value]
    return Statements(names, row, (filled.cumsum() - 1)[column.codes[row]], np.full(len(row), PRESENT, np.int8), [])
