"""From what a reader lists to the images and tags that a run works on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from lcl_torch.data.copies import merge_copies
from lcl_torch.data.images import Images
from lcl_torch.data.summary import describe, tag_notes
from lcl_torch.data.survey import MISSING, Skipped, survey
from lcl_torch.data.truth import fit_to_images, once_per_image, size_notes
from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.progress import say
from lcl_torch.structures.boxes import GroundTruth
from lcl_torch.structures.tags import ABSENT, UNKNOWN, Tags, class_key


@dataclass(frozen=True)
class Listing:
    """What a reader found, before any image is opened."""

    layout: str
    root: Path
    names: list[str]  # image files, relative to the root
    tags: Tags
    truth: GroundTruth | None = None
    protocol: str = "voc"  # how AP is computed on `truth`: voc07, voc, coco or ilsvrc
    split: str | None = None
    skipped: Skipped = field(default_factory=dict)
    scanned: bool = False  # whether any new file or folder below the root would be read as data
    fractional: bool = False  # whether `truth` is in fractions of each image's width and height
    sizes: np.ndarray | None = None  # [images, 2] int64: width and height as annotated, or zeros
    image_ids: list[int] | None = None  # the numbers by which other tools' detections name each image
    class_ids: dict[int, str] | None = None  # and each class
    left_out: tuple[str, ...] = ()  # classes that `data.classes` did not pick
    notes: list[str] = field(default_factory=list)  # sentences about what the user may not have meant


class DataReader(Protocol):
    """The `data` settings."""

    def read(self, default_split: str) -> Listing:
        """`default_split` applies to layouts that have splits, unless the settings name another."""


@dataclass(frozen=True)
class Dataset:
    images: Images
    tags: Tags
    truth: GroundTruth | None
    protocol: str
    skipped: Skipped
    notes: list[str] = field(default_factory=list)  # the summary's warnings
    copies: dict[str, str] = field(default_factory=dict)  # a file's name, and the image that it was merged with
    left_out: tuple[str, ...] = ()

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


def open_dataset(listing: Listing, engine: Engine, cache: Path | None = None) -> Dataset:
    """Drop unreadable images, and order the rest by content so that no result depends on file names or layout.

    Where there are classes, copies of an image with different tags become one, and a summary is printed.
    """
    sources = [str(listing.root / name) for name in listing.names]
    images, rows, unreadable = survey(listing.names, sources, engine, cache)
    if not len(images):
        name, reason = next(iter(unreadable.items()))
        hint = "; if they lie elsewhere, pass data.root=FOLDER" if reason == MISSING and listing.tags.classes else ""
        raise UserError(f"None of the {len(unreadable)} images of {listing.root} can be read ({name}: {reason}){hint}.")
    order = np.lexsort((images.names, images.digests))
    images, rows = images.select(order), rows[order]
    position = np.full(len(listing.names), -1)
    position[rows] = np.arange(len(rows))
    truth, notes = listing.truth, list(listing.notes)
    if truth is not None:
        notes += size_notes(images, None if listing.sizes is None else listing.sizes[rows])
        truth, box_notes = fit_to_images(truth.renumbered(images=position), images, listing.fractional)
        notes += box_notes
    tags, skipped = listing.tags.select(rows), listing.skipped | unreadable
    data = Dataset(images, replace(tags, group=np.arange(len(tags))), truth, listing.protocol, skipped, notes)
    if tags.classes:
        data = _without_empty_classes(_without_copies(replace(data, tags=tags, left_out=listing.left_out)))
        data = replace(data, notes=data.notes + tag_notes(data.tags))
        say(describe(listing, data), engine.progress)
    return data


def _without_copies(data: Dataset) -> Dataset:
    """A merged image has the first of its names."""
    names, notes = data.images.names, list(data.notes)
    into, tags = merge_copies(data.images, data.tags)
    kept = np.unique(into, return_index=True)[1]
    copies = {names[row]: names[kept[into[row]]] for row in np.setdiff1d(np.arange(len(names)), kept)}
    said_empty = (np.diff(data.tags.stated.indptr) == 0) & (data.tags.rest == ABSENT)
    if disputed := [names[row] for row in np.flatnonzero(said_empty & np.isin(into, tags.pairs[:, 0]))]:
        notes.append(f"Given as empty, but a copy has a tag, which counts: {some(disputed)}.")
    truth = None if data.truth is None else once_per_image(data.truth, into)
    return replace(data, images=data.images.select(kept), tags=tags, truth=truth, notes=notes, copies=copies)


def _without_empty_classes(data: Dataset) -> Dataset:
    """Annotation files often declare classes that they never use."""
    used = [data.tags.classes[label] for label in np.unique(data.tags.pairs[:, 1])]
    unused = sorted(set(data.tags.classes) - set(used))
    if not unused:
        return data
    tags, labels = data.tags.with_classes(used)
    truth = None if data.truth is None else data.truth.renumbered(labels=labels)
    note = f"Left out {counted(len(unused), 'class', 'classes')} with no image: {some(unused)}."
    return replace(data, tags=tags, truth=truth, notes=[*data.notes, note])
