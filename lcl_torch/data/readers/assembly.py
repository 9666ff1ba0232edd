"""From any reader's rows to a listing: choose the split, match the images, and account for every other file."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from lcl_torch.data.images import FOOTAGE_SUFFIXES, is_dead_link, suffix_of
from lcl_torch.data.readers.finder import ImageFinder, stem_of
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Rows
from lcl_torch.data.readers.splits import split_in, split_kind, split_of_path
from lcl_torch.data.video import is_video
from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError

# Files that hold neither images nor tags.
PAPERWORK = re.compile(
    r"(.*/)?((read[ _]?me|licen[cs]e|copying|citation|changelog)[^/]*|thumbs\.db|desktop\.ini"
    r"|dataset_meta\.json|[^/]*\.(md|py|sh|m|ipynb))",
    re.IGNORECASE,
)
WITH_VIDEOS = ("folders", "table", "lists", "camtrap_dp", "coco")  # the layouts that can tag a whole video


def assemble(rows: Rows, path: Path, request: Request) -> Rows:
    """`path` is `data.path`."""
    rows = _one_split(rows, request)
    finder, home = _finder(rows, request), request.root or (path if path.is_dir() else rows.root)
    if not rows.located:
        rows = _one_split(_split_by_folder(_matched(rows, finder), request), request)
    if rows.root.is_relative_to(home):
        rows = _seen_from(home, rows)
    if path.is_dir() and rows.root == path:
        return _accounted(rows, request.files(path))
    # Only the annotations were given, and who knows what else lies around them.
    return _accounted(
        rows, (finder if finder.root == rows.root else ImageFinder(rows.root, request)).beside(rows.names)
    )


def _one_split(rows: Rows, request: Request) -> Rows:
    """An image that is given no split is for training."""
    if rows.splits is None:
        return rows
    if request.split == "all" and "all" not in rows.splits:
        return replace(rows, split="all", splits=None)
    kinds = {name: split_kind(name) or name or "train" for name in set(rows.splits)}
    if not request.split_given and not any(map(split_in, kinds)):  # folds, or the names of a tool's jobs
        return replace(rows, splits=None).noting(f"Read as one, since none is named train: {some(sorted(kinds))}.")
    named = request.split in kinds and request.split != kinds[request.split]  # val2, and not all that is like val
    split = request.split if named else request.choose_split(set(kinds.values()), rows.root)
    chosen = {name for name, kind in kinds.items() if (name if named else kind) == split}
    inside = np.fromiter((name in chosen for name in rows.splits), bool, len(rows.names))
    if "" in chosen:
        rows = rows.noting(f"Taken for training: {counted(rows.splits.count(''), 'image')} with no split.")
    if odd := sorted(name for name in kinds if name and name not in chosen and not split_in(name)):
        rows = rows.noting(f"Taken as further splits, and not read: {some(odd)}.")
    others = frozenset(stem_of(rows.names[row].replace("\\", "/")) for row in np.flatnonzero(~inside))
    return replace(rows.select(np.flatnonzero(inside)), split=split, splits=None, elsewhere=others)


def _split_by_folder(rows: Rows, request: Request) -> Rows:
    """One file may name the images of `train/` and of `val/`. A `tags.csv` was made for this program, and is meant."""
    if rows.split or request.in_split or not all(map(split_of_path, rows.names)) or rows.files[0].stem == "tags":
        return rows
    splits = list(map(split_of_path, rows.names))
    training = np.flatnonzero([split_kind(split) == "train" for split in splits])
    tagged = np.isin(rows.tags.pairs[:, 0], training).any()
    return replace(rows, splits=splits) if tagged and len(training) < len(splits) else rows


def _finder(rows: Rows, request: Request) -> ImageFinder:
    """Many layouts do not record the folder that their names are relative to: take the usual one that has the most."""
    root = request.root or rows.root
    usual = [*rows.folders, *((root / rows.split, root / "images" / rows.split) if rows.split else ()), root / "images"]
    folders = [root, *(folder for folder in usual if not rows.located and folder.is_relative_to(root))]
    split = rows.split or next((split_in(file.stem) for file in rows.files[:1]), None)
    finders = [
        ImageFinder(folder, request, split) for folder in dict.fromkeys(folders) if folder == root or folder.is_dir()
    ]
    sample = rows.names[:: 1 + len(rows.names) // 1000]
    counts = [sum(finder.exists(finder.clean(name)) for name in sample) for finder in finders]
    return finders[counts.index(max(counts)) if 2 * max(counts) > len(sample) else 0]


def _matched(rows: Rows, finder: ImageFinder) -> Rows:
    """Under the names of files. Two spellings of one file become one image."""
    names = finder.locate(rows.names)
    if 2 * len(finder.ambiguous) > len(names):
        name, files = next(iter(finder.ambiguous.items()))
        raise UserError(
            f"{name} could be any of {some(files)} in {finder.root}: pass the folder that is meant as data.root."
        )
    rows = replace(rows, root=finder.root, names=names).noting(*finder.notes)
    if len(set(names)) < len(names):
        numbers: dict[str, int] = {}
        into = np.array([numbers.setdefault(name, len(numbers)) for name in names])
        rows = rows.merged(into, rows.tags.merged(into), rows.boxes and rows.boxes.renumbered(images=into))
    if finder.ambiguous:
        unsure = dict.fromkeys(finder.ambiguous, "fits several files; pass their folder as data.root")
        kept = np.flatnonzero([name not in unsure for name in rows.names])
        rows = replace(rows.select(kept), skipped=rows.skipped | unsure)
    return rows


def _seen_from(folder: Path, rows: Rows) -> Rows:
    """With names relative to a folder further up."""
    if not (prefix := "".join(f"{part}/" for part in rows.root.relative_to(folder).parts)):
        return rows
    names = [name if name.startswith("/") else prefix + name for name in rows.names]
    return replace(rows, root=folder, names=names, skipped={prefix + name: why for name, why in rows.skipped.items()})


def _accounted(rows: Rows, files: list[str]) -> Rows:
    """Each of the files is used, is of another split, or is listed as skipped."""
    root = rows.root.as_posix().rstrip("/") + "/"
    used = {*rows.names, *rows.skipped, *(file.as_posix().removeprefix(root) for file in rows.files)} if files else ()
    rest = [name for name in files if name not in used and not PAPERWORK.fullmatch(name)]
    own, skipped, others = split_in(rows.split or ""), {}, 0
    # Where other splits have lists that were not read, an image or label file with no sign of ours may be theirs.
    lists = (name for name in (*rest, *(file.name for file in rows.files)) if suffix_of(name) not in FOOTAGE_SUFFIXES)
    unread = rows.split and rows.elsewhere is None and any(split_in(name) not in (None, own) for name in lists)
    homes = {name.rpartition("/")[0] for name in rows.names} if unread else ()
    for name in rest:
        folder, _, file = name.rpartition("/")
        is_image = suffix_of(file) in FOOTAGE_SUFFIXES
        split = split_in(folder) or (None if is_image else split_in(file))
        shared = unread and not split and (folder in homes if is_image else suffix_of(file) in (".xml", ".txt"))
        listed = shared or stem_of(file) in (rows.elsewhere or ())
        if rows.split and (listed or split not in (None, own)):
            others += 1
        elif is_image and (rows.layout in WITH_VIDEOS or not is_video(file)):
            skipped[name] = "the annotations do not name it"
        elif is_dead_link(rows.root / name):
            skipped[name] = "a link that leads nowhere"
        else:
            skipped[name] = f"not an image, nor read with the layout {rows.layout}"
    return replace(rows, skipped=rows.skipped | skipped, in_other_splits=others)
