"""Recognise the layout at a path, looking into folders that only wrap it or split it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lcl_torch.data.images import SUFFIXES
from lcl_torch.data.readers import (
    camtrap,
    coco,
    cvat,
    folders,
    ilsvrc,
    in_images,
    label_studio,
    labelme,
    lists,
    object_discovery,
    table,
    unmarked,
    voc,
    yolo,
)
from lcl_torch.data.readers.files import holds_results, subfolders, with_suffix
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Rows
from lcl_torch.data.readers.sheets import TABLE_SUFFIXES
from lcl_torch.data.readers.splits import splits_among
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError

READERS: dict[str, Callable[[Path, Request], Rows]] = {
    "folders": folders.read,
    "table": table.read,
    "voc": voc.read,
    "coco": coco.read,
    "yolo": yolo.read,
    "label_studio": label_studio.read,
    "cvat": cvat.read,
    "labelme": labelme.read,
    "camtrap_dp": camtrap.read,
    "lists": lists.read,
    "cub": lists.read_cub,
    "keywords": in_images.read_keywords,
    "file_names": in_images.read_file_names,
    "ilsvrc": ilsvrc.read,
    "object_discovery": object_discovery.read,
}
# Layouts that have a file or folder to be known by, in order of precedence.
SIGNS: tuple[tuple[str, Callable[[Path], bool]], ...] = (
    ("table", table.is_ours),
    ("camtrap_dp", camtrap.recognises),
    ("ilsvrc", ilsvrc.recognises),
    ("label_studio", label_studio.recognises),
    ("coco", coco.recognises),
    ("cvat", cvat.recognises),
    ("voc", voc.recognises),
    ("yolo", yolo.recognises),
    ("cub", lists.is_cub),
    ("labelme", labelme.is_one_file),
    ("lists", lists.recognises),
    ("table", table.recognises),
    ("object_discovery", object_discovery.recognises),
)
# Layouts with a file for each image, which may lie anywhere below the folder.
SCATTERED = (("voc", voc.lies_beside_images), ("labelme", labelme.lies_beside_images))
MOST_WRAPPED = 8  # a folder with more folders than this in it is not a wrapper such as VOCdevkit


def read_layout(path: Path, request: Request) -> Rows:
    layout = request.format
    if layout == "auto" and request.class_level is not None:
        layout = "folders"
    elif layout == "auto" and (request.image_column or request.presence_column or request.group_column):
        layout = "table"
    elif layout == "auto" and request.tag_column:
        layout = "label_studio" if label_studio.recognises(path) else "table"
    if path.is_dir():
        request.files(path)  # one walk serves the folders below it too
    return _read(path, layout, request)


def _read(path: Path, layout: str, request: Request) -> Rows:
    if signed := _signed(path, layout):
        return READERS[signed](path, request)
    if layout in ("folders", "keywords", "file_names"):
        return READERS[layout](path, request)
    inner = subfolders(path)
    inner = [folder for folder in inner if not holds_results(folder)] or inner
    splits = {} if request.in_split else splits_among([folder.name for folder in inner])
    beside = layout in ("auto", "table") and with_suffix(path, *TABLE_SUFFIXES)  # as on Kaggle
    if any(_is_annotated(path / name, layout, request, strictly=bool(beside)) for name in splits):
        split = request.choose_split(splits, path)
        rows = _read(path / split, layout, replace(request, in_split=True))
        return replace(
            rows, split=splits[split] if split != request.split else split, splits=None, elsewhere=frozenset()
        )
    if len(inner) <= MOST_WRAPPED and not with_suffix(path, *SUFFIXES) and not beside:
        wrapped = [folder for folder in inner if _wraps(folder, layout, request)]
        if len(wrapped) > 1:
            raise UserError(
                f"{path} holds several data sets ({some([f.name for f in wrapped])}): pass one as data.path."
            )
        if wrapped and _filled(inner, request) == wrapped:
            return _read(wrapped[0], layout, request)
        if wrapped and not any(folders.CONTAINER.fullmatch(folder.name) for folder in inner) and layout == "auto":
            raise UserError(
                f"{path} could be a folder per class, but {wrapped[0].name} in it is a data set of its own: "
                "pass that as data.path, or pass data.format=folders."
            )
    if layout != "auto":
        return READERS[layout](path, request)
    if not path.is_dir():
        raise UserError(
            f"{path} is not a folder, a table or an annotation file of a known layout: "
            f"pass another data.path, or data.format= one of {', '.join(READERS)}."
        )
    scattered = next((name for name, recognises in SCATTERED if recognises(path, request)), None)
    return READERS[scattered](path, request) if scattered else unmarked.read(path, request)


def _signed(path: Path, layout: str) -> str | None:
    return next((name for name, recognises in SIGNS if layout in ("auto", name) and recognises(path)), None)


def _is_annotated(folder: Path, layout: str, request: Request, strictly: bool = False) -> bool:
    """Whether a split's folder has annotations of its own."""
    if _signed(folder, layout) or any(layout in ("auto", name) and lies(folder, request) for name, lies in SCATTERED):
        return True
    return not strictly and layout in ("auto", "table") and bool(with_suffix(folder, *TABLE_SUFFIXES))


def _wraps(folder: Path, layout: str, request: Request) -> bool:
    """Whether a folder is a data set, holds one for each split, or holds one alone, as archives unpack."""
    inner = subfolders(folder)
    if any(_is_annotated(folder / name, layout, request) for name in splits_among([own.name for own in inner])):
        return True
    if _signed(folder, layout):
        return True
    inner = _filled(inner, request) if len(inner) <= MOST_WRAPPED else inner
    return len(inner) == 1 and _wraps(inner[0], layout, request)


def _filled(inner: list[Path], request: Request) -> list[Path]:
    """The folders that hold images: those of code or papers beside a data set do not count."""
    return inner if len(inner) == 1 else [folder for folder in inner if request.images(folder)] or inner
