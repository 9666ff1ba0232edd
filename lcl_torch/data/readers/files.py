"""Open annotation files within the limits. Each failure is one sentence that names the file."""

import json
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile

from lcl_torch.data.images import is_hidden, suffix_of
from lcl_torch.data.limits import MAX_FILE_BYTES, MAX_NESTING, MAX_SMALL_FILE_BYTES
from lcl_torch.errors import UserError

MALFORMED = (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, ElementTree.ParseError, BadZipFile)


def _entries(folder: Path, wanted: Callable[[os.DirEntry[str]], bool]) -> list[Path]:
    """Only the wanted ones become paths, which are slow to make and to sort."""
    entries = os.scandir(folder) if folder.is_dir() else ()
    return [folder / name for name in sorted(e.name for e in entries if wanted(e) and not is_hidden(e.name))]


def children(folder: Path) -> list[Path]:
    """What is visible in a folder; nothing if it is not one."""
    return _entries(folder, lambda entry: True)


def subfolders(folder: Path) -> list[Path]:
    return _entries(folder, lambda entry: Path(entry).is_dir() if entry.is_symlink() else entry.is_dir())


def holds_results(folder: Path) -> bool:
    """Whether a command of this program wrote the folder, or is writing it. Each leaves a hidden file."""
    return (folder / ".lcl_torch_files.json").exists() or (folder / "state/.lcl_torch").exists()


def child_named(folder: Path, *names: str) -> Path | None:
    """The first of these lower-case names that the folder has, in any letter case."""
    present = {child.name.lower(): child for child in _entries(folder, lambda entry: entry.name.lower() in names)}
    return next((present[name] for name in names if name in present), None)


def home_of(file: Path) -> Path:
    """The folder of the data set that an annotation file belongs to."""
    return file.parent.parent if file.parent.name.lower() == "annotations" else file.parent


def with_suffix(path: Path, *suffixes: str) -> list[Path]:
    """The file itself, or the files in the folder, that have one of the suffixes."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in suffixes and path.is_file() else []
    return _entries(path, lambda entry: suffix_of(entry.name) in suffixes and entry.is_file())


def mentions(file: Path, *words: bytes) -> bool:
    """Whether all the words occur in the file: a way to recognise it without parsing it."""
    if not file.stat().st_size:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(word, 0, MAX_FILE_BYTES) >= 0 for word in words)


def head(file: Path) -> bytes:
    """Enough of a file to tell its kind."""
    with file.open("rb") as stream:
        return stream.read(2**16)


def has_headings(file: Path, *keys: bytes) -> bool:
    """Whether a file starts with these words, however a spreadsheet has spelled them: `Media Id` has `mediaid`."""
    start = head(file).lower().translate(None, b"\0 _-")
    return all(key in start for key in keys)


def check_size(file: Path, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"{file} holds {size / 1e6:,.0f} MB, more than the limit of {limit / 1e6:,.0f} MB.")


@contextmanager
def reading(file: Path, kind: str, limit: int = MAX_FILE_BYTES) -> Iterator[None]:
    """Around the code that takes a file apart: content of the wrong shape becomes a refusal."""
    try:
        check_size(file, file.stat().st_size, limit)
        yield
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not {error.encoding.upper()} text: save it as UTF-8.") from error
    except RecursionError as error:
        raise UserError(f"{file} is nested too deeply to be {kind}.") from error
    except KeyError as error:
        raise UserError(f"{file} is not {kind}: an entry lacks {error}.") from error
    except MALFORMED as error:
        raise UserError(f"{file} is not {kind}: {str(error).rstrip('.')}.") from error


def text_lines(file: Path, limit: int = MAX_FILE_BYTES) -> list[str]:
    """Stripped lines, empty ones too."""
    with reading(file, "text", limit):
        return [line.strip() for line in file.read_text(encoding="utf-8-sig").splitlines()]


def load_json(file: Path) -> Any:
    with reading(file, "valid JSON"):
        return json.loads(file.read_bytes())


def load_xml(file: Path, limit: int = MAX_SMALL_FILE_BYTES) -> ElementTree.Element:
    with reading(file, "valid XML", limit):
        root = ElementTree.fromstring(file.read_bytes().lstrip())
    level = [root]
    for _ in range(MAX_NESTING):
        if not (level := [child for node in level for child in node]):
            return root
    raise UserError(f"{file} is nested more than the limit of {MAX_NESTING} levels deep.")
