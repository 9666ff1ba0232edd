"""The list of the files that were written in a folder. Nothing else in it is ever replaced or removed."""

import json
import os
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from lcl_torch.errors import UserError
from lcl_torch.runtime.files import write_text

NAME = ".lcl_torch_files.json"
EXPORT = "export"
EDITABLE_SUFFIXES = {".json", ".txt", ".xml", ".csv", ".yaml"}


def files_below(folder: Path, below: Path | None = None) -> list[str]:
    """Relative to `folder`."""
    files = (path for path in (below or folder).rglob("*") if path.is_symlink() or path.is_file())
    return sorted(file.relative_to(folder).as_posix() for file in files)


class Manifest:
    """Tables, labels and settings have a checksum too: people correct them in place, and then they are theirs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.files: dict[str, int | None] = dict(json.loads((folder / NAME).read_bytes()))
        except FileNotFoundError:
            self.files = {}
        except (ValueError, TypeError) as error:
            raise UserError(f"{folder / NAME} is damaged: choose another out.") from error

    def within(self, parts: Sequence[str] | None) -> list[str]:
        """The listed files in the given subfolders, or all of them."""
        return [name for name in self.files if parts is None or name.startswith(tuple(f"{part}/" for part in parts))]

    def refuse_edited(self, parts: Sequence[str] | None = None) -> None:
        for name in self.within(parts):
            if self.edited(name):
                file = self.folder / name
                raise UserError(f"{file} was edited after it was written: move it away, or choose another out.")

    def edited(self, name: str) -> bool:
        file = self.folder / name
        return self.files[name] is not None and file.is_file() and zlib.crc32(file.read_bytes()) != self.files[name]

    def refuse_foreign(self, names: Iterable[str]) -> None:
        """Refuse to write these files or subfolders where something lies that is not listed."""
        for name in names:
            path = self.folder / name
            if name in self.files and not path.is_dir():
                continue
            if path.is_dir() and not path.suffix and (self.within([name]) or not any(path.iterdir())):
                continue
            taken = next(place for place in (path, *path.parents) if os.path.lexists(place))
            if taken == path or not taken.is_dir():
                raise UserError(
                    f"{self.folder} already holds {os.path.relpath(taken, self.folder)}, which is not among the "
                    "results written there: move it away, or choose another out."
                )

    def add(self, names: Iterable[str], source: Path | None = None) -> None:
        """List files that are in the folder, or that are about to move there from `source`."""
        for name in names:
            checked = Path(name).suffix in EDITABLE_SUFFIXES
            self.files[name] = zlib.crc32((source / name).read_bytes()) if source and checked else None
        write_text(self.folder / NAME, json.dumps(self.files, indent=0))

    def remove(self, parts: Sequence[str] | None = None) -> None:
        """Delete the listed files, and the folders that this leaves empty."""
        names, home = self.within(parts), self.folder.resolve()
        # A list that came with a run from elsewhere may name any path.
        ours = {up for up in {Path(name).parent for name in names} if (home / up).resolve().is_relative_to(home)}
        for name in names:
            if Path(name).parent in ours and not (home / name).is_dir():
                (home / name).unlink(missing_ok=True)
            del self.files[name]
        for subfolder in sorted({up for own in ours for up in (own, *own.parents) if up.name}, reverse=True):
            with suppress(OSError):  # it holds something else
                if (home / subfolder).resolve().parent.is_relative_to(home):
                    (home / subfolder).rmdir()
        if parts is None:
            (home / NAME).unlink(missing_ok=True)


def unedited_results(files: Iterable[Path]) -> list[Path]:
    """Those that are still as a command wrote them."""
    resolved = {file.resolve() for file in files}
    manifests = map(Manifest, {folder for file in resolved for folder in file.parents})
    listed = ((own, name) for own in manifests for name in own.files if own.folder / name in resolved)
    return [own.folder / name for own, name in listed if not own.edited(name)]


def is_a_result(file: Path) -> bool:
    """Whether a command wrote it, as `boxes.json` or as `export/FORMAT/NAME`."""
    file = file.resolve()
    return any(file.relative_to(folder).as_posix() in Manifest(folder).files for folder in file.parents[:3])
