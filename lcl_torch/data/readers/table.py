"""A table with a column of images: which columns mean what, and the listing that they make."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from lcl_torch.data.dataset import Listing
from lcl_torch.data.readers import table_tags
from lcl_torch.data.readers.files import with_suffix
from lcl_torch.data.readers.finder import ImageFinder
from lcl_torch.data.readers.request import Request, split_kind
from lcl_torch.data.readers.sheets import TABLE_SUFFIXES, Column, Sheet, heading_key, read_sheet
from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError
from lcl_torch.outputs.spreadsheet import from_text
from lcl_torch.structures.boxes import GroundTruth
from lcl_torch.structures.tags import ABSENT, UNKNOWN, Tags, classes_of

# Each in order of preference.
TABLE_NAMES = ("tags", "labels", "annotations", "_annotations", "_classes", "boxes")
IMAGE_HEADINGS = ["image", "imagepath", "filepath", "path", "filename", "file", "imagefile", "imagename", "images"]
IMAGE_HEADINGS += ["img", "photo", "picture", "imageid"]
TAG_HEADING = re.compile(r"(tags?|labels?|class|classes|classname|category|categories|species|keywords?)\d*")
BOX_HEADINGS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"), ("left", "top", "right", "bottom"))


def _tables(path: Path, names: Sequence[str]) -> list[Path]:
    files = with_suffix(path, *TABLE_SUFFIXES)
    return next(filter(None, ([file for file in files if file.stem.lower() == name] for name in names)), [])


def recognises(path: Path) -> bool:
    """A table that was given itself, or made for this program."""
    return path.suffix.lower() in (*TABLE_SUFFIXES, ".txt") if path.is_file() else bool(_tables(path, TABLE_NAMES[:1]))


def lies_in(path: Path) -> bool:
    """A table under a name that other tools give it."""
    return bool(_tables(path, TABLE_NAMES))


def read(path: Path, request: Request) -> Listing:
    files = [path] if path.is_file() else _tables(path, TABLE_NAMES) or with_suffix(path, *TABLE_SUFFIXES)
    if len(files) != 1:
        have = f"several tables ({some([file.name for file in files])})" if files else "no table"
        raise UserError(f"{path} holds {have}: pass one as data.path.")
    image_headings = [heading_key(request.image_column)] if request.image_column else IMAGE_HEADINGS
    sheet = read_sheet(files[0], image_headings, request.encoding)
    keys = [heading_key(heading) for heading in sheet.headings]
    image_at = next(keys.index(key) for key in image_headings if key in keys)
    group_at = _named(sheet, request.group_column, "group_column")[0] if request.group_column else None
    split_at = keys.index("split") if "split" in keys else None
    sheet, split = (sheet, None) if split_at is None else _one_split(sheet, split_at, request)

    written = sheet.columns[image_at]
    if "" in written.values:
        raise UserError(f"{sheet.place(written.first_row(''))} names no image.")
    finder = ImageFinder(request.root or sheet.file.parent)
    files_of = Column.of(
        written.heading, finder.locate([from_text(name) if name[0] == "'" else name for name in written.values])
    )
    names, image = files_of.values, files_of.codes[written.codes]  # `image` is [rows]

    others = [at for at in range(len(keys)) if at not in (image_at, group_at, split_at)]
    box_at = next(([keys.index(key) for key in four] for four in BOX_HEADINGS if set(four) <= set(keys)), None)
    said, used = _statements(sheet, others, bool(box_at), request)
    classes, labels = classes_of(said.names)
    tags = _tags(classes, len(names), image[said.row], labels[said.code], said.state)
    if group_at is not None:
        tags = replace(tags, group=_groups(sheet, sheet.columns[group_at], image, names))
    truth = _truth(sheet, box_at, keys, said, image, labels) if box_at else None

    notes = finder.notes + said.notes
    if not box_at and (unused := [sheet.headings[at] for at in others if at not in used and keys[at]]):
        notes.append(f"Columns that are not used: {some(unused)}.")
    if empty := len(sheet) - int(np.count_nonzero(np.bincount(said.row))):
        notes.append(f"Taken as showing none of the classes: {counted(empty, 'row')} with no tag.")
    if split is None and (unlisted := finder.others(names)):
        notes.append(f"Not in the table, so not used: {counted(len(unlisted), 'image')} ({some(unlisted, 2)}).")
    fractional = truth is not None and bool(truth.xyxy.max() <= 1)  # as Open Images has them
    return Listing("table", finder.root, names, tags, truth, split=split, fractional=fractional, notes=notes)


def _named(sheet: Sheet, name: str, setting: str) -> list[int]:
    found = [at for at, heading in enumerate(sheet.headings) if heading and heading_key(heading) == heading_key(name)]
    if not found:
        have = some([heading for heading in sheet.headings if heading], 10)
        raise UserError(f"{sheet.file} has no column {name}: set data.{setting} to one of {have}.")
    return found


def _one_split(sheet: Sheet, at: int, request: Request) -> tuple[Sheet, str | None]:
    column = sheet.columns[at]
    splits = [split_kind(value) or value for value in column.values]
    if not request.split_given and not any(map(split_kind, splits)):
        return sheet, None
    split = request.choose_split(set(splits) - {""}, sheet.file)
    return sheet.select(np.flatnonzero((np.array(splits) == split)[column.codes])), split


def _tag_columns(sheet: Sheet, others: list[int], request: Request) -> list[int]:
    """Several if they are numbered, as in `tag 1` and `tag 2`; none if there is a column for each class."""
    if request.tag_column:
        return _named(sheet, request.tag_column, "tag_column")
    kinds: dict[str, list[int]] = {}
    for at in others:
        if match := TAG_HEADING.fullmatch(heading_key(sheet.headings[at])):
            kinds.setdefault(match[1], []).append(at)
    if len(kinds) > 1 and "tags" not in kinds:
        rivals = some([sheet.headings[columns[0]] for columns in kinds.values()])
        raise UserError(
            f"{sheet.file} has several columns that could hold the tags: set data.tag_column to one of {rivals}."
        )
    found = kinds.get("tags") or next(iter(kinds.values()), [])
    # `class 1` and `class 2` may as well be 0/1 columns.
    if len(found) > 1 and all(
        value.casefold() in table_tags.MARKS for at in found for value in sheet.columns[at].values
    ):
        return []
    return found


def _statements(
    sheet: Sheet, others: list[int], boxes: bool, request: Request
) -> tuple[table_tags.Statements, list[int]]:
    """What the rows say, and the columns that say it."""
    used = _tag_columns(sheet, others, request)
    last = max(at for at, heading in enumerate(sheet.headings) if heading)
    beyond = [column for column in sheet.columns[last + 1 :] if any(column.values)]
    if beyond and (boxes or last not in used):
        row = beyond[0].first_row(next(filter(None, beyond[0].values)))
        raise UserError(f"{sheet.place(row)} has more cells than the header: put quotation marks around its lists.")
    if used and boxes:
        return table_tags.from_box_classes(sheet.columns[used[0]]), used
    if used:  # a list that was typed without quotation marks runs on into further cells
        return table_tags.from_tag_columns(
            sheet, [sheet.columns[at] for at in used] + beyond, request.tag_separator
        ), used
    used = [] if boxes else table_tags.class_columns(sheet, others, request.classes)
    if not used:
        have = some([heading for heading in sheet.headings if heading], 10)
        raise UserError(f"{sheet.file} has no column of tags among {have}: name it with data.tag_column=NAME.")
    return table_tags.from_class_columns(sheet, [sheet.columns[at] for at in used], request.classes), used


def _tags(classes: list[str], count: int, image: np.ndarray, label: np.ndarray, state: np.ndarray) -> Tags:
    tags = Tags.from_statements(classes, np.full(count, ABSENT), image, label, state)
    blank = np.flatnonzero((tags.stated == UNKNOWN).sum(axis=1) == max(len(classes), 1))
    tags.rest[blank] = UNKNOWN  # nobody has filled in these rows yet
    return tags


def _groups(sheet: Sheet, column: Column, image: np.ndarray, names: list[str]) -> np.ndarray:
    """[images]. An image with an empty cell is a group of its own."""
    spellings, number = classes_of(column.values)
    rows = np.flatnonzero(np.array([bool(value) for value in column.values])[column.codes])
    given = number[column.codes[rows]]
    group = len(spellings) + np.arange(len(names))
    group[image[rows]] = given
    if len(clash := rows[group[image[rows]] != given]):
        raise UserError(f"{sheet.place(int(clash[0]))} and a later row give {names[image[clash[0]]]} different groups.")
    return group


def _truth(
    sheet: Sheet, box_at: list[int], keys: list[str], said: table_tags.Statements, image: np.ndarray, labels: np.ndarray
) -> GroundTruth | None:
    corners = table_tags.box_corners(sheet, [sheet.columns[at] for at in box_at])
    drawn = ~np.isnan(corners[:, 0])
    if len(nameless := np.setdiff1d(np.flatnonzero(drawn), said.row)):
        raise UserError(f"{sheet.place(int(nameless[0]))} has a box but no class.")
    difficult = np.zeros(len(corners), bool)
    if "difficult" in keys:
        column = sheet.columns[keys.index("difficult")]
        difficult = np.array([value.lower() in ("1", "true", "yes") for value in column.values])[column.codes]
    row, code = said.row[drawn[said.row]], said.code[drawn[said.row]]
    return (
        GroundTruth(*map(torch.from_numpy, (image[row], labels[code], corners[row], difficult[row])))
        if len(row)
        else None
    )
