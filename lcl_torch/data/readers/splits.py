"""Which names mean a split, and which split."""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

_KIND = (
    r"(?P<trainval>train(?:ing)?[ _-]?val(?:id(?:ation)?)?)|(?P<train>train(?:ing)?)"
    r"|(?P<val>val(?:id(?:at(?:e|ion))?)?|dev|eval(?:uation)?)|(?P<test>test(?:ing)?|hold[ _-]?out)"
)
_FILLER = r"(?:data|sets?|images?|imgs?|pics|photos|files|split|subset|dir|seg|final|new|public|private|jpe?g|png|v)"
_WHOLE = re.compile(rf"(?:(?:{_FILLER}|\d)[ _.-]*)*(?:{_KIND})(?:[ _.-]*(?:{_FILLER}|\d))*")
_WORD = re.compile(rf"(?<![a-z])(?:{_KIND})(?={_FILLER}*(?![a-z]))")


@lru_cache(4096)
def split_kind(name: str) -> str | None:
    """train, val, trainval or test for such names as `valid`, `val2017` and `training_set`; None for any other."""
    match = _WHOLE.fullmatch(name.lower())
    return match.lastgroup if match else None


@lru_cache(4096)
def split_in(name: str) -> str | None:
    """As `split_kind`, for a name in which the split is one word among others: `oidv6-train-annotations.csv`."""
    match = _WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return match.lastgroup if match else None


def split_of_path(name: str) -> str:
    """The first folder of a file's path that is named like a split, or nothing."""
    return next((folder for folder in name.split("/")[:-1] if split_kind(folder)), "")


def splits_among(names: Collection[str]) -> dict[str, str]:
    """The folders that are named like splits, each with its kind. `cars_train` is one only beside `cars_test`."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if match := _WORD.search(name.lower()):
            alike[name.lower().replace(match[0], "")][name] = str(match.lastgroup)
    paired = {name: kind for own in alike.values() if len(set(own.values())) > 1 for name, kind in own.items()}
    return paired | {name: kind for name in names if (kind := split_kind(name))}
