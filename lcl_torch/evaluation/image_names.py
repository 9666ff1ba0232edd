"""Which of the data's images another tool means by a path or an id."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress

from lcl_torch.data.dataset import Listing

Parts = tuple[str, ...]  # of a path


def match_images(given: Collection[str | int], listing: Listing) -> dict[str | int, int]:
    """Each one's position in the listing, or -1. A number is first an id, and a text first a name."""
    ids = {str(number): image for image, number in enumerate(listing.image_ids or ())}
    names, matches = _by_name({str(one) for one in given}, listing), {}
    for one in given:
        by_id, by_name = ids.get(str(one), -1), names[str(one)]
        first, second = (by_id, by_name) if isinstance(one, int) else (by_name, by_id)
        matches[one] = first if first >= 0 else second
    return matches


def _by_name(given: Collection[str], listing: Listing) -> dict[str, int]:
    """One path must be the end of the other, with or without the suffix, and fit only one image."""
    forms = [(form, image) for image, name in enumerate(listing.names) for form in _forms(name)]
    whole = _unique(forms)
    ends = _unique([(form[start:], image) for form, image in forms for start in range(1, len(form))]) | whole

    def find(path: str) -> int:
        for form in _forms(path):
            if form in ends:
                return ends[form]
            for start in range(1, len(form)):
                if form[start:] in whole:
                    return whole[form[start:]]
        return -1

    matches = {path: find(path) for path in given}
    return matches | dict.fromkeys(_from_other_folders(matches, listing), -1)


def _from_other_folders(matches: dict[str, int], listing: Listing) -> set[str]:
    """Paths that end in an image's name, but lie in another folder than the data's.

    The data may have moved, so a folder is only known to be another if it holds a different file of that name, or
    if a second folder claims the same image and agrees at least as far with the data's own path.
    """
    root, folder_of, claims = _parts(str(listing.root.absolute())), {}, defaultdict[int, set[Parts]](set)
    for path, image in matches.items():
        if image >= 0 and (folder := _parts(path)[: -len(_parts(listing.names[image]))]):
            folder_of[path] = folder
            claims[image].add(folder)

    def agreement(folder: Parts) -> int:
        shared = max(size for size in range(len(folder) + 1) if not size or folder[-size:] == root[-size:])
        return len(root) + 1 if shared == len(folder) else shared

    foreign = set[Parts]()
    for folders in (folders for folders in claims.values() if len(folders) > 1):
        second = min(len(root), sorted(map(agreement, folders))[-2])
        foreign |= {folder for folder in folders if agreement(folder) <= second}
    others = {path for path, folder in folder_of.items() if folder in foreign}
    for path in folder_of.keys() - others:
        with suppress(OSError, ValueError):  # there is no such file here
            if not filecmp.cmp(listing.root.parent / path, listing.root / listing.names[matches[path]]):
                others.add(path)
    return others


def _parts(path: str) -> Parts:
    return tuple(part for part in path.replace("\\", "/").split("/") if part not in ("", ".", ".."))


def _forms(path: str) -> list[Parts]:
    """With its suffix, and without."""
    parts = _parts(path)
    stem = parts[-1].rpartition(".")[0] if parts else ""
    return [parts, (*parts[:-1], stem)] if stem else [parts]


def _unique(pairs: list[tuple[Parts, int]]) -> dict[Parts, int]:
    counts = Counter(parts for parts, _ in pairs)
    return {parts: image if counts[parts] == 1 else -1 for parts, image in pairs}
