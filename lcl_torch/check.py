"""`lcl-check`: show what training would read. Nothing here loads torch."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from lcl_torch.data.dataset import DataReader, refuse_unlearnable, settle
from lcl_torch.data.footage import spread, survey_files
from lcl_torch.data.listing import Listing
from lcl_torch.data.summary import describe
from lcl_torch.errors import UserError
from lcl_torch.outputs import folder
from lcl_torch.outputs.manifest import Manifest
from lcl_torch.outputs.spreadsheet import write_csv
from lcl_torch.runtime.files import printable, replacing

TAGS = "tags.csv"
T = TypeVar("T")


class OneProcess:
    """In place of an `Engine`, for the survey."""

    world_size, progress = 1, True

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items

    def gather(self, value: T) -> list[T]:
        return [value]


def check(data: DataReader, out: Path | None, overwrite: bool) -> Path:
    listing = data.read("train")
    if out:
        _refuse_taken(out, listing, overwrite)
    files, rows, unreadable, _ = survey_files(listing, spread(1), OneProcess(), quick=True)
    listing, _, copies = settle(listing, files, rows, unreadable)
    print(printable(describe(listing, copies)))
    refuse_unlearnable(listing.tags, listing.root)
    if out:
        _write(listing, out)
    return out or listing.root


def _refuse_taken(out: Path, listing: Listing, overwrite: bool) -> None:
    """A `tags.csv` in the data's own folder would be read in place of the data from then on."""
    folder.keep_apart(out, "out", listing.root, listing.names, listing.scanned)
    if out.resolve() in {listing.root.resolve(), *(home.resolve() for home in {file.parent for file in listing.files})}:
        raise UserError(f"out={out} holds the data that is read: choose another folder.")
    manifest = Manifest(out)
    if manifest.files.keys() - {TAGS, folder.SKIPPED}:
        raise UserError(f"{out} holds the results of another command: choose another out.")
    manifest.refuse_foreign([TAGS, folder.SKIPPED])
    manifest.refuse_edited()
    if (out / TAGS).exists() and not overwrite:
        raise UserError(f"{out} already holds {TAGS}: choose another out, or pass overwrite=true.")


def _write(listing: Listing, out: Path) -> None:
    """Paths in `tags.csv` are relative to it, so that it can be corrected and given as `data.path`."""
    root = listing.root.resolve()
    with suppress(ValueError):  # Windows has no relative path to another drive
        root = Path(os.path.relpath(root, out.resolve()))
    tags: list[list[str]] = [[] for _ in listing.names]
    for image, label in listing.tags.pairs.tolist():
        tags[image].append(listing.tags.classes[label])
    rows = sorted(((root / name).as_posix(), ";".join(own)) for name, own in zip(listing.names, tags, strict=True))
    with replacing(out / TAGS) as file:
        write_csv(file, ("image", "tags"), rows)
    with replacing(out / folder.SKIPPED) as file:
        write_csv(file, ("image", "reason"), sorted(listing.skipped.items()))
    Manifest(out).add([TAGS, folder.SKIPPED], out)
