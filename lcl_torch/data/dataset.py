"""From what a reader lists to the images and tags that a run works on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from lcl_torch.data.copies import merge_copies
from lcl_torch.data.footage import Pick, as_frames, spread, survey_files
from lcl_torch.data.images import Images
from lcl_torch.data.listing import Listing
from lcl_torch.data.summary import describe, spelling_notes, training_notes
from lcl_torch.data.survey import MISSING, Skipped
from lcl_torch.data.truth import fit_to_images, once_per_image
from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError
from lcl_torch.runtime.files import printable
from lcl_torch.runtime.progress import say
from lcl_torch.structures.instances import Drawn
from lcl_torch.structures.tags import ABSENT, UNKNOWN, Tags, class_key

if TYPE_CHECKING:  # these load torch, which `lcl-check` does without
    from lcl_torch.runtime.engine import Engine
    from lcl_torch.structures.boxes import GroundTruth


class DataReader(Protocol):
    """The `data` settings."""

    def read(self, default_split: str) -> Listing:
        """`default_split` applies to layouts that have splits, unless the settings name another."""


@dataclass(frozen=True)
class Dataset:
    images: Images
    tags: Tags
    truth: "GroundTruth | None"
    protocol: str
    skipped: Skipped
    notes: list[str] = field(default_factory=list)  # the summary's warnings
    copies: dict[str, str] = field(default_factory=dict)  # a file's name, and the image that it was merged with
    left_out: tuple[str, ...] = ()
    boxed: np.ndarray | None = None  # [images] bool, as `Listing.boxed`
    drawn: Drawn = field(default_factory=dict)  # from `boxes=`: unlike `truth`, training sees these
    chosen: Drawn = field(default_factory=dict)  # examples of latent categories that a person chose: not all objects

    def select(self, rows: np.ndarray) -> "Dataset":
        """These sorted images, numbered anew."""

        def within(objects: Drawn) -> Drawn:
            return {at: objects[row] for at, row in enumerate(rows.tolist()) if row in objects}

        images = self.images.select(rows)
        names = set(images.names)
        return replace(
            self,
            images=images,
            tags=self.tags.select(rows),
            truth=None if self.truth is None else self.truth.within(rows),
            copies={copy: name for copy, name in self.copies.items() if name in names},
            boxed=None if self.boxed is None else self.boxed[rows],
            drawn=within(self.drawn),
            chosen=within(self.chosen),
        )

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """Under a model's classes, matched by name. Others are dropped; those that were left out are unknown."""
        tags, labels = self.tags.with_classes(classes)
        if len(labels) and (labels < 0).all():
            ours, theirs = (", ".join(names[:5]) for names in (self.tags.classes, classes))
            raise UserError(f"None of the data's classes ({ours}) is among the model's ({theirs}).")
        left_out = set(map(class_key, self.left_out))
        if unknown := [label for label, name in enumerate(classes) if class_key(name) in left_out]:
            tags = tags.with_state(np.dstack(np.meshgrid(np.arange(len(tags)), unknown)).reshape(-1, 2), UNKNOWN)
        return replace(self, tags=tags, truth=None if self.truth is None else self.truth.renumbered(labels=labels))


def open_dataset(
    listing: Listing, engine: "Engine", cache: Path | None = None, pick: Pick | None = None, trains: bool = True
) -> Dataset:
    """Read each file once and, where there are classes, print a summary. Frames have the tags of their video."""
    files, rows, unreadable, videos = survey_files(listing, pick or spread(listing.frames), engine, cache)
    read, files, copies = settle(listing, files, rows, unreadable, trains)
    if listing.tags.classes:
        say(describe(read, copies), engine.progress)
    read, images, copies = as_frames(read, files, copies, videos)
    return Dataset(
        images, read.tags, read.truth, read.protocol, read.skipped, read.notes, copies, read.left_out, read.boxed
    )


def settle(
    listing: Listing, images: Images, rows: np.ndarray, unreadable: Skipped, trains: bool = True
) -> tuple[Listing, Images, dict[str, str]]:
    """Drop unreadable images, and order the rest by content so that no result depends on file names or layout.

    The three arguments after `listing` are what `survey` gives. Where there are classes, copies of an image with
    different tags become one: the last result names the image that each copy was merged with.
    """
    if not len(images):
        name, reason = next(iter(unreadable.items()))
        hint = "; if they lie elsewhere, pass data.root=FOLDER" if reason == MISSING and listing.tags.classes else ""
        raise UserError(f"None of the {len(unreadable)} images of {listing.root} can be read ({name}: {reason}){hint}.")
    order = np.lexsort((images.names, images.digests))
    images, listing = images.select(order), replace(listing.select(rows[order]), skipped=listing.skipped | unreadable)
    listing = fit_to_images(listing, images.sizes)
    if not listing.tags.classes:
        return replace(listing, tags=replace(listing.tags, group=np.arange(len(images)))), images, {}
    listing, images, copies = _without_copies(listing, images)
    listing = _without_empty_classes(listing)
    advice = training_notes(listing.tags) if trains else []
    return listing.noting(*advice, *spelling_notes(listing.tags)), images, copies


def refuse_unprintable(tags: Tags, root: Path) -> None:
    if odd := next((name for name in tags.classes if printable(name) != name), None):
        raise UserError(f"The class {printable(odd)} of {root} is not named in UTF-8: rename it.")


def refuse_unlearnable(tags: Tags, root: Path) -> None:
    refuse_unprintable(tags, root)
    if not len(tags.pairs):
        raise UserError(
            f"No readable image of {root} has a tag, so there is nothing to learn: "
            "check data.path, data.split and data.background."
        )


def _without_copies(listing: Listing, images: Images) -> tuple[Listing, Images, dict[str, str]]:
    """A merged image has the first of its names."""
    names = images.names
    into, tags = merge_copies(images, listing.tags)
    kept = np.unique(into, return_index=True)[1]
    copies = {names[row]: names[kept[into[row]]] for row in np.setdiff1d(np.arange(len(names)), kept)}
    said_empty = (np.diff(listing.tags.stated.indptr) == 0) & (listing.tags.rest == ABSENT)
    if disputed := [names[row] for row in np.flatnonzero(said_empty & np.isin(into, tags.pairs[:, 0]))]:
        listing = listing.noting(f"Given as empty, but a copy has a tag, which counts: {some(disputed)}.")
    boxes = listing.boxes and once_per_image(listing.boxes, into)
    return listing.merged(into, tags, boxes), images.select(kept), copies


def _without_empty_classes(listing: Listing) -> Listing:
    """Annotation files often declare classes that they never use."""
    used = [listing.tags.classes[label] for label in np.unique(listing.tags.pairs[:, 1])]
    if not (unused := sorted(set(listing.tags.classes) - set(used))):
        return listing
    note = f"Left out {counted(len(unused), 'class', 'classes')} with no image: {some(unused)}."
    return listing.with_classes(used).noting(note)
