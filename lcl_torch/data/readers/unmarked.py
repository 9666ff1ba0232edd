"""A folder with no sign of any layout. Its tags are in a file of any name, in the images, or in the folders' names."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lcl_torch.data.images import suffix_of
from lcl_torch.data.readers import folders, in_images, labelme, lists, table
from lcl_torch.data.readers.assembly import PAPERWORK, assemble
from lcl_torch.data.readers.files import head
from lcl_torch.data.readers.finder import original_name, stem_of
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Rows
from lcl_torch.data.readers.sheets import TABLE_SUFFIXES, WORKBOOK_SUFFIXES
from lcl_torch.data.readers.splits import split_in
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import class_key

TEXT_SUFFIXES = (".txt", ".lst", ".json", ".xml", ".yaml", ".yml", *TABLE_SUFFIXES)
BINARY_SUFFIXES = (".mat", ".parquet", ".arrow", ".npy", ".npz", ".pkl", ".h5", ".db", ".sqlite", ".ddb", ".numbers")
MOST_FILES = 50  # that are searched for the names of images
SAMPLE = 24  # images that are opened in search of keywords


def read(path: Path, request: Request) -> Rows:
    images, footage = request.images(request.root or path), request.footage(request.root or path)
    stems = {original_name(stem_of(name).casefold()) for name in footage}
    others = [name for name in request.files(path) if suffix_of(name) in (*TEXT_SUFFIXES, *BINARY_SUFFIXES)]
    others = [name for name in others if not PAPERWORK.fullmatch(name) and not table.is_submission(name)]
    sidecars = [name for name in others if original_name(stem_of(name).casefold()).partition(".")[0] in stems]
    singles = sorted(set(others) - set(sidecars), key=lambda name: (name.count("/"), name))[:MOST_FILES]
    naming = [path / name for name in singles if _names_images(path / name, stems, request)]

    by_folder, doubt = None, None
    try:
        by_folder = folders.read(path, request)
    except UserError as error:
        doubt = error
    telling = by_folder if by_folder and len(by_folder.tags.classes) > 1 else None
    tables, listed = list(filter(table.can_be, naming)), list(filter(lists.can_be, naming))
    if listed and all(file.suffix == ".json" for file in tables) and all(map(lists.recognises, listed)):
        tables = []  # the same lists, as JSON
    if tables or listed:
        reader = table.read_one_of if tables else lists.read_one_of
        return _by_file(tables or listed, partial(reader, home=path, request=request), telling, path, request)
    if not telling and (unread := _unread(naming, sidecars, singles, footage, by_folder)):
        raise UserError(
            f"{path} has no class folders, and {some([unread])} was not recognised: "
            "pass the file that holds the tags as data.path, or pass data.format=folders."
        )
    if telling and (drawn := [name for name in sidecars[:MOST_FILES] if labelme.is_one_file(path / name)]):
        _refuse_other_labels(labelme.read(path / drawn[0], request), telling, path)
    if images and not request.root and (by_keyword := _by_keyword(path, images, by_folder, telling, request)):
        return by_keyword
    if by_folder is None:
        raise doubt or AssertionError
    if not telling and (classes := in_images.classes_in_names([n for n in by_folder.names if split_in(n) != "test"])):
        raise UserError(
            f"The files of {path} are named like classes ({some(classes, 3)}): pass data.format=file_names if they "
            "are, or data.format=folders if all show one class."
        )
    return by_folder


def _by_file(
    files: list[Path], reader: Callable[[list[Path]], Rows], by_folder: Rows | None, path: Path, request: Request
) -> Rows:
    """Files that name the images count, unless there are class folders and the files have no tags or the same."""
    try:
        rows = reader(files)
    except UserError as error:
        if not by_folder:
            raise
        try:
            rows = reader(files[:1])
        except UserError:
            return by_folder.noting(f"Classes come from folder names, since {str(error).rstrip('.')}.")
        if _likelier(rows, by_folder, path, request) is by_folder:
            return by_folder
        raise UserError(f"{error} If the folders are the classes, pass data.format=folders.") from error
    return _likelier(rows, by_folder, path, request) if by_folder else rows


def _refuse_other_labels(drawn: Rows, by_folder: Rows, path: Path) -> None:
    """Where only some images have been annotated so far, their folders may be batches."""
    if set(map(class_key, drawn.tags.classes)) - set(map(class_key, by_folder.tags.classes)):
        raise _rivals(drawn, by_folder, path)


def _rivals(by_file: Rows, by_folder: Rows, path: Path) -> UserError:
    return UserError(
        f"The folders of {path} ({some(by_folder.tags.classes, 3)}) and {by_file.files[0].name} "
        f"({some(by_file.tags.classes, 3)}) give different classes: pass data.format=folders or "
        f"data.format={by_file.layout}."
    )


def _names_images(file: Path, stems: set[str], request: Request) -> bool:
    """Whether a file's first lines name some of the images. A workbook is taken to."""
    if file.suffix.lower() in (*WORKBOOK_SUFFIXES, *BINARY_SUFFIXES) or not file.is_file():
        return file.suffix.lower() in WORKBOOK_SUFFIXES
    text = head(file).decode(request.encoding or "utf-8-sig", "replace").replace("\0", "").casefold()
    named = {
        original_name(stem_of(word.strip()))
        for marks in (r"[,;|\t\r\n\"'<>\\]", r"[\s,;\"\\]")
        for word in re.split(marks, text)
    }
    return len(named & stems) >= min(2, len(stems) or 1) or bool(named & stems and re.search(r"\.(jpe?g|png)", text))


