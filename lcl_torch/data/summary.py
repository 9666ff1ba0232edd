"""What was read, and what in it will hurt, told before the long work starts."""

import re
from collections import defaultdict

import numpy as np

from lcl_torch.data.listing import Listing
from lcl_torch.data.video import is_video
from lcl_torch.data.wording import counted, some
from lcl_torch.structures.tags import UNKNOWN, Tags, class_key

FEW_IMAGES = 10


def spelling_notes(tags: Tags) -> list[str]:
    by_letters = defaultdict(list)
    for name in tags.classes:
        by_letters[re.sub(r"[ _.,-]|s$", "", class_key(name))].append(name)
    alike = [" / ".join(names) for names in by_letters.values() if len(names) > 1]
    return [f"Spelled nearly alike, but taken as different classes: {some(alike)}."] if alike else []


def training_notes(tags: Tags) -> list[str]:
    if not tags.classes:
        return []
    notes = []
    shown_in = dict(zip(tags.classes, tags.images_of, strict=True))
    if few := [f"{name} ({len(images)})" for name, images in shown_in.items() if len(images) < FEW_IMAGES]:
        notes.append(f"Fewer than {FEW_IMAGES} images, so expect poor results: {some(few)}.")
    by_images = defaultdict(list)
    for name, images in shown_in.items():
        by_images[images.tobytes()].append(name)
    if twins := [" + ".join(names) for names in by_images.values() if len(names) > 1]:
        notes.append(f"Always tagged together, so tags cannot tell them apart: {some(twins)}.")
    if everywhere := [tags.classes[label] for label in np.flatnonzero(tags.absent_counts == 0)]:
        notes.append(f"No image is known to lack {some(everywhere)}, so expect boxes on images without it too.")
    return notes


def describe(listing: Listing, copies: dict[str, str]) -> str:
    tags, split = listing.tags, f", split {listing.split}" if listing.split else ""
    videos = sum(map(is_video, listing.names))
    read = " and ".join(counted(n, kind) for n, kind in ((len(tags) - videos, "image"), (videos, "video")) if n)
    noun = "file" if videos else "image"
    lines = [f"Read {read} of {listing.root} (layout {listing.layout}{split})"]
    counts = np.bincount(tags.pairs[:, 1], minlength=len(tags.classes))
    classes = [f"{tags.classes[label]} {counts[label]:,}" for label in np.argsort(-counts, kind="stable")]
    lines.append(f"  {counted(len(classes), 'class', 'classes')}: {some(classes, 30)}")
    unstated = (tags.stated != 0).sum(axis=1) < len(tags.classes)
    partly_known = ((tags.rest == UNKNOWN) & unstated) | ((tags.stated == UNKNOWN).sum(axis=1) > 0)
    empty = ~partly_known
    empty[tags.pairs[:, 0]] = False
    lines.append(f"  {counted(int(empty.sum()), noun)} with none of the classes")
    if partly_known.any():
        lines.append(f"  {counted(int(partly_known.sum()), noun)} in which some class is unknown")
    if (groups := len(np.unique(tags.group))) < len(tags):
        lines.append(f"  {counted(groups, 'group')} (copies of an image share one)")
    if listing.boxes is not None:
        unboxed = int((~listing.boxed[np.unique(tags.pairs[:, 0])]).sum())
        partly = f"; {counted(unboxed, f'tagged {noun}')} not wholly boxed" if unboxed else ""
        boxes = counted(len(listing.boxes), "ground-truth box", "ground-truth boxes")
        lines.append(f"  {boxes}, for scoring only{partly}")
    if copies:
        lines.append(f"  {counted(len(copies), 'copy', 'copies')} merged with the same image: {some(copies, 2)}")
    if listing.in_other_splits:
        lines.append(f"  {counted(listing.in_other_splits, 'file')} of other splits")
    by_reason = defaultdict(list)
    for name, reason in listing.skipped.items():
        by_reason[reason.partition(":")[0]].append(name)
    lines += [f"  {len(names):,} skipped ({reason}): {some(names, 2)}" for reason, names in by_reason.items()]
    return "\n".join(lines + [f"  Warning: {note}" for note in listing.notes])
