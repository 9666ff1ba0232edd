"""Recognise the layout at a path, looking into folders that only wrap it or split it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lcl_torch.data.dataset import Listing
from lcl_torch.data.images import SUFFIXES, list_images
from lcl_torch.data.readers import coco, folders, ilsvrc, label_studio, object_discovery, table, voc, yolo
from lcl_torch.data.readers.files import child_named, subfolders, with_suffix
from lcl_torch.data.readers.request import Request, split_kind
from lcl_torch.data.readers.sheets import TABLE_SUFFIXES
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
    listing = _read(path, layout, request)
    if layout != "auto" or listing.layout != "folders":
        return listing
    # Folder names are the last resort. Where they say nothing, the classes were meant to come from a file.
    homes = (path, child_named(path, "annotations") or path)
    unread = [file for home in homes for file in with_suffix(home, *TABLE_SUFFIXES, ".json", ".yaml", ".yml", ".xml")]
    if not unread:
        return listing
    if all(name.lower() in voc.IMAGE_FOLDERS or split_kind(name) for name in listing.tags.classes):
        raise UserError(
            f"{path} has no class folders, and {unread[0].name} was not recognised: "
            "pass the file that holds the tags as data.path, or pass data.format=folders."
        )
    note = f"Classes come from folder names; to read {unread[0].name} instead, pass it as data.path."
    return replace(listing, notes=[*listing.notes, note])


def _read(path: Path, layout: str, request: Request) -> Listing:
    if signed := _signed(path, layout):
        return READERS[signed](path, request)
    inner = subfolders(path)
    splits = {folder.name: folder for folder in inner if split_kind(folder.name)}
    if not request.in_split and _is_split(inner):
        split = request.choose_split(splits, path)
        listing = _read(splits[split], layout, replace(request, in_split=True))
        return replace(_seen_from(path, listing, request), split=split)
    if layout != "folders" and len(inner) <= MOST_WRAPPED and not with_suffix(path, *SUFFIXES):
        wrapped = [folder for folder in inner if _wraps(folder, layout)]
        if len(wrapped) > 1:
            raise UserError(
                f"{path} holds several data sets ({some([f.name for f in wrapped])}): pass one as data.path."
            )
        if wrapped and len(inner) == 1:
            return _seen_from(path, _read(wrapped[0], layout, request), request)
        if wrapped and layout == "auto":
            raise UserError(
                f"{path} could be a folder per class, but {wrapped[0].name} in it is a data set of its own: "
                "pass that as data.path, or pass data.format=folders."
            )
    if layout != "auto":
        return READERS[layout](path, request)
    if not path.is_dir():
        raise UserError(f"{path} is not a folder, a table, a COCO or Label Studio .json or a YOLO .yaml.")
    if len(inner) == 1 and not with_suffix(path, *SUFFIXES) and _is_no_class(inner[0]):
        return _seen_from(path, _read(inner[0], layout, request), request)
    return READERS["voc" if voc.lies_beside_images(path) else "folders"](path, request)


def _signed(path: Path, layout: str) -> str | None:
    return next((name for name, recognises in SIGNS if layout in ("auto", name) and recognises(path)), None)


def _is_split(inner: list[Path]) -> bool:
    """One folder called train that holds images, or lies among other folders of images, is a class: the vehicle."""
    splits = [folder for folder in inner if split_kind(folder.name)]
    if len(splits) != 1:
        return bool(splits)
    others = (folder for folder in inner if folder not in splits)
    return bool(_signed(splits[0], "auto") or (subfolders(splits[0]) and not any(map(list_images, others))))


def _wraps(folder: Path, layout: str) -> bool:
    """A lone folder in a folder, as archives unpack, is followed one step further."""
    inner = subfolders(folder)
    return bool(_signed(folder, layout) or (len(inner) == 1 and _signed(inner[0], layout)))


def _is_no_class(folder: Path) -> bool:
    """Whether a lone folder of folders only holds the classes or the splits."""
    inner, plain = subfolders(folder), (*voc.IMAGE_FOLDERS, "data", "dataset", folder.parent.name.lower())
    return bool(inner) and not with_suffix(folder, *SUFFIXES) and (folder.name.lower() in plain or _is_split(inner))


def _seen_from(path: Path, listing: Listing, request: Request) -> Listing:
    """Names are relative to the folder that the user gave."""
    if request.root or not listing.root.is_relative_to(path):
        return listing
    prefix = "".join(f"{part}/" for part in listing.root.relative_to(path).parts)
    names = [name if name.startswith("/") else prefix + name for name in listing.names]
    skipped = {prefix + name: reason for name, reason in listing.skipped.items()}
    return replace(listing, root=path, names=names, skipped=skipped)
