"""Two lists of classes that should be the same: a model's or a detections file's, and the data's."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from lcl_torch.structures.tags import class_key

TYPO_SIMILARITY = 0.82  # "aeroplane" is near "airplane", and "house" is not near "mouse"


def unmatched(names: Collection[str], others: Collection[str]) -> list[str]:
    keys = set(map(class_key, others))
    return [name for name in names if class_key(name) not in keys]


def near_miss(names: Collection[str], others: Collection[str]) -> tuple[str, str] | None:
    """A name that `others` lack, and the one of them that it probably means.

    Plurals and separators never make another class. A typo is assumed only if its like has no match of its own.
    """
    by_stem = {_stem(other): other for other in others}
    spare = {class_key(other): other for other in unmatched(others, names)}
    for name in unmatched(names, others):
        if (stem := _stem(name)) in by_stem:
            return name, by_stem[stem]
        for close in get_close_matches(class_key(name), spare, cutoff=TYPO_SIMILARITY):
            if re.findall(r"\d+", close) == re.findall(r"\d+", stem):  # "type 1" is no typo of "type 2"
                return name, spare[close]
    return None


def _stem(name: str) -> str:
    """The same for "Sea-lion" and "sea lions", "box" and "boxes", "puppy" and "puppies"."""
    return re.sub(r"(?<=..)(ies|ie|y|s*es|e|s+)$", "", re.sub(r"[ _.,-]", "", class_key(name)))
