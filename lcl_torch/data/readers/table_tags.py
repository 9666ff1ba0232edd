"""The three ways in which a table says what an image shows: tag names, a 0/1 column per class, a row per box."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from scipy.sparse import csr_array

from lcl_torch.data.cells import from_text
from lcl_torch.data.readers.sheets import Column, Sheet, heading_key
from lcl_torch.data.wording import list_setting, some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import ABSENT, PRESENT, UNKNOWN, class_key

_LIST = re.compile(r"""\[(.*)\]|c?\((\s*['"].*)\)|\{(\s*'[^:]*)\}""", re.DOTALL)  # as Python, NumPy and R print one
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|((?<![^\s,])-?[\d.]+(?![^\s,])(?!\s+[^\d\s,-])|[^,'"\s][^,]*)""")
_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])|Err:\d+|<NA>")  # what a spreadsheet shows where a formula failed
BLANK, MINUS_ONE = 0, -1
MARKS = {"": BLANK, "-1": MINUS_ONE} | dict.fromkeys(("?", "na", "n/a", "nan", "null", "unknown", "unsure"), UNKNOWN)
MARKS |= dict.fromkeys(("1", "true", "yes", "y", "x", "✓", "present", "positive", "detected", "seen"), PRESENT)
MARKS |= dict.fromkeys(("0", "false", "no", "n", "absent", "negative"), ABSENT)
MARKS |= {f"not {word}": ABSENT for word in ("present", "detected", "seen")}
# Columns that are seldom classes, even if they hold only 0 and 1.
COUNT_HEADING = re.compile(
    r"(^|[ _-])(counts?|total|qty|quantity|amount)($|[ _.-])|count$|^#|^no\.|^(n|num|number)($|_| of)"
)
OTHER_HEADINGS = {"note", "notes", "comment", "comments", "remarks", "description", "date", "time", "datetime"}
OTHER_HEADINGS |= {
    "timestamp",
    "width",
    "height",
    "url",
    "source",
    "fold",
    "kfold",
    "score",
    "confidence",
    "sex",
    "age",
    "patientid",
}
INDEX_HEADINGS = {"", "id", "index", "unnamed:0"}


@dataclass(frozen=True)
class Statements:
    """What the rows say."""

    names: list[str]
    row: np.ndarray  # [statements] int64
    code: np.ndarray  # [statements] int64, into `names`
    state: np.ndarray  # [statements] int8
    columns: Sequence[int] = ()  # that were used
    rest: int = ABSENT  # the state of a class that a row does not mention
    unseen: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # rows with an error in place of a tag
    notes: Sequence[str] = ()


def from_tag_columns(sheet: Sheet, places: Sequence[int], separator: str | None) -> Statements:
    names: dict[str, int] = {}
    rows, codes, unseen = [], [], []
    for column in (sheet.columns[at] for at in places):
        failed = _failed(column)
        cells = (
            [] if bad else _split(sheet, column, cell, separator)
            for cell, bad in zip(column.values, failed, strict=True)
        )
        tags = [[names.setdefault(tag, len(names)) for tag in cell] for cell in cells]
        starts = np.cumsum([0, *map(len, tags)])
        flat = np.array([code for cell in tags for code in cell], np.int64)
        by_value = csr_array((np.ones(len(flat), bool), flat, starts), shape=(len(tags), max(len(names), 1)))
        by_row = by_value[column.codes].tocoo()
        rows.append(by_row.row)
        codes.append(by_row.col)
        unseen.append(np.flatnonzero(failed[column.codes]))
    row, code = np.concatenate(rows), np.concatenate(codes)
    state = np.full(len(row), PRESENT, np.int8)
    return Statements(list(names), row, code, state, places, unseen=np.concatenate(unseen))


def _failed(column: Column) -> np.ndarray:
    """[values] bool: whether it is an error in place of a tag."""
    return np.array([bool(_ERROR.fullmatch(cell)) for cell in column.values])


