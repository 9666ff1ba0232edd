"""Recognise a data set's layout and list its images, tags and true boxes."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lcl_torch.data.dataset import Listing
from lcl_torch.data.limits import MAX_CLASSES
from lcl_torch.data.readers.choices import choose
from lcl_torch.data.readers.layouts import READERS, read_layout
from lcl_torch.data.readers.request import Request, split_kind
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError

Names = list[Any] | str | int | None  # a class may be called 7
TABLE_SETTINGS = ("image_column", "tag_column", "group_column", "tag_separator", "encoding")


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
    group_column: str | None = None
    tag_separator: str | None = None
    encoding: str | None = None

    def read(self, default_split: str) -> Listing:
        """`default_split` applies to layouts that have splits."""
        if self.path is None:
            raise UserError("No data was given: pass data.path=PATH, or try data=demo.")
        if self.format not in ("auto", *READERS):
            raise UserError(f"data.format={self.format} is unknown: use one of {', '.join(READERS)}.")
        path, root = _existing(self.path, "path"), None if self.root is None else _existing(self.root, "root")
        if root and not root.is_dir():
            raise UserError(f"data.root {root} is not a folder.")
        for_tables: dict[str, Any] = {name: value for name in TABLE_SETTINGS if (value := getattr(self, name))}
        wanted, classes = self.split or default_split, _names(self.classes)
        request = Request(wanted, bool(self.split), root=root, classes=classes, **for_tables)
        listing = read_layout(path, "table" if for_tables and self.format == "auto" else self.format, request)

        if for_tables and listing.layout != "table":
            raise UserError(f"data.{next(iter(for_tables))} is for tables, but {path} is read as {listing.layout}.")
        if self.split and listing.split is None:
            raise UserError(f"data.split={self.split} was given, but {path} has no splits.")
        if not listing.names:
            reasons = f" that can be used ({some(sorted(set(listing.skipped.values())))})" if listing.skipped else ""
            raise UserError(f"{path} holds no images{reasons}.")
        listing = choose(_name_split(listing, wanted), classes, _names(self.background), _names(self.ignore))
        if not listing.names:
            raise UserError(f"Every image of {path} is marked as not looked at.")
        if len(listing.tags.classes) > MAX_CLASSES:
            raise UserError(
                f"{path} has {len(listing.tags.classes):,} classes, more than the limit of {MAX_CLASSES:,}: "
                "check data.tag_column, or pick some with data.classes."
            )
        return listing


def _existing(given: str, setting: str) -> Path:
    path = Path(str(given)).expanduser().absolute()
    if not path.exists():
        raise UserError(f"data.{setting} {path} does not exist.")
    return path


def _names(given: Names) -> tuple[str, ...]:
    return () if given is None else tuple(map(str, given if isinstance(given, list | tuple) else [given]))


def _name_split(listing: Listing, wanted: str) -> Listing:
    """The split names the folder of an evaluation, so it is the user's word where possible, and never a path."""
    if listing.split is None or listing.split == wanted:
        return listing
    if split_kind(listing.split) == (split_kind(wanted) or ""):
        return replace(listing, split=wanted)
    split = re.sub(r"\W", "_", listing.split)
    return replace(
        listing, split=split, notes=[*listing.notes, f"There is no split {wanted}: read {split}, the only one."]
    )
