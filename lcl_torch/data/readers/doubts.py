"""Class names that show that a reading is probably wrong. Each is read the evident way, or refused."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Rows
from lcl_torch.data.wording import list_setting, some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import PRESENT, Tags, class_key, classes_of

BACKGROUND = "_background"  # needs no setting
EMPTY = re.compile(
    r"-+|backgrounds?|bg|blanks?|empty|none|nothing|negatives?|neg|false (trigger|positive)s?|misfires?"
    r"|(defect|flaw) free|(no|non|not|without) ?(finding|defect|flaw|damage|object|animal|detection|label|tag)(s|ive)?"
)
PERHAPS_EMPTY = re.compile(
    r"(.+ )?(good|ok|normal|healthy|free)|(good|ok|normal|healthy|no|non|not|without) .+"
    r"|clean|pass|intact|undamaged|no|false|absent"
)
UNSEEN = re.compile(
    r"\?+|-1|n/?a|nan|null|todo|tbd|unknown|unidentifi(ed|able)|un(labell?ed|tagged|sorted|classified|sure|certain)"
)
# Each as it is typed in a shell.
MARKS = {",": "','", " and ": "' and '", " ": "' '", "+": "+", "&": "'&'", "/": "/", "|": "'|'", "_": "_"}
FEW_NAMES = 12


def plain(name: str) -> str:
    """`NoCrack`, `no_crack` and `no-crack` are `no crack`."""
    words = class_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return " ".join(re.sub(r"(?<=[a-z])-|_", " ", words).split())


def sounds_empty(name: str) -> bool:
    return bool(EMPTY.fullmatch(plain(name)) or PERHAPS_EMPTY.fullmatch(plain(name)))


def _opposites(classes: Sequence[str]) -> set[str]:
    """The classes that only deny another, as `nofire` and `uncracked` do; or the lower of two answers, as 0 is."""
    keys = {class_key(name): name for name in classes}
    if keys.keys() <= {"0", "1", "-1"} or keys.keys() == {"y", "n"}:
        return {keys.get("0") or keys.get("-1") or keys.get("n", "")}
    return {keys[no + key] for key in keys for no in ("no", "non", "not", "un") if no + key in keys}


def _unboxed(rows: Rows) -> list[str]:
    """The classes in use that nobody drew a box for. One with a box is a thing, whatever it is called."""
    unboxed = (rows.tags.stated == PRESENT).sum(axis=0) > 0
    if rows.boxes:
        unboxed[rows.boxes.label] = False
    return [rows.tags.classes[label] for label in np.flatnonzero(unboxed)]


def with_lists_parted(rows: Rows, request: Request) -> Rows:
    """Part the names that are lists of tags."""
    if request.tag_separator:
        return rows if rows.layout == "table" else _parted(rows, request.tag_separator)  # tables part their own cells
    names, cells = _unboxed(rows), rows.layout in ("table", "lists")
    alone = set(map(class_key, names))
    if set(map(class_key, request.classes)) & {class_key(name) for name in names if set(name) & MARKS.keys()}:
        return rows
    for mark, typed in MARKS.items():
        parts = {name: {key for part in name.split(mark) if (key := class_key(part))} for name in names}
        lists = {name: own for name, own in parts.items() if len(own) > 1}
        if not lists:
            continue
        uses = Counter(part for own in parts.values() for part in own)
        sure = [name for name, own in lists.items() if own <= alone or all(map(str.isdecimal, own))]
        # `red fox` and `red deer` share one word. Lists share more, and have few words for their number.
        mixed = [
            name for name, own in lists.items() if sum(uses[part] > 1 for part in own) >= (1 if mark == "," else 2)
        ]
        if len(extended := [name for name, own in lists.items() if own & alone]) > max(1, len(mixed)):
            mixed = extended  # `scab rust` and `scab spot` beside `scab`
        if mark == " " and rows.species:
            mixed = []
        combined = (len(uses) <= len(names) or len(names) <= FEW_NAMES) and (
            mark == "," or 3 * len(mixed) >= len(names)
        )
        if cells and mark != "_" and len(sure) == len(lists) and (mark == "," or 10 * len(sure) >= len(names)):
            note = f"Took {some(sure, 2)} and the like for several tags; data.tag_separator=';' keeps them whole."
            return _parted(rows, mark).noting(note)
        if doubtful := mixed if cells and mark != "_" and combined else _if_common(lists, alone, len(names)):
            raise UserError(
                f"{rows.root} has tags such as {some([repr(name) for name in doubtful], 2)}: pass "
                f"data.tag_separator={typed} if these are lists of tags, or data.tag_separator=';' if each is one."
            )
    if cells and (odd := [repr(name) for name in names if "," in name or alone & set(_words(name))]):
        return rows.noting(f"Taken as one class each: {some(odd)}. Set data.tag_separator if they are lists.")
    return rows


def _words(name: str) -> list[str]:
    return class_key(name).split() if " " in name else []


def _if_common(lists: dict[str, set[str]], alone: set[str], count: int) -> list[str]:
    """Names made of other names, as `cat_dog` is, unless they are as rare as `ski mask` is in ImageNet."""
    made = [name for name, own in lists.items() if own <= alone]
    return made if 5 * len(made) >= count else []


def _parted(rows: Rows, mark: str) -> Rows:
    whole = set(rows.tags.classes) - set(_unboxed(rows)) | {BACKGROUND}
    return renamed(rows, [[name] if name in whole else name.split(mark) for name in rows.tags.classes])


def renamed(rows: Rows, names: Sequence[Sequence[str]]) -> Rows:
    """Each class gives way to its new names. Boxes take the first."""
    names = [[name for name in own if name.strip()] for own in names]
    classes, labels = classes_of([name for own in names for name in own])
    starts, stated = np.cumsum([0, *map(len, names)]), rows.tags.stated.tocoo()
    new = csr_array((np.ones(len(labels), bool), labels, starts), shape=(len(names), len(classes)))[stated.col].tocoo()
    tags = Tags.from_statements(classes, rows.tags.rest, stated.row[new.row], new.col, stated.data[new.row])
    boxes = rows.boxes and rows.boxes.renumbered(labels=np.append(labels, -1)[starts[:-1]])
    return replace(rows, tags=replace(tags, group=rows.tags.group), boxes=boxes)


def special_names(rows: Rows, request: Request, learning: bool) -> tuple[list[str], list[str], list[str]]:
    """The names that mean "nothing here", those that mean "not looked at", and notes on how they were chosen.

    Only training decides by the sound of a name. In an evaluation, the model's classes say what is one.
    """
    background, ignore = list(request.background or ()), list(request.ignore or ())
    names = [name for name in _unboxed(rows) if class_key(name) not in request.named | {BACKGROUND}]
    doubted = _opposites(rows.tags.classes) | set(filter(sounds_empty, names))
    names = [name for name in names if name in doubted or UNSEEN.fullmatch(plain(name)) or name == "0"]
    if not names:
        return background, ignore, []
    shown = np.bincount(rows.tags.pairs[:, 0], minlength=len(rows.names))
    images_of = dict(zip(rows.tags.classes, rows.tags.images_of, strict=False))
    lone = [name for name in names if 2 * (shown[images_of[name]] == 1).sum() > len(images_of[name])]
    empty = [name for name in lone if EMPTY.fullmatch(plain(name)) or name in rows.background]
    perhaps = [name for name in lone if name not in empty and name in doubted]
    unseen, notes = [name for name in names if UNSEEN.fullmatch(plain(name)) and name not in perhaps], []

    if learning and request.background is None and not request.classes:
        if perhaps:
            raise UserError(
                f'In {rows.root}, {some(perhaps)} may mean "nothing here": '
                f"pass {list_setting('background', empty + perhaps)} "
                f"if so, or {list_setting('background', empty)} if that is a class to find."
            )
        background, empty = empty, []
        notes += _taken(background, "nothing here", "background")
    if learning and request.ignore is None:
        ignore, unseen = unseen, []
        notes += _taken(ignore, "not looked at", "ignore")
    zero = ["0"] if "0" in lone and "0" not in doubted and request.background is None else []
    for setting, meaning, own in (
        ("background", "nothing here", empty + perhaps + zero),
        ("ignore", "not looked at", unseen),
    ):
        if own and not request.classes:
            notes.append(f'Taken as a class: {some(own)}. If it means "{meaning}", add it to data.{setting}.')
    return background, ignore, notes


def _taken(names: Sequence[str], meaning: str, setting: str) -> list[str]:
    return [f'Took {some(names)} to mean "{meaning}"; {list_setting(setting, [])} makes it a class.'] if names else []
