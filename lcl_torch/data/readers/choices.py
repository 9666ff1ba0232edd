"""Apply `data.classes`, `data.background` and `data.ignore` to what any reader has listed."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from lcl_torch.data.listing import Listing
from lcl_torch.data.readers.doubts import BACKGROUND
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import ABSENT, PRESENT, UNKNOWN, Tags, class_key


def choose(listing: Listing, classes: Sequence[str], background: Sequence[str], ignore: Sequence[str]) -> Listing:
    tags, notes = listing.tags, list(listing.notes)
    labels = {class_key(name): label for label, name in enumerate(tags.classes)}
    roles: dict[str, str] = {}
    for setting, names in {"classes": classes, "background": background, "ignore": ignore}.items():
        for name in names:
            if roles.setdefault(class_key(name), setting) != setting:
                raise UserError(f"{name} is in both data.{roles[class_key(name)]} and data.{setting}.")
            if class_key(name) not in labels:
                near = get_close_matches(class_key(name), labels)
                have = f"did you mean {some(near)}?" if near else f"it has {some(tags.classes, 10)}."
                complaint = f"data.{setting} names {name}, which {listing.root} does not have: {have}"
                if setting == "classes":
                    raise UserError(complaint)
                notes.append(complaint)  # a validation set may well have no empty image
    roles.setdefault(BACKGROUND, "background")
    role = np.array([roles.get(key, "left out" if classes else "classes") for key in labels], dtype=str)
    if (role == "classes").all() and (tags.rest == ABSENT).all():
        return replace(listing, notes=notes)

    image, label = tags.pairs.T
    rest, said_empty = tags.rest.copy(), image[role[label] == "background"]
    rest[said_empty] = ABSENT
    rest[image[role[label] == "ignore"]] = UNKNOWN
    tagged = image[np.isin(role[label], ("classes", "left out"))]
    if len(disputed := np.intersect1d(said_empty, tagged)):
        notes.append(f"Given as empty, but also a tag, which counts: {some([listing.names[i] for i in disputed])}.")
    unseen = (rest == UNKNOWN) & ((tags.stated == ABSENT).sum(axis=1) == 0)
    unseen[tagged] = False
    skipped = listing.skipped | {listing.names[row]: "not looked at" for row in np.flatnonzero(unseen)}

    left_out = tuple(tags.classes[label] for label in np.flatnonzero(role == "left out"))
    chosen = replace(listing, left_out=left_out, tags=replace(tags, rest=rest), skipped=skipped, notes=notes)
    chosen = chosen.with_classes([tags.classes[label] for label in np.flatnonzero(role == "classes")])
    return chosen.select(_says_anything(chosen.tags))


def _says_anything(tags: Tags) -> np.ndarray:
    return np.flatnonzero(
        (tags.rest == ABSENT) | (((tags.stated == PRESENT) + (tags.stated == ABSENT)).sum(axis=1) > 0)
    )
