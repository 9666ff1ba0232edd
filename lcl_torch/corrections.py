"""`boxes=PATH`: match drawn boxes to the training images, and let them overrule those images' tags."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from lcl_torch.data.dataset import Dataset
from lcl_torch.data.listing import BoxRows, Listing
from lcl_torch.data.readers import DataSource, coco
from lcl_torch.data.readers.files import head, load_json, mentions, reading
from lcl_torch.data.readers.finder import stem_of
from lcl_torch.data.readers.request import Request
from lcl_torch.data.truth import fit_to_images
from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError
from lcl_torch.outputs.manifest import unedited_results
from lcl_torch.outputs.origin import original_digest
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import ABSENT, PRESENT, class_key

SCORE_COLUMN = re.compile(rb"(?i)(^|[,;\t])\W*(score|conf(idence)?)\W*([,;\t]|$)")
REVIEWED = b'"reviewed_in"'  # marks the file that `review.html` saves
FEW_EMPTIED = 5


@dataclass(frozen=True)
class Corrections:
    listing: Listing  # the images that a person has boxed in full
    digests: list[str] | None = None  # of those, in a file from `review.html`
    chosen: list[tuple[str, str, np.ndarray]] = field(default_factory=list)  # examples: a class, a digest and a box


def read_drawn(path: Path, data: Listing) -> Corrections:
    ours = path.is_file() and mentions(path, REVIEWED)
    read = _read_reviewed(path) if ours else Corrections(_read_layout(path, data))
    boxes, classes = read.listing.boxes, read.listing.tags.classes
    used = [classes[label] for label in np.unique(boxes.label)] if boxes else []
    _refuse_unknown_classes([*used, *(name for name, _, _ in read.chosen)], data, path)
    return read


def _read_reviewed(path: Path) -> Corrections:
    listing, content = coco.read(path, Request("train")), load_json(path)
    with reading(path, "a file from review.html"):
        digests = {image["file_name"].strip(): str(image["digest"]) for image in content["images"]}
        chosen = [
            (str(own["class"]), str(own["digest"]), np.array(own["xyxy"], np.float32).reshape(4))
            for own in content.get("chosen", ())
        ]
    if not digests and not chosen:
        raise UserError(f"boxes={path} holds no accepted image and no choice.")
    return Corrections(listing, [digests[name] for name in listing.names], chosen)


def _read_layout(path: Path, data: Listing) -> Listing:
    """The images lie with the boxes, or else among the data."""
    attempts: list[Listing] = []
    errors = []
    for root in (None, str(data.root)) if path.is_dir() else (str(data.root), None):
        try:
            attempts.append(DataSource(str(path), root=root).read(data.split or "train", drawn_only=True))
        except UserError as error:
            errors.append(error)
        if attempts and 2 * _on_disk(attempts[-1]) > len(attempts[-1].names):
            break
    if not attempts:
        raise UserError(f"boxes={path} cannot be read. As data.path it would give: {errors[0]}")
    listing = max(attempts, key=_on_disk)
    drawn = listing.boxed & ~_untouched(listing)
    kept = listing.select(np.flatnonzero(drawn))
    if not kept.boxes and not drawn.all():
        raise UserError(
            f"boxes={path} holds no drawn boxes. Tags are none, and nor are predictions that nobody has reviewed: "
            "boxes with a score, and results as they were written."
        )
    left = [listing.names[row] for row in np.flatnonzero(~drawn)]
    notes = [f"Not used, being unreviewed or not boxed in full: {counted(len(left), 'image')}, {some(left, 2)}."]
    return replace(kept, notes=notes if left else [])


def _on_disk(listing: Listing) -> int:
    return sum((listing.root / name).is_file() for name in listing.names)


def _untouched(listing: Listing) -> np.ndarray:
    """[images] bool: predictions that the readers cannot tell from drawn boxes."""
    if listing.layout == "table" and SCORE_COLUMN.search(head(listing.files[0]).split(b"\n")[0]):
        return np.ones(len(listing.names), bool)
    stems = {file.stem for file in unedited_results(listing.files)} if listing.layout == "yolo" else set()
    return np.array([stem_of(name) in stems for name in listing.names], bool)


def _refuse_unknown_classes(used: Iterable[str], data: Listing, path: Path) -> None:
    known = {class_key(name): name for name in (*data.tags.classes, *data.left_out)}
    if unknown := [name for name in dict.fromkeys(used) if class_key(name) not in known]:
        near = [known[key] for key in get_close_matches(class_key(unknown[0]), known)]
        hint = f"did you mean {some(near)}?" if near else f"the tags have {some(data.tags.classes, 10)}."
        raise UserError(f"boxes={path} has boxes of {some(unknown)}, with which no image is tagged: {hint}")


def with_drawn(data: Dataset, read: Corrections, root: Path, path: Path) -> tuple[Dataset, list[str]]:
    """The data with `drawn` and `chosen`, and with the tags that those imply; and what the user should know of it."""
    data, notes = _with_boxes(data, read, root, path) if read.listing.names else (data, [])
    if read.chosen and not data.drawn and {digest for _, digest, _ in read.chosen}.isdisjoint(data.images.digests):
        raise UserError(f"boxes={path} is of other images than those of {root}: check boxes, data.path and data.split.")
    return replace(data, chosen=_chosen(read, data)), notes


def _chosen(read: Corrections, data: Dataset) -> dict[int, Instances]:
    """Drawn boxes say more, so their images and classes get no examples."""
    images = {digest: image for image, digest in enumerate(data.images.digests) if image not in data.drawn}
    drawn = {label for own in data.drawn.values() for label in own.labels.tolist()}
    labels = {class_key(name): label for label, name in enumerate(data.tags.classes) if label not in drawn}
    examples = defaultdict(list)
    for name, digest, box in read.chosen:
        image, label = images.get(digest), labels.get(class_key(name))
        if image is not None and label is not None and data.tags.states(np.array([image]))[0, label] == PRESENT:
            examples[image].append(Instances(box, np.array([label]), np.ones(1)))
    return {image: Instances.cat(own) for image, own in sorted(examples.items())}


def _with_boxes(data: Dataset, read: Corrections, root: Path, path: Path) -> tuple[Dataset, list[str]]:
    listing, (matches, strangers) = read.listing, _matched(read, data, root)
    if len(strangers) > len(matches) or not matches:
        raise UserError(
            f"boxes={path} is of other images than those of {root} that are trained on, such as "
            f"{some(strangers or listing.names, 3)}: check boxes, data.path and data.split."
        )
    if strangers:
        listing = listing.noting(f"Not used, being no training images: {some(strangers, 3)}.")
    rows = np.array(sorted(set(matches.values())))
    image_of = {row: image for image, row in matches.items()}
    listing = fit_to_images(listing.select(rows), data.images.sizes[[image_of[row] for row in rows]])
    each = _instances(listing.with_classes(list(data.tags.classes)).boxes, len(rows))
    drawn = {image: each[rows.searchsorted(row)] for image, row in sorted(matches.items())}
    drawn = {image: own for image, own in drawn.items() if listing.boxed[rows.searchsorted(matches[image])]}
    if not drawn:
        raise UserError(f"The boxes of boxes={path} have no area within their images.")

    images, names = np.array(list(drawn)), data.images.names
    tags = data.tags.overruled({image: own.labels for image, own in drawn.items()})
    before, after = data.tags.select(images), tags.select(images)
    emptied = np.setdiff1d(before.pairs[:, 0], after.pairs[:, 0])
    if len(emptied) > max(FEW_EMPTIED, len(np.unique(after.pairs[:, 0]))) and read.digests is None:
        raise UserError(
            f"boxes={path} lists {len(emptied):,} tagged images without a box, such as {names[images[emptied[0]]]}. "
            "That would mean that they are empty: list only the images that were boxed."
        )
    notes = list(listing.notes)
    for one, other, what in ((before, after, "no box of"), (after, before, "a box of")):
        if len(pairs := one.pairs[other.state_of(*one.pairs.T) == ABSENT]):
            cases = [f"{names[images[at]]} has {what} {tags.classes[label]}" for at, label in pairs]
            notes.append(f"The drawn boxes contradict {counted(len(cases), 'tag')}, and win: {some(cases, 3)}.")
    data = _without_untagged_classes(replace(data, tags=tags, drawn=drawn, notes=[*data.notes, *notes]))
    return data, notes


def _matched(read: Corrections, data: Dataset, root: Path) -> tuple[dict[int, int], list[str]]:
    """For each training image, its row in the listing, by content; and the names that are no file of the data."""
    digests, alike = dict(zip(data.images.names, data.images.digests, strict=True)), defaultdict(list)
    digests |= {copy: digests[name] for copy, name in data.copies.items()}
    for image, digest in enumerate(data.images.digests):
        alike[digest].append(image)
    listing, matches, strangers = read.listing, dict[int, int](), []
    in_place = listing.root == root or read.digests is not None
    for row, name in enumerate(listing.names):
        file = listing.root / name
        if read.digests:
            own = read.digests[row] if read.digests[row] in alike or name not in data.copies else digests[name]
        else:
            own = (in_place and digests.get(name)) or (file.is_file() and original_digest(file)) or ""
        matches |= dict.fromkeys(alike.get(own, ()), row)
        if own not in alike and not (in_place and name in data.skipped):
            strangers.append(name)
    return matches, strangers


def _instances(boxes: BoxRows | None, count: int) -> list[Instances]:
    """A crowd, or an object that is marked difficult, teaches its class but not its box."""
    boxes = boxes or BoxRows(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 4)), np.empty(0, bool))
    boxes = boxes[boxes.image.argsort(stable=True)]
    every = Instances(boxes.xyxy, boxes.label, np.ones(len(boxes)), weights=~boxes.difficult, drawn=np.array(True))
    starts = boxes.image.searchsorted(np.arange(count + 1))
    return [every[starts[at] : starts[at + 1]] for at in range(count)]


def _without_untagged_classes(data: Dataset) -> Dataset:
    """The drawn boxes may have overruled all of a class's tags."""
    used = np.unique(data.tags.pairs[:, 1])
    if len(used) in (0, len(data.tags.classes)):
        return data
    drawn = {image: replace(own, labels=used.searchsorted(own.labels)) for image, own in data.drawn.items()}
    return replace(data.with_classes([data.tags.classes[label] for label in used]), drawn=drawn)