def _split(sheet: Sheet, column: Column, cell: str, separator: str | None) -> list[str]:
    if chosen := re.fullmatch(r'\{\s*"choices"\s*:\s*(\[.*\])\s*\}', cell):  # as Label Studio has several
        cell = chosen[1]
    if re.match(r"""\[?\s*\{\s*["'][^"']*["']\s*:|\[\s*\[|\{\}""", cell):
        raise UserError(
            f"{sheet.place(column.first_row(cell))} has nested data under {column.heading}, not tags: name another "
            "column with data.tag_column, or export the annotations in another layout."
        )
    if listed := _LIST.fullmatch(cell):
        tags = ["".join(item) for item in _ITEM.findall("".join(filter(None, listed.groups())))]
        with suppress(ValueError):  # JSON has escapes of its own
            tags = list(map(str, json.loads(cell)))
    else:
        tags = re.split(rf"[\r\n]|{re.escape(separator)}" if separator else r"[\r\n;|]", from_text(cell))
    return [re.sub(r"^(-?\d+)(\.0+)?([eE]\+0+)?$", r"\1", tag) for tag in map(str.strip, tags) if tag]


def with_states(said: Statements, sheet: Sheet, at: int) -> Statements:
    """Each row says whether its tag is present. Where absences are written down, what is not written is unknown.

    A machine's confidence counts as present from one half, and as unknown below. A count of 0 is absent.
    """
    column = sheet.columns[at]
    counts = bool(COUNT_HEADING.search(class_key(column.heading)))

    def state(value: str) -> int:
        if (mark := mark_of(value)) is not None:
            return {BLANK: PRESENT, MINUS_ONE: UNKNOWN}.get(mark, mark)
        with suppress(ValueError):
            return PRESENT if float(value.replace(",", ".")) >= 0.5 else UNKNOWN
        return UNKNOWN if re.match(r"(not?|un)\b|un(cert|clear)", class_key(value)) else PRESENT  # `high`, `many`

    states = np.array(list(map(state, column.values)), np.int8)[column.codes[said.row]]
    if (states == PRESENT).all() or (counts and PRESENT not in states):  # nobody has counted
        return said
    note = f"The column {some([column.heading])} says whether each row's tag is present."
    return replace(said, state=states, rest=UNKNOWN if ABSENT in states and not counts else ABSENT, notes=[note])


def mark_of(value: str) -> int | None:
    """What a cell of a 0/1 column says; None if it is no such cell."""
    text = re.sub(r"(?<=\d)([.,]0+)?(e\+?0+)?$", "", class_key(value).replace("−", "-"), count=1)
    return UNKNOWN if _ERROR.fullmatch(value) else MARKS.get(text)


def is_marks(column: Column) -> bool:
    return all(mark_of(value) is not None for value in column.values)


def ones(column: Column) -> np.ndarray:
    """[rows] bool: where a 0/1 column says yes."""
    return np.array([mark_of(value) == PRESENT for value in column.values])[column.codes]


def class_columns(sheet: Sheet, others: Sequence[int], classes: Sequence[str]) -> list[int]:
    """Those of the remaining columns that must be 0/1 columns if the table is to be understood."""
    wanted = set(map(class_key, classes))
    keys = {at: class_key(sheet.headings[at]) for at in others}
    if wanted and wanted <= set(keys.values()):
        return [at for at in others if keys[at] in wanted]
    others = [at for at in others if heading_key(keys[at]) not in INDEX_HEADINGS]
    odd = [at for at in others if heading_key(keys[at]) in OTHER_HEADINGS or COUNT_HEADING.search(keys[at])]
    plain = [at for at in others if at not in odd]

    # An odd heading is a class after all if its ones are those of rows that would else show nothing.
    odd = [at for at in odd if is_marks(sheet.columns[at]) and ones(sheet.columns[at]).any()]
    if not odd or not plain:
        return plain
    if sheet.file.stem == "_classes":  # Roboflow writes nothing but classes
        return sorted(plain + odd)
    tagged = np.any([ones(sheet.columns[at]) for at in plain], axis=0)
    # So is a "count" that is 0 where something is shown.
    plain += [at for at in odd if COUNT_HEADING.search(keys[at]) and (tagged & ~ones(sheet.columns[at])).any()]
    odd = [at for at in odd if at not in plain and (ones(sheet.columns[at]) & ~tagged).any()]
    for at in odd:
        if (ones(sheet.columns[at]) & tagged).any():
            setting = list_setting("classes", [sheet.headings[own] for own in (*plain, at)])
            raise UserError(
                f"{sheet.file} has a 0/1 column {sheet.headings[at]}: pass {setting} "
                "if that is a class, or the same without it if not."
            )
    return sorted(plain + odd)


