"""Which of a table's columns mean what. Headings are compared as keys: see `heading_key`."""

import re
from dataclasses import dataclass

import numpy as np

from lcl_torch.data.images import FOOTAGE_SUFFIXES, suffix_of
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.sheets import Column, Sheet, heading_key
from lcl_torch.data.readers.splits import split_kind
from lcl_torch.data.readers.table_tags import is_marks, mark_of
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import ABSENT

# In order of preference.
IMAGE_HEADINGS = ["image", "imagepath", "filepath", "path", "filename", "file", "imagefile", "imagename", "images"]
IMAGE_HEADINGS += ["img", "photo", "picture", "imageid", "imgpath", "imgname", "imgid", "fname", "photoid"]
IMAGE_HEADINGS += ["idcode", "id"]
FOLDER_HEADINGS = ("relativepath", "folder", "subfolder", "directory", "dir")
TAG_HEADING = re.compile(r"(tags?|labels?|class|classes|classname|category|categories|species|keywords?)\d*")
RARER_TAG_HEADING = re.compile(
    r".*(tags?|labels?|class(es)?|categor(y|ies)|species|attributes?)(names?|ids?)?|targets?|choices?|diagnosis|dx|breed"
    r"|findings?|disease|defects?(type)?|(common|scientific)name"
)
SPECIES_HEADING = re.compile(r"species|breed|(common|scientific)name")
SPLIT_HEADING = re.compile(r"(data)?(set|split)|subset|partition|usage|phase|stage|mode|fold|traintest(split)?")
SPLIT_FLAG = re.compile(r"(istrain|(is)?(val|test|holdout))(ing|id|idation|ingimage|ingimg)?")  # `train` is a class
STATE_HEADING = re.compile(
    r"conf(idence)?|prob(ability)?|(is)?presen(t|ce)|count|(number|num|n)(of)?(individuals|animals)"
)
VAGUE_STATE_HEADING = re.compile(
    r"(occurrence)?status|state|value|answer|result|exists|(is)?(seen|visible|positive|detected|found|observed)"
)
NO_COLUMN = "none"  # as `data.presence_column`
CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"), ("left", "top", "right", "bottom"))
CORNER_AND_SIZE = (
    ("x", "y", "w", "h"),
    ("x", "y", "width", "height"),
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"),
    ("xmin", "ymin", "width", "height"),
    ("left", "top", "width", "height"),
)


@dataclass(frozen=True)
class Roles:
    """Each is a column's place in the sheet."""

    image: int
    folder: int | None  # of the image, where its name alone does not say
    group: int | None
    split: int | None
    tags: list[int]  # empty if there is a column for each class
    state: int | None  # whether the row's tag is present
    box: list[int]
    sized: bool  # whether the box's last two numbers are its width and height
    difficult: int | None
    others: list[int]


def roles_of(sheet: Sheet, request: Request) -> Roles:
    keys = dict(enumerate(map(heading_key, sheet.headings)))

    def take(places: list[int]) -> int | None:
        """The first of these columns, which then has no other role."""
        return next((at for at in places if keys.pop(at, None) is not None), None)

    group = take(_named(sheet, request.group_column, "group_column"))
    presence = request.presence_column
    state = take(_named(sheet, None if presence == NO_COLUMN else presence, "presence_column"))
    tags = _named(sheet, request.tag_column, "tag_column")
    image = take(_named(sheet, request.image_column, "image_column") or _image_columns(sheet, keys, tags))
    if image is None:
        raise UserError(f"{sheet.file} has no column of images: set data.image_column to one of {sheet.choices}.")
    wanted = set(map(heading_key, request.classes))
    free = {at: key for at, key in keys.items() if at not in tags and key not in wanted}
    bare = not any("/" in name or "\\" in name for name in sheet.columns[image].values[:100])
    folder = take(
        [at for at, key in free.items() if bare and key in FOLDER_HEADINGS and not is_marks(sheet.columns[at])]
    )
    split = take([at for at, key in free.items() if _is_split(key, sheet.columns[at])])
    four = next((four for four in (*CORNERS, *CORNER_AND_SIZE) if set(four) <= set(keys.values())), ())
    box = [next(at for at in keys if keys[at] == key) for key in four]
    if box and all(is_marks(sheet.columns[at]) for at in box) and not _tag_columns(sheet, keys):  # left, right, ...
        box = []
    difficult = take([at for at, key in keys.items() if box and key in ("difficult", "isgroupof", "iscrowd")])
    if not wanted or not wanted <= {key for at, key in keys.items() if key in wanted and is_marks(sheet.columns[at])}:
        tags = tags or _tag_columns(sheet, {at: key for at, key in keys.items() if at not in box}, bool(wanted))
    others = [at for at in keys if at not in (*tags, *box)]
    if presence is None and box:  # a detector's scores, which are never 0, are no such column
        named = (at for at in others if STATE_HEADING.fullmatch(keys[at]))
        state = next((at for at in named if ABSENT in map(mark_of, sheet.columns[at].values)), None)
    elif presence is None and len(tags) == 1:
        state = _state_column(sheet, sheet.columns[image], sheet.columns[tags[0]], others)
    elif state is not None and not tags:
        raise UserError(f"data.presence_column is for a table with a column of tags, and {sheet.file} has none.")
    others = [at for at in others if at != state]
    return Roles(image, folder, group, split, tags, state, box, four in CORNER_AND_SIZE, difficult, others)


