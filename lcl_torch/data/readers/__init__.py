"""Recognise a data set's layout and list its images, tags and ground truth."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lcl_torch.data.limits import MAX_CLASSES
from lcl_torch.data.listing import FRAMES, Listing
from lcl_torch.data.readers.assembly import assemble
from lcl_torch.data.readers.choices import choose
from lcl_torch.data.readers.class_names import with_words
from lcl_torch.data.readers.doubts import special_names, with_lists_parted
from lcl_torch.data.readers.layouts import READERS, read_layout
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.splits import split_in
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import UNKNOWN

Names = list[Any] | str | int | None  # a class may be called 7
# Settings that only some layouts can use.
OWN_SETTINGS = {
    "image_column": ("table",),
    "tag_column": ("table", "label_studio"),
    "presence_column": ("table",),
    "group_column": ("table",),
    "class_level": ("folders",),
}


@dataclass(frozen=True)
class DataSource:
    """The `data` settings: `conf/data/files.yaml` explains them."""

    path: str | None = None
    format: str = "auto"
    split: str | None = None
    root: str | None = None
    classes: Names = None
    background: Names = None
    ignore: Names = None
    image_column: str | None = None
    tag_column: str | None = None
    presence_column: str | None = None
    group_column: str | None = None
    tag_separator: str | None = None
    encoding: str | None = None
    class_level: int | None = None
    frames: int = FRAMES

    def read(self, default_split: str, drawn_only: bool = False) -> Listing:
        """`default_split` applies to layouts that have splits. With `drawn_only`, no unreviewed image is `boxed`."""
        if self.path is None:
            raise UserError("No data was given: pass data.path=PATH, or try data=demo.")
        if self.format not in ("auto", *READERS):
            raise UserError(f"data.format={self.format} is unknown: use one of {', '.join(READERS)}.")
        if self.frames < 1:
            raise UserError(f"data.frames={self.frames} is not valid: it takes a whole number above 0.")
        path, root = _existing(self.path, "path"), None if self.root is None else _existing(self.root, "root")
        if root and not root.is_dir():
            raise UserError(f"data.root {root} is not a folder.")
        request = Request(
            self.split or default_split,
            bool(self.split),
            format=self.format,
            root=root,
            classes=_names(self.classes) or (),
            background=_names(self.background),
            ignore=_names(self.ignore),
            **{name: getattr(self, name) for name in (*OWN_SETTINGS, "tag_separator", "encoding")},
        )
        rows = read_layout(path, request)
        if drawn_only:
            rest = rows.tags.rest.copy()
            rest[list(rows.unreviewed)] = UNKNOWN
            rows = replace(rows, tags=replace(rows.tags, rest=rest))
        for setting, layouts in OWN_SETTINGS.items():
            if getattr(self, setting) is not None and rows.layout not in layouts:
                wanted = "tables" if "table" in layouts else "class folders"
                raise UserError(f"data.{setting} is for {wanted}, but {path} is read as {rows.layout}.")
        rows = assemble(with_words(with_lists_parted(rows, request), request), path, request)
        if self.split and rows.split is None:
            raise UserError(f"data.split={self.split} was given, but {path} has no splits.")
        if not rows.names:
            reasons = f" that can be used ({some(sorted(set(rows.skipped.values())))})" if rows.skipped else ""
            raise UserError(f"{path} holds no images{reasons}.")
        background, ignore, notes = special_names(rows, request, learning=default_split == "train")
        listing = choose(_name_split(rows.noting(*notes), request.split), request.classes, background, ignore)
        if not listing.names:
            raise UserError(f"Every image of {path} is marked as not looked at.")
        if len(listing.tags.classes) > MAX_CLASSES:
            raise UserError(
                f"{path} has {len(listing.tags.classes):,} classes, more than the limit of {MAX_CLASSES:,}: "
                "check data.tag_column, or pick some with data.classes."
            )
        return replace(listing, frames=self.frames)


def _existing(given: str, setting: str) -> Path:
    path = Path(str(given)).expanduser().absolute()
    if not path.exists():
        raise UserError(f"data.{setting} {path} does not exist.")
    return path


def _names(given: Names) -> tuple[str, ...] | None:
    return None if given is None else tuple(map(str, given if isinstance(given, list | tuple) else [given]))


def _name_split(listing: Listing, wanted: str) -> Listing:
    """The split names the folder of an evaluation, so it is the user's word where possible, and never a path."""
    if listing.split is None or listing.split == wanted:
        return listing
    if split_in(listing.split) == (split_in(wanted) or ""):
        return replace(listing, split=wanted)
    split = re.sub(r"\W", "_", listing.split)
    return replace(listing, split=split).noting(f"There is no split {wanted}: read {split} in its place.")
