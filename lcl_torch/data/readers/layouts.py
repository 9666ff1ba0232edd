"""Recognise the layout at a path, looking into folders that only wrap it or split it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lcl_torch.data.dataset import Listing
from lcl_torch.data.images import SUFFIXES
from lcl_torch.data.readers import coco, folders, ilsvrc, label_studio, object_discovery, table, voc, yolo
from lcl_torch.data.readers.files import subfolders, with_suffix
from lcl_torch.data.readers.request import Request, split_kind
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError

READERS: dict[str, Callable[[Path, Request], Listing]] = {
    "folders": folders.read,
    "table": table.read,
    "voc": voc.read,
    "coco": coco.read,
    "yolo": yolo.read,
    "label_studio": label_studio.read,
    "ilsvrc": ilsvrc.read,
    "object_discovery": lambda path, request: object_discovery.read(path, request.split),
}
# Layouts that have a file or folder to be known by, in order of precedence.
SIGNS: tuple[tuple[str, Callable[[Path], bool]], ...] = (
    ("table", table.recognises),
    ("ilsvrc", ilsvrc.recognises),
    ("label_studio", label_studio.recognises),
    ("coco", coco.recognises),
    ("voc", voc.recognises),
    ("yolo", yolo.recognises),
    ("table", table.lies_in),
    ("object_discovery", object_discovery.recognises),
)
MOST_WRAPPED = 8  # a folder with more folders than this in it is not a wrapper such as VOCdevkit


def read_layout(path: Path, layout: str, request: Request) -> Listing:
    """`layout` is one of `READERS`, or auto."""
    if signed := _signed(path, layout):
        return READERS[signed](path, request)
    inner = subfolders(path)
    splits = {folder.name: folder for folder in inner if split_kind(folder.name)}
    if not request.in_split and _is_split(splits, inner):
        split = request.choose_split(splits, path)
        listing = read_layout(splits[split], layout, replace(request, in_split=True))
        return replace(_seen_from(path, listing, request), split=split)
    if layout != "folders" and len(inner) <= MOST_WRAPPED and not with_suffix(path, *SUFFIXES):
        wrapped = [folder for folder in inner if _wraps(folder, layout)]
        if len(wrapped) > 1:
            raise UserError(
                f"{path} holds several data sets ({some([f.name for f in wrapped])}): pass one as data.path."
            )
        if wrapped and len(inner) == 1:
            return _seen_from(path, read_layout(wrapped[0], layout, request), request)
        if wrapped and layout == "auto":
            raise UserError(
                f"{path} could be a folder per class, but {wrapped[0].name} in it is a data set of its own: "
                "pass that as data.path, or pass data.format=folders."
            )
    if layout != "auto":
        return READERS[layout](path, request)
    if not path.is_dir():
        raise UserError(f"{path} is not a folder, a table, a COCO or Label Studio .json or a YOLO .yaml.")
    return READERS["voc" if voc.lies_beside_images(path) else "folders"](path, request)


def _signed(path: Path, layout: str) -> str | None:
    return next((name for name, recognises in SIGNS if layout in ("auto", name) and recognises(path)), None)


def _is_split(splits: dict[str, Path], inner: list[Path]) -> bool:
    """One folder of images called train, alone or among others, is a class: the vehicle."""
    return len(splits) > 1 or (
        len(splits) == len(inner) == 1 and bool(subfolders(inner[0]) or _signed(inner[0], "auto"))
    )


def _wraps(folder: Path, layout: str) -> bool:
    """A lone folder in a folder, as archives unpack, is followed one step further."""
    inner = subfolders(folder)
    return bool(_signed(folder, layout) or (len(inner) == 1 and _signed(inner[0], layout)))


def _seen_from(path: Path, listing: Listing, request: Request) -> Listing:
    """Names are relative to the folder that the user gave."""
    if request.root or not listing.root.is_relative_to(path):
        return listing
    prefix = "".join(f"{part}/" for part in listing.root.relative_to(path).parts)
    names = [name if name.startswith("/") else prefix + name for name in listing.names]
    skipped = {prefix + name: reason for name, reason in listing.skipped.items()}
    return replace(listing, root=path, names=names, skipped=skipped)