def _named(sheet: Sheet, name: str | None, setting: str) -> list[int]:
    if not name:
        return []
    found = [at for at, heading in enumerate(sheet.headings) if heading and heading_key(heading) == heading_key(name)]
    if not found:
        raise UserError(f"{sheet.file} has no column {name}: set data.{setting} to one of {sheet.choices}.")
    return found


def _image_columns(sheet: Sheet, keys: dict[int, str], tags: list[int]) -> list[int]:
    """A column of file names comes before a column of ids, whatever their headings are."""
    known = sorted((at for at in keys if keys[at] in IMAGE_HEADINGS), key=lambda at: IMAGE_HEADINGS.index(keys[at]))
    files = [at for at in keys if any(suffix_of(name) in FOOTAGE_SUFFIXES for name in sheet.columns[at].values[:3])]
    files = [at for at in files if at not in tags and not re.search("mask|thumb|url", keys[at])]
    return [at for at in known if at in files] + files + known


def _is_split(key: str, column: Column) -> bool:
    if SPLIT_FLAG.fullmatch(key):
        return is_marks(column)
    kinds = set(map(split_kind, filter(None, column.values[:20])))
    return key == "split" or (None not in kinds and len(kinds) >= (1 if SPLIT_HEADING.fullmatch(key) else 2))


def _tag_columns(sheet: Sheet, keys: dict[int, str], classes_named: bool = False) -> list[int]:
    """Several if they are numbered, as in `tag 1` and `tag 2`; none if there is a column for each class."""
    kinds: dict[str, list[int]] = {}
    for at, key in keys.items():
        if match := TAG_HEADING.fullmatch(key):
            kinds.setdefault(match[1], []).append(at)
    if not kinds:
        kinds = {
            key: [at]
            for at, key in keys.items()
            if RARER_TAG_HEADING.fullmatch(key) and not is_marks(sheet.columns[at])
        }
        if classes_named and sum(is_marks(sheet.columns[at]) for at in keys) > 1:
            return []
    if len(kinds) > 1 and "tags" not in kinds:
        kinds = _words_for_numbers(sheet, kinds)
    if len(kinds) > 1 and "tags" not in kinds:
        rivals = some([sheet.headings[columns[0]] for columns in kinds.values()])
        raise UserError(
            f"{sheet.file} has several columns that could hold the tags: set data.tag_column to one of {rivals}."
        )
    found = kinds.get("tags") or next(iter(kinds.values()), [])
    # `class 1` and `class 2` may as well be 0/1 columns.
    return [] if len(found) > 1 and all(is_marks(sheet.columns[at]) for at in found) else found


def _words_for_numbers(sheet: Sheet, kinds: dict[str, list[int]]) -> dict[str, list[int]]:
    """The one column in words, if the others only number it, as `label` may, or hold 0 and 1."""
    columns = {kind: sheet.columns[places[0]] for kind, places in kinds.items()}
    words = [kind for kind, column in columns.items() if not all(map(str.isdecimal, filter(None, column.values)))]
    same = len(words) == 1 and all(
        _follows(columns[words[0]], own) or (is_marks(own) and not _follows(own, columns[words[0]]))
        for own in columns.values()
    )
    return {words[0]: kinds[words[0]]} if same else kinds


def _state_column(sheet: Sheet, image: Column, tag: Column, others: list[int]) -> int | None:
    """The one that says whether a row's tag is present, by its heading or by the shape of the table."""
    keys = {at: heading_key(sheet.headings[at]) for at in others}
    marks = [at for at in others if is_marks(sheet.columns[at]) and len(sheet.columns[at].values) > 1]
    for at, key in keys.items():
        if STATE_HEADING.fullmatch(key) or (at in marks and VAGUE_STATE_HEADING.fullmatch(key)):
            return at
    every_pair = len(tag.values) > 1 and len(sheet) == len(image.values) * len(tag.values)
    if not every_pair:  # then it must differ among an image's rows, and not be the tag as a number
        marks = [at for at in marks if not _follows(sheet.columns[at], image) and not _follows(sheet.columns[at], tag)]
    if not marks:
        return None
    key, heading = keys[marks[0]], some([sheet.headings[marks[0]]])
    if len(marks) == 1 and (every_pair or RARER_TAG_HEADING.fullmatch(key)) and not re.search("absen|miss|^no", key):
        return marks[0]
    raise UserError(
        f'{sheet.file} has a 0/1 column {heading}: pass "data.presence_column={heading}" if 0 means that the '
        f"row's tag is absent, or data.presence_column={NO_COLUMN} if every row's tag is present."
    )


def _follows(column: Column, other: Column) -> bool:
    """Whether each value of the other column always goes with the same value of this one."""
    last = np.zeros(len(other.values), column.codes.dtype)
    last[other.codes] = column.codes
    return bool((last[other.codes] == column.codes).all())
