"""What a reader is asked for, and which of a layout's splits that means."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from lcl_torch.data.wording import some
from lcl_torch.errors import UserError

_SPLIT = re.compile(r"(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?)")


def split_kind(name: str) -> str | None:
    """train, val or test for such names as `Training`, `valid` and `val2017`; None for any other."""
    match = _SPLIT.fullmatch(re.sub(r"_?(19|20)\d\d$", "", name.lower()))
    return match.lastgroup if match else None


@dataclass(frozen=True)
class Request:
    split: str
    split_given: bool = False  # by the user, and not the command's default
    in_split: bool = False  # whether the path is already the folder of one split
    root: Path | None = None  # of the images, if they are not where the layout has them
    classes: tuple[str, ...] = ()
    image_column: str | None = None
    tag_column: str | None = None
    group_column: str | None = None
    tag_separator: str | None = None
    encoding: str | None = None

    def choose_split(self, splits: Collection[str], where: Path) -> str:
        """The split that was asked for, under any usual spelling. A default also takes the only one there is."""
        if self.split in splits:
            return self.split
        alike = [name for name in splits if split_kind(name) == (split_kind(self.split) or "")]
        if len(alike) == 1:
            return alike[0]
        if len(splits) == 1 and not self.split_given:
            return next(iter(splits))
        raise UserError(
            f"{where} has no single split {self.split}: set data.split to one of {some(sorted(splits), 10)}."
        )
