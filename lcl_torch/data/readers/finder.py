"""Find the image files that an annotation names, although it was written on another machine."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from lcl_torch.data.images import FOOTAGE_SUFFIXES, UNREAD_SUFFIXES, is_hidden, suffix_of
from lcl_torch.data.readers.masks import MASK_FOLDER
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.splits import split_in
from lcl_torch.data.video import is_video

_FOREIGN = re.compile(r"/|\.\./|\w+:/")  # absolute here or on Windows, above the root, or an address
_SERVED = re.compile(r"(\w+://[^/]+)?/data/(local-files/?\?d=|upload/\d+/)")  # by Label Studio
_UPLOADED = re.compile(r"(^|(?<=/))[0-9a-f]{8}(-|__)")  # which puts this before the name of a file


def name_key(name: str) -> str:
    """Windows and macOS take names for the same whatever their letter case or form of accents."""
    return unicodedata.normalize("NFC", name).casefold()


def original_name(name: str) -> str:
    """A name as it was before a tool uploaded the file or put it into an address."""
    return _UPLOADED.sub("", unquote(name))


def stem_of(name: str) -> str:
    """The last part of a path, without its suffix."""
    file = name[name.rfind("/") + 1 :]
    return file.rpartition(".")[0] or file


class ImageFinder:
    """Nothing is fetched: of an address, only the last parts are used, as the name of a local file."""

    def __init__(self, root: Path, request: Request, split: str | None = None) -> None:
        """`split` is the one that the names are known to be of."""
        self.root, self._request, self._split = root, request, split and split_in(split)
        self.notes: list[str] = []
        self.ambiguous: dict[str, list[str]] = {}  # names that fit several files equally well
        self._prefix = root.as_posix().rstrip("/") + "/"
        self._walked = set(request.listed.get(root, ()))
        self._folders: dict[str, set[str]] = {}

    def clean(self, name: str) -> str:
        """With forward slashes, and relative to the root if it lies there."""
        name = name.replace("\\", "/")
        if "/data/" in name and (served := _SERVED.match(name)):
            name = unquote(name[served.end() :]).replace("\\", "/")
        elif "://" in name:
            name = unquote(name.partition("?")[0])
        if "./" in name or "//" in name:
            name = posixpath.normpath(name)
        return name.removeprefix(self._prefix)

    def locate(self, names: Sequence[str]) -> list[str]:
        """Each name's file, relative to the root; the name itself where there is none."""
        return [file or self.clean(name) for name, file in zip(names, self.find(names), strict=True)]

    def find(self, names: Sequence[str]) -> list[str | None]:
        """A name may lack its suffix. Names whose folder holds none of them have moved, and are sought below."""
        names = [self.clean(name) for name in names]
        found = [name if self.exists(name) else self.respelled(name) for name in names]
        if None not in found or not self.images:
            return found
        # Where a name's neighbours are in place, its file is missing, and a namesake elsewhere is another image.
        in_place = {posixpath.dirname(name) for name, file in zip(names, found, strict=True) if file}
        moved = self._moved([name for name in names if posixpath.dirname(name) not in in_place], set(found))
        return [file or moved.get(name) for name, file in zip(names, found, strict=True)]

    def exists(self, name: str) -> bool:
        """One listing of each folder is much quicker than a question about each file."""
        if name in self._walked:
            return True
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

    def beside(self, names: Sequence[str]) -> list[str]:
        """Images that lie in the same folders as these, and are not among them."""
        listed = set(names)
        for name in {name[: name.rfind("/") + 1]: name for name in names}.values():
            self.exists(name)
        files = ((folder + file, file) for folder, files in self._folders.items() for file in files)
        return sorted(
            name
            for name, file in files
            if name not in listed and suffix_of(file) in FOOTAGE_SUFFIXES and not is_hidden(file)
        )

    @cached_property
    def images(self) -> list[str]:
        return self._request.footage(self.root)

    @cached_property
    def _by_key(self) -> dict[str, str | None]:
        """Each image under its name with and without the suffix; None where that fits several."""
        files: dict[str, str | None] = {}
        for file in self.images:
            for key in (name_key(file), *self._bare(name_key(file))):
                files[key] = None if key in files else file
        return files

    @cached_property
    def _stems_of_stills(self) -> set[str]:
        return {stem_of(name_key(file)) for file in self.images if not is_video(file)}

    def _bare(self, name: str) -> list[str]:
        """Without its suffix, `a` means a.jpg, and neither the raw file a.orf nor the video a.mov."""
        lesser = suffix_of(name) in UNREAD_SUFFIXES or (is_video(name) and stem_of(name) in self._stems_of_stills)
        return [] if lesser else [name.rpartition(".")[0]]

    def respelled(self, name: str) -> str | None:
        return self._by_key.get(name_key(name)) or self._by_key.get(name_key(original_name(name)))

    def _moved(self, names: Sequence[str], taken: set[str | None]) -> dict[str, str]:
        """Match by the end of the path. Where two files or two names fit equally well, nothing is guessed."""
        by_ending: dict[str, list[str]] = defaultdict(list)
        for file in (file for file in self.images if file not in taken) if names else ():
            parts = name_key(file).split("/")
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                for key in (ending, *self._bare(ending)):
                    by_ending[key].append(file)
        fits = {name: _fitting(name, by_ending) or _fitting(original_name(name), by_ending) for name in names}
        home = self._home(list(fits.values()))
        claims: dict[str, list[tuple[int, str]]] = defaultdict(list)  # by file: how many parts agree, and the name
        for name, fitting in fits.items():
            if home is not None and (len(fitting) > 1 or all(_other_split(fit[0], home) for fit in fitting)):
                fitting = [fit for fit in fitting if fit[0] == home]
            if len(fitting) == 1:
                claims[fitting[0][2]].append((fitting[0][1], name))
            elif fitting:
                self.ambiguous[name] = [file for _, _, file in fitting]
        matches = {}
        for file, rivals in claims.items():
            rivals.sort(reverse=True)
            if len(rivals) == 1 or rivals[0][0] > rivals[1][0]:
                matches[rivals[0][1]] = file
        if matches:
            name, file = next(iter(matches.items()))
            self.notes.append(f"The images are not where they are said to be: took {file!r} for {name!r}, and so on.")
        return matches

    def _home(self, fits: list[list[tuple[str, int, str]]]) -> str | None:
        """Where names fit files in several folders, the folder that is evidently meant.

        It is that of the names' own split, or else the one that has the most of them. Masks and tests come last.
        """
        counts = Counter(folder for fitting in fits for folder, _, _ in fitting)
        if all(len(fitting) < 2 for fitting in fits):
            return None

        def rank(folder: str) -> tuple[bool, bool, int, bool]:
            masks, split = any(map(MASK_FOLDER.fullmatch, folder.split("/"))), split_in(folder)
            return not masks, bool(split) and split == self._split, counts[folder], split == "train"

        best, *others = sorted(counts, key=rank, reverse=True)
        return best if not others or rank(best) > rank(others[0]) else None


def _fitting(name: str, by_ending: dict[str, list[str]]) -> list[tuple[str, int, str]]:
    """The files that end most like the name: the folders before that end, the number of its parts, and the file."""
    parts = name_key(name).split("/")
    for depth in range(len(parts), 0, -1):
        if files := by_ending.get("/".join(parts[-depth:])):
            fits = [("/".join(file.split("/")[:-depth]), depth, file) for file in files[:100]]
            # dogs/1.jpg is not cats/1.jpg: of two relative paths, one must end in the whole other.
            return [fit for fit in fits if depth == len(parts) or not fit[0] or _FOREIGN.match(name)]
    return []


def _other_split(folder: str, home: str) -> bool:
    return bool(split_in(home)) and split_in(folder) not in (None, split_in(home))
