"""A table with a column of images, and the rows that it gives."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lcl_torch.data.cells import from_text
from lcl_torch.data.listing import BoxRows
from lcl_torch.data.readers import table_tags
from lcl_torch.data.readers.files import with_suffix
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import LARGEST_FRACTION, Rows, group_numbers
from lcl_torch.data.readers.sheets import TABLE_SUFFIXES, Column, Sheet, heading_key, read_sheet
from lcl_torch.data.readers.splits import split_in
from lcl_torch.data.readers.table_columns import IMAGE_HEADINGS, SPECIES_HEADING, SPLIT_FLAG, Roles, roles_of
from lcl_torch.data.readers.table_tags import Statements
from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import PRESENT, UNKNOWN, Tags, class_key, classes_of

TABLE_NAMES = ("tags", "labels", "annotations", "_annotations", "_classes", "boxes")  # in order of preference


def _tables(path: Path, names: Sequence[str]) -> list[Path]:
    files = with_suffix(path, *TABLE_SUFFIXES)
    return next(filter(None, ([file for file in files if file.stem.lower() == name] for name in names)), [])


def is_ours(path: Path) -> bool:
    """A folder with a table that was made for this program."""
    return path.is_dir() and bool(_tables(path, TABLE_NAMES[:1]))


def can_be(file: Path) -> bool:
    return file.suffix.lower() in (*TABLE_SUFFIXES, ".json")


def is_submission(name: str) -> bool:
    """Kaggle's example of an answer has the shape of a table of tags."""
    return "submission" in name.rpartition("/")[2].lower()


def recognises(path: Path) -> bool:
    """A table that was given itself, or has a usual name. Beside `train.csv`, `labels.csv` may list the classes."""
    if path.is_file():
        return can_be(path) or path.suffix.lower() == ".txt"
    return bool(_tables(path, TABLE_NAMES)) and not any(
        split_in(f.stem) == "train" for f in with_suffix(path, *TABLE_SUFFIXES)
    )


def read(path: Path, request: Request) -> Rows:
    if path.is_file():
        return _read(path, path.parent, None, request)
    files = [
        path / name for name in request.files(path) if name.lower().endswith(TABLE_SUFFIXES) and not is_submission(name)
    ]
    named = _tables(path, TABLE_NAMES) if is_ours(path) or recognises(path) else []
    return read_one_of(named or [file for file in files if file.parent == path] or files, path, request)


def read_one_of(files: list[Path], home: Path, request: Request) -> Rows:
    """`files` are rivals, or a table for each split."""
    if len({split_in(file.stem) for file in files}) == 1:  # the labels, and not the metadata beside them
        files = [file for file in files if re.search("label|truth", file.stem, re.IGNORECASE)] or files
    if len(files) > 1 and sum(split_in(file.stem) == "train" for file in files) == 1:
        files = [file for file in files if split_in(file.stem)]
    file, split = request.choose_file(files, home, "table") if len(files) != 1 else (files[0], split_in(files[0].stem))
    return _read(file, home, split, request)


def _read(file: Path, home: Path, split: str | None, request: Request) -> Rows:
    """`split` is the one that the file is named for. A column of splits counts before it."""
    headings = [heading_key(request.image_column)] if request.image_column else IMAGE_HEADINGS
    sheet = read_sheet(file, headings, request.encoding)
    roles = roles_of(sheet, request)
    names, splits, image = _images(sheet, roles)  # `image` is [rows]
    said = _statements(sheet, roles, request)
    if roles.state is not None:
        said = table_tags.with_states(said, sheet, roles.state)
    classes, labels = classes_of(said.names)

    rest = np.full(len(names), said.rest)
    rest[image[said.unseen]] = UNKNOWN
    tags = Tags.from_statements(classes, rest, image[said.row], labels[said.code], said.state)
    if not roles.tags:  # a row in which every class is unknown has not been filled in
        tags.rest[np.flatnonzero((tags.stated == UNKNOWN).sum(axis=1) == max(len(classes), 1))] = UNKNOWN
    if roles.group is not None:
        tags = replace(tags, group=_groups(sheet, sheet.columns[roles.group], image, names))
    boxes = _boxes(sheet, roles, said, image, labels) if roles.box else None

    notes = list(said.notes)
    unused = (sheet.columns[at] for at in roles.others if at not in said.columns)
    if headings := [column.heading or "one with no heading" for column in unused if any(column.values)]:
        notes.append(f"Columns that are not used: {some(headings, 10)}.")
    if empty := len(sheet) - len(said.unseen) - int(np.count_nonzero(np.bincount(said.row))):
        notes.append(f"Taken as showing none of the classes: {counted(empty, 'row')} with no tag.")
    fractional = boxes is not None and bool(boxes.xyxy.max() < LARGEST_FRACTION)  # as Open Images has them
    if split and not splits:
        request.choose_split([split], file)
    details: dict[str, Any] = {
        "split": split,
        "fractional": fractional,
        "notes": notes,
        "files": (file,),
        "folders": (file.parent,),
        "species": any(SPECIES_HEADING.search(heading_key(sheet.headings[at])) for at in roles.tags),
    }
    return Rows("table", home, names, tags, boxes, splits=splits, **details)