def from_class_columns(sheet: Sheet, places: Sequence[int], classes: Sequence[str]) -> Statements:
    """Where zeros are written, an empty cell and -1 are unknown. If only 1 and one of them occur, it is absent."""
    named, columns = set(map(class_key, classes)), [sheet.columns[at] for at in places]
    marks = [
        np.array([_mark(sheet, column, value, class_key(column.heading) in named) for value in column.values], np.int8)
        for column in columns
    ]
    seen = set(np.concatenate(marks).tolist())
    blank = UNKNOWN if ABSENT in seen else ABSENT
    minus_one = UNKNOWN if seen & {ABSENT, BLANK} else ABSENT
    notes = []
    if blank == UNKNOWN and (gaps := [c.heading for c, own in zip(columns, marks, strict=True) if BLANK in own]):
        notes.append(f"Empty cells are taken as unknown, not as 0, in the columns {some(gaps)}.")
    if MINUS_ONE in seen:
        notes.append(f"-1 is taken as {'unknown' if minus_one == UNKNOWN else 'absent, since no cell is 0 or empty'}.")
    marks = [np.select([own == BLANK, own == MINUS_ONE], [blank, minus_one], own).astype(np.int8) for own in marks]
    states = np.stack([own[column.codes] for column, own in zip(columns, marks, strict=True)], 1)
    row, code = np.nonzero(states != ABSENT)
    return Statements([column.heading for column in columns], row, code, states[row, code], places, notes=notes)


def _mark(sheet: Sheet, column: Column, value: str, named: bool) -> int:
    """A count stands for presence only in a column that the user has named as a class."""
    if (mark := mark_of(value)) is not None:
        return mark
    if named and (count := re.fullmatch(r"(\d+)([.,]0+)?", value)):
        return PRESENT if int(count[1]) else ABSENT
    way_out = (
        "write 1, 0 or ? there"
        if named
        else ("name the column of tags with data.tag_column=NAME, or a column for each class with data.classes=[A,B]")
    )
    raise UserError(
        f"{sheet.place(column.first_row(value))} has {value[:60]!r} under {column.heading}, which is not 0 or 1: "
        f"{way_out}."
    )


def box_corners(sheet: Sheet, columns: Sequence[Column], sized: bool) -> np.ndarray:
    """[rows, 4] float32, NaN in the rows that have no box. With `sized`, the last two columns are width and height."""

    # 12,125 could be thousands, unless other cells show that the comma is the decimal mark.
    commas = any(re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", value) for c in columns for value in c.values if "," in value)

    def number(column: Column, value: str) -> float:
        with suppress(ValueError):
            if abs(result := float(from_text(value.replace(",", ".") if commas else value))) < 1e9:
                return result
        place = sheet.place(column.first_row(value))
        raise UserError(f"{place} has {value[:60]!r} under {column.heading}, which is not a number of pixels.")

    numbers = (
        np.array([number(c, v) if v not in ("", "NA", "NaN", "nan") else np.nan for v in c.values], np.float32)[c.codes]
        for c in columns
    )
    corners = np.stack(list(numbers), axis=1)
    lacking = np.isnan(corners)
    if len(partial := np.flatnonzero(lacking.any(axis=1) & ~lacking.all(axis=1))):
        raise UserError(f"{sheet.place(int(partial[0]))} has only some of a box's four numbers.")
    if sized:
        corners[:, 2:] += corners[:, :2]
    return np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def from_box_classes(column: Column) -> Statements:
    """One class in a cell, whatever is in its name."""
    failed = _failed(column)
    filled = np.array([bool(value) for value in column.values], bool) & ~failed
    row = np.flatnonzero(filled[column.codes])
    names = [from_text(value) for value in compress(column.values, filled)]
    code, state = (filled.cumsum() - 1)[column.codes[row]], np.full(len(row), PRESENT, np.int8)
    return Statements(names, row, code, state, unseen=np.flatnonzero(failed[column.codes]))