def _unread(naming: list[Path], sidecars: list[str], singles: list[str], images: list[str], rows: Rows | None) -> str:
    """A file that probably holds the tags, though no reader knows it."""
    nameless = rows and all(folders.CONTAINER.fullmatch(name) or split_in(name) for name in rows.tags.classes)
    suspects = [file.name for file in naming] + (sidecars if 3 * len(sidecars) >= len(images) else [])
    return next(iter(suspects + [name for name in singles if nameless or suffix_of(name) != ".txt"]), "")


def _tags_by_name(rows: Rows) -> dict[str, frozenset[int]]:
    tags: dict[str, set[int]] = {name: set() for name in rows.names}
    for image, label in rows.tags.pairs.tolist():
        tags[rows.names[image]].add(label)
    return {name: frozenset(own) for name, own in tags.items()}


def _likelier(by_file: Rows, by_folder: Rows, path: Path, request: Request) -> Rows:
    """Between a file of tags and folders that could be classes, by how the two divide the images."""
    in_file, in_folders = _tags_by_name(assemble(by_file, path, request)), _tags_by_name(by_folder)
    pairs = {(tags, in_folders[name]) for name, tags in in_file.items() if name in in_folders}
    kinds, places = len({tags for tags, _ in pairs}), len({folder for _, folder in pairs})
    if len(pairs) == kinds == places:  # they agree, so the file counts only if it says more
        splits = (by_file.splits or by_file.split) and not by_folder.splits
        words = {name for name in map(class_key, by_file.tags.classes) if not name.isdecimal()}
        renames = words - set(map(class_key, by_folder.tags.classes)) and len(in_file) >= len(in_folders)
        return by_file if pairs and (splits or renames or by_file.boxes) else by_folder
    if len(pairs) > max(kinds, places):  # the folders cut across the tags, as cameras or batches do
        return by_file
    raise _rivals(by_file, by_folder, path)


def _by_keyword(
    path: Path, images: list[str], by_folder: Rows | None, telling: Rows | None, request: Request
) -> Rows | None:
    """Photos from the web have a few stray keywords. Where many have keywords that no folder explains, they count."""
    sample = {name: in_images.keywords_of(path / name) for name in images[:: 1 + len(images) // SAMPLE]}
    classes = set(map(class_key, by_folder.tags.classes if by_folder else ()))
    words = [own for own in sample.values() if own and classes.isdisjoint(map(class_key, own))]
    if not telling and 2 * len(words) >= len(sample):
        return in_images.read_keywords(path, request)
    if (4 * len(words) >= len(sample)) if by_folder else words:
        raise UserError(
            f"Images of {path} have keywords ({some(words[0], 3)}): pass data.format=keywords if these are the "
            "tags, or data.format=folders if the folders are the classes."
        )
    return None
