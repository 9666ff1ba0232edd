"""From what a reader lists to the images and tags that a run works on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from lcl_torch.data.boxes import TrueBoxes
from lcl_torch.data.images import Images
from lcl_torch.data.survey import Skipped, survey
from lcl_torch.data.tags import Tags
from lcl_torch.errors import UserError
from lcl_torch.runtime.engine import Engine


@dataclass(frozen=True)
class Listing:
    """What a reader found, before any image is opened."""

    layout: str
    root: Path
    names: list[str]  # image files, relative to the root
    tags: Tags
    truth: TrueBoxes | None = None
    protocol: str = "voc"  # how AP is computed on `truth`
    split: str | None = None
    skipped: Skipped = field(default_factory=dict)
    scanned: bool = False  # whether any new file or folder below the root would be read as data


class DataReader(Protocol):
    """The `data` settings."""

    def read(self, default_split: str) -> Listing:
        """`default_split` applies to layouts that have splits, unless the settings name another."""


@dataclass(frozen=True)
class Dataset:
    images: Images
    tags: Tags
    truth: TrueBoxes | None
    protocol: str
    skipped: Skipped

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """Under a model's classes, matched by name. Other classes are dropped."""
        tags, labels = self.tags.with_classes(classes)
        if len(labels) and (labels < 0).all():
            ours, theirs = (", ".join(names[:5]) for names in (self.tags.classes, classes))
            raise UserError(f"None of the data's classes ({ours}) is among the model's ({theirs}).")
        return replace(self, tags=tags, truth=None if self.truth is None else self.truth.renumbered(labels=labels))


def open_dataset(listing: Listing, engine: Engine) -> Dataset:
    """Drop unreadable images, and order the rest by content so that no result depends on file names."""
    sources = [str(listing.root / name) for name in listing.names]
    images, rows, unreadable = survey(listing.names, sources, engine)
    if not len(images):
        name, reason = next(iter(unreadable.items()))
        raise UserError(f"None of the {len(unreadable)} images of {listing.root} can be read ({name}: {reason}).")
    order = np.lexsort((images.names, images.digests))
    images, rows = images.select(order), rows[order]
    position = np.full(len(listing.names), -1)
    position[rows] = np.arange(len(rows))
    tags = listing.tags.select(rows)
    _, first, group = np.unique(tags.group, return_index=True, return_inverse=True)
    truth = None if listing.truth is None else listing.truth.renumbered(images=position)
    return Dataset(images, replace(tags, group=first[group]), truth, listing.protocol, listing.skipped | unreadable)
