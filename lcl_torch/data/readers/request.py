"""What a reader is asked for, and which of a layout's splits that means."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lcl_torch.data.images import FOOTAGE_SUFFIXES, SUFFIXES, list_files, suffix_of
from lcl_torch.data.readers.files import holds_results
from lcl_torch.data.readers.splits import split_in, split_kind
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import class_key


def _without_results(folder: Path) -> list[str]:
    """A run that lies inside its data must not change what the next one reads."""
    names = list_files(folder)
    marks = (name for name in names if name.endswith(".csv") or "state/" in name)
    homes = {name.partition("/state/")[0] if "/state/" in name else name.rpartition("/")[0] for name in marks}
    results = tuple(f"{home}/" for home in homes if home and holds_results(folder / home))
    return [name for name in names if not name.startswith(results)] if results else names


@dataclass(frozen=True)
class Request:
    split: str
    split_given: bool = False  # by the user, and not the command's default
    in_split: bool = False  # whether the path is already the folder of one split
    format: str = "auto"
    root: Path | None = None  # of the images, if they are not where the layout has them
    classes: tuple[str, ...] = ()
    background: tuple[str, ...] | None = None  # None: not said. Empty: no name means "nothing here".
    ignore: tuple[str, ...] | None = None
    class_level: int | None = None
    image_column: str | None = None
    tag_column: str | None = None
    presence_column: str | None = None
    group_column: str | None = None
    tag_separator: str | None = None
    encoding: str | None = None
    listed: dict[Path, list[str]] = field(default_factory=dict)  # what `files` has found

    @cached_property
    def named(self) -> set[str]:
        """The keys of the classes that a setting names: there is no doubt about these."""
        return set(map(class_key, (*self.classes, *(self.background or ()), *(self.ignore or ()))))

    def files(self, folder: Path) -> list[str]:
        """Every visible file below a folder, relative to it. No folder is walked twice."""
        if folder not in self.listed:
            above = next((up for up in folder.parents if up in self.listed), None)
            prefix = f"{folder.relative_to(above).as_posix()}/" if above else ""
            known = [name[len(prefix) :] for name in self.listed[above] if name.startswith(prefix)] if above else []
            self.listed[folder] = known or (_without_results(folder) if folder.is_dir() else [])
        return self.listed[folder]

    def images(self, folder: Path) -> list[str]:
        return [name for name in self.files(folder) if suffix_of(name) in SUFFIXES]

    def footage(self, folder: Path) -> list[str]:
        """Images and videos."""
        return [name for name in self.files(folder) if suffix_of(name) in FOOTAGE_SUFFIXES]

    def choose_split(self, splits: Collection[str], where: Path) -> str:
        """The split that was asked for, under any usual spelling. A default also takes the only one there is."""
        if self.split in splits:
            return self.split
        wanted = split_kind(re.sub(r"(19|20)\d\d$", "", self.split)) if not re.search(r"\D\d$", self.split) else None
        alike = [name for name in splits if wanted and split_in(name) == wanted]
        if wanted == "train":
            alike = alike or [name for name in splits if split_in(name) == "trainval"]
        if len(alike) > 1:  # valid before dev
            alike = [name for name in alike if str(wanted) in name.lower()]
        if len(alike) == 1:
            return alike[0]
        if len(splits) == 1 and not self.split_given:
            return next(iter(splits))
        raise UserError(
            f"{where} has no single split {self.split}: set data.split to one of {some(sorted(splits), 10)}."
        )

    def choose_file(self, files: list[Path], where: Path, kind: str) -> tuple[Path, str | None]:
        """The only one of these annotation files, or the one that is named for the split; and that split."""
        splits = {
            split_in(file.stem) or (split_in(file.parent.name) if len(files) > 1 else None): file for file in files
        }
        if not files or (len(files) > 1 and (None in splits or len(splits) < len(files))):
            names = some([file.relative_to(where).as_posix() for file in files])
            raise UserError(
                f"{where} holds {f'several {kind}s ({names})' if files else f'no {kind}'}: pass one as data.path."
            )
        split = None if None in splits else self.choose_split([name for name in splits if name], where)
        return splits[split], split
