"""Tell masks from photos, find the image of each, and turn it into boxes."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lcl_torch.data.images import DECODE_ERRORS, decode, suffix_of
from lcl_torch.errors import UserError

_WORD = r"(masks?|ground[ _-]?truths?|gt|labels?|annotations?|anns?|seg(mentations?|s)?|trimaps?)"
MASK_FOLDER = re.compile(rf"(.*[ _-])?{_WORD}([ _-].*|class|object)?", re.IGNORECASE)
_MASK_ENDING = re.compile(rf"[ _.-]{_WORD}([ _-]?\d+)?$", re.IGNORECASE)
MOST_COLOURS = 32  # of a mask that numbers its regions
FLAT_SHARE = 0.95  # of a black-and-white mask's pixels; the others are soft edges or JPEG's ringing
JPEG = (".jpg", ".jpeg")
SAMPLES = 3  # files opened to judge a folder


def _grey(file: Path) -> np.ndarray:
    try:
        return np.asarray(decode(str(file)).convert("L"))
    except DECODE_ERRORS as error:
        raise UserError(f"{file} is not a readable mask: {error}.") from error


def _is_black_and_white(grey: np.ndarray) -> bool:
    """White may be stored as 1 or as 255."""
    top = int(grey.max())
    return ((grey <= top // 8) | (grey >= top - top // 8)).mean() >= FLAT_SHARE and grey.min() <= top // 8


def _look_like_masks(root: Path, names: Sequence[str]) -> bool:
    try:
        greys = (_grey(root / name) for name in names[:: max(1, len(names) // SAMPLES)])
        return all(_is_black_and_white(grey) or len(np.unique(grey)) <= MOST_COLOURS for grey in greys)
    except UserError:
        return False


def all_black_and_white(root: Path, names: Sequence[str]) -> bool:
    """Whether a sample of the files is saved without loss and has only these two values."""
    sample = names[:: max(1, len(names) // SAMPLES)]
    try:
        return all(
            suffix_of(name) not in JPEG and np.unique(_grey(root / name)).tolist() in ([0, 1], [0, 255])
            for name in sample
        )
    except UserError:
        return False


def find_masks(root: Path, names: Sequence[str]) -> dict[str, str | None]:
    """The masks among these image files, each with its image, or None where that is not evident.

    A mask is known by its name or by a photo of the same name, and then by its pixels: `mask` is also a class.
    """
    stems: dict[str, str] = {}  # of each file, without an ending such as _mask
    by_stem, batches = defaultdict(list), defaultdict(list)
    for name in names:
        folder, _, file = name.rpartition("/")
        stems[name], endings = _MASK_ENDING.subn("", file.rpartition(".")[0])
        by_stem[stems[name]].append(name)
        batches[folder, suffix_of(file), bool(endings)].append(name)
    masks: list[str] = []
    for (folder, suffix, marked), batch in batches.items():
        named = marked or any(map(MASK_FOLDER.fullmatch, folder.split("/")))
        namesakes = [name for name in by_stem[stems[batch[0]]][:20] if name != batch[0]]
        if not named and (suffix in JPEG or any(len(by_stem[stems[name]]) < 2 for name in batch)):
            continue
        if _look_like_masks(root, batch) and (
            (named and namesakes)
            or not all(_look_like_masks(root, [name]) for name in namesakes or names[:: max(1, len(names) // 20)])
        ):
            masks += batch
    known = set(masks)
    return {mask: _image_of(mask, [name for name in by_stem[stems[mask]] if name not in known]) for mask in masks}


def _image_of(mask: str, namesakes: list[str]) -> str | None:
    """The one that shares the most folder names with the mask, as `test/dent` does with `ground_truth/dent`."""
    folders = set(posixpath.dirname(mask).split("/"))
    shared = [len(folders.intersection(posixpath.dirname(name).split("/"))) for name in namesakes]
    return namesakes[shared.index(max(shared))] if shared and shared.count(max(shared)) == 1 else None


def mask_boxes(file: Path, whole: bool = False) -> list[tuple[int, int, int, int]]:
    """A box around each connected region of a black-and-white mask or, with `whole`, around all the bright part."""
    from scipy import ndimage

    grey = _grey(file)
    if not whole and not _is_black_and_white(grey):
        return []
    bright = grey > grey.max() // 2
    regions = bright.astype(np.uint8) if whole else ndimage.label(bright, np.ones((3, 3)))[0]
    return [(across.start, down.start, across.stop, down.stop) for down, across in ndimage.find_objects(regions)]
