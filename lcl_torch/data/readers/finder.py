"""Find the image files that an annotation names, although it was written on another machine."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from lcl_torch.data.images import SUFFIXES, is_hidden, list_images, suffix_of

_FOREIGN = re.compile(r"/|\.\./|\w+:/")  # absolute here or on Windows, above the root, or an address


def _key(name: str) -> str:
    """Windows and macOS take names for the same whatever their letter case or form of accents."""
    return unicodedata.normalize("NFC", name).casefold()


class ImageFinder:
    """Nothing is fetched: of an address, only the last parts are used, as the name of a local file."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.notes: list[str] = []
        self._prefix = root.as_posix().rstrip("/") + "/"
        self._folders: dict[str, set[str]] = {}

    def clean(self, name: str) -> str:
        """With forward slashes, and relative to the root if it lies there."""
        name = name.replace("\\", "/")
        if "./" in name or "//" in name:
            name = posixpath.normpath(name)
        return name.removeprefix(self._prefix)

    def locate(self, names: Sequence[str]) -> list[str]:
        """Each name's file, relative to the root; the name itself where there is none."""
        return [file or self.clean(name) for name, file in zip(names, self.find(names), strict=True)]

    def find(self, names: Sequence[str]) -> list[str | None]:
        """A name may lack its suffix. If not one is where it says, the whole set has moved and is sought below."""
        names = [self.clean(name) for name in names]
        found = [name if self.exists(name) else self._respelled(name) for name in names]
        return found if any(found) else self._moved(names)

    def exists(self, name: str) -> bool:
        """One listing of each folder is much quicker than a question about each file."""
        cut = name.rfind("/") + 1
        folder = name[:cut]
        if folder not in self._folders:
            try:
                self._folders[folder] = {
                    entry.name for entry in os.scandir(self.root / folder) if not entry.is_dir(follow_symlinks=False)
                }
            except (OSError, ValueError):
                self._folders[folder] = set()
        return name[cut:] in self._folders[folder]

    def others(self, names: Sequence[str]) -> list[str]:
        """Images that lie in the same folders as these, and are not among them."""
        listed = set(names)
        for name in {name[: name.rfind("/") + 1]: name for name in names}.values():
            self.exists(name)
        files = ((folder + file, file) for folder, files in self._folders.items() for file in files)
        return sorted(
            name for name, file in files if name not in listed and suffix_of(file) in SUFFIXES and not is_hidden(file)
        )

    @cached_property
    def images(self) -> list[str]:
        return list_images(self.root) if self.root.is_dir() else []

    @cached_property
    def _by_key(self) -> dict[str, str | None]:
        """Each image under its name with and without the suffix; None where that fits several."""
        files: dict[str, str | None] = {}
        for file in self.images:
            for key in (_key(file), _key(file.rpartition(".")[0])):
                files[key] = None if key in files else file
        return files

    def _respelled(self, name: str) -> str | None:
        return self._by_key.get(_key(name))

    def _moved(self, names: Sequence[str]) -> list[str | None]:
        """Match by the end of the path. Where two files or two names fit equally well, nothing is guessed."""
        by_ending: dict[str, list[str]] = defaultdict(list)
        for file in self.images:
            parts = _key(file).split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                by_ending[ending].append(file)
                by_ending[ending.rpartition(".")[0]].append(file)
        claims: dict[str, list[tuple[int, str]]] = defaultdict(list)  # by file: how many parts agree, and the name
        for name in dict.fromkeys(names if by_ending else ()):
            parts = _key(name).split("/")
            for depth in range(len(parts), 0, -1):
                if files := by_ending.get("/".join(parts[-depth:])):
                    # dogs/1.jpg is not cats/1.jpg: of two relative paths, one must end in the whole other.
                    whole = depth in (len(parts), files[0].count("/") + 1) or _FOREIGN.match(name)
                    if len(files) == 1 and whole:
                        claims[files[0]].append((depth, name))
                    break
        matches = {}
        for file, rivals in claims.items():
            rivals.sort(reverse=True)
            if len(rivals) == 1 or rivals[0][0] > rivals[1][0]:
                matches[rivals[0][1]] = file
        if matches:
            name, file = next(iter(matches.items()))
            self.notes.append(f"The images are not where they are said to be: took {file!r} for {name!r}, and so on.")
        return [matches.get(name) for name in names]