def _images(sheet: Sheet, roles: Roles) -> tuple[list[str], list[str] | None, np.ndarray]:
    """The images' names and splits, and each row's image. Two splits may each have their own `1.jpg`."""
    written = sheet.columns[roles.image]
    if "" in written.values:
        raise UserError(f"{sheet.place(written.first_row(''))} names no image.")
    written = replace(written, values=[from_text(name) if name[0] == "'" else name for name in written.values])
    if roles.folder is not None:
        joined = sheet.columns[roles.folder].paired(written)
        written = replace(joined, values=[pair.lstrip("\0").replace("\0", "/") for pair in joined.values])
    if roles.split is None:
        return written.values, None, written.codes
    column = sheet.columns[roles.split]
    if flag := SPLIT_FLAG.fullmatch(heading_key(column.heading)):
        marked = split_in(flag[0].removeprefix("is").removesuffix("img")) or ""
        other = "test" if marked == "train" else "train"
        column = replace(column, values=[marked if table_tags.mark_of(v) == PRESENT else other for v in column.values])
    joined = replace(column, values=["" if table_tags.mark_of(v) == UNKNOWN else v for v in column.values]).paired(
        written
    )
    pairs = [pair.split("\0") for pair in joined.values]
    splits = [split for split, _ in pairs]
    return [name for _, name in pairs], splits if any(splits) else None, joined.codes


def _statements(sheet: Sheet, roles: Roles, request: Request) -> Statements:
    last = max(at for at, heading in enumerate(sheet.headings) if heading)
    beyond = [at for at in range(last + 1, len(sheet.columns)) if any(sheet.columns[at].values)]
    if any(at >= sheet.width for at in beyond) and (roles.box or last not in roles.tags):
        column = sheet.columns[beyond[-1]]
        row = column.first_row(next(filter(None, column.values)))
        raise UserError(f"{sheet.place(row)} has more cells than the header: put quotation marks around its lists.")
    if roles.tags and roles.box:
        return table_tags.from_box_classes(sheet.columns[roles.tags[0]])
    if roles.tags:
        run_on = _run_on(sheet, roles.tags, beyond, request) if last in roles.tags else []
        return table_tags.from_tag_columns(sheet, roles.tags + run_on, request.tag_separator)
    if roles.box or not (used := table_tags.class_columns(sheet, roles.others, request.classes)):
        raise UserError(f"{sheet.file} has no column of tags among {sheet.choices}: name it with data.tag_column=NAME.")
    return table_tags.from_class_columns(sheet, used, request.classes)


def _run_on(sheet: Sheet, tags: list[int], beyond: list[int], request: Request) -> list[int]:
    """Cells past the last heading are a list that was typed without quotation marks, or somebody's remarks."""
    if not beyond or request.tag_separator:
        return beyond
    known = {"", *map(class_key, table_tags.from_tag_columns(sheet, tags, None).names)}
    strange = [(sheet.columns[at], v) for at in beyond for v in sheet.columns[at].values if class_key(v) not in known]
    if strange and not request.tag_column:
        column, value = strange[0]
        raise UserError(
            f"{sheet.place(column.first_row(value))} has {value[:60]!r} under no heading: pass data.tag_separator=';' "
            f'if such cells are further tags, or "data.tag_column={sheet.headings[tags[0]]}" if they are remarks.'
        )
    return [] if strange else beyond


def _groups(sheet: Sheet, column: Column, image: np.ndarray, names: list[str]) -> np.ndarray:
    """[images]."""
    rows = np.flatnonzero(np.array([bool(value) for value in column.values])[column.codes])
    codes = np.full(len(names), len(column.values))
    codes[image[rows]] = column.codes[rows]
    group = group_numbers([*column.values, ""], codes)
    if len(clash := rows[group[image[rows]] != group_numbers([*column.values, ""], column.codes[rows])]):
        raise UserError(f"{sheet.place(int(clash[0]))} and a later row give {names[image[clash[0]]]} different groups.")
    return group


def _boxes(sheet: Sheet, roles: Roles, said: Statements, image: np.ndarray, labels: np.ndarray) -> BoxRows | None:
    corners = table_tags.box_corners(sheet, [sheet.columns[at] for at in roles.box], roles.sized)
    drawn = ~np.isnan(corners[:, 0])
    if len(nameless := np.flatnonzero(drawn & (np.bincount(said.row, minlength=len(drawn)) == 0))):
        raise UserError(f"{sheet.place(int(nameless[0]))} has a box but no class.")
    difficult = np.zeros_like(drawn) if roles.difficult is None else table_tags.ones(sheet.columns[roles.difficult])
    shown = drawn[said.row] & (said.state == PRESENT)
    row, code = said.row[shown], said.code[shown]
    return BoxRows(image[row].astype(np.int64), labels[code], corners[row], difficult[row]) or None
