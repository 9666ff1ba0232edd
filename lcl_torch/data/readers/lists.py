"""Plain text lists: an image and its class on each line, as Caffe has them, and CUB's numbered lists."""

import re
from pathlib import Path

from lcl_torch.data.images import FOOTAGE_SUFFIXES, suffix_of
from lcl_torch.data.readers.files import child_named, head, reading, text_lines
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows
from lcl_torch.errors import UserError

_SUFFIX = "|".join(map(re.escape, sorted(FOOTAGE_SUFFIXES)))
_LINE = re.compile(rf"(.*?(?:{_SUFFIX})|\S+)(?:[\s,;]+(.*))?", re.IGNORECASE)  # a name with a suffix may hold spaces
CUB_LISTS = ("images", "image_class_labels", "classes", "train_test_split", "bounding_boxes")


def can_be(file: Path) -> bool:
    return file.suffix.lower() in (".txt", ".lst")


def recognises(path: Path) -> bool:
    """A list that was given itself. A text file with a header is a table."""
    first = (
        head(path).decode("utf-8-sig", "replace").strip().partition("\n")[0] if path.is_file() and can_be(path) else ""
    )
    match = _LINE.fullmatch(first.strip())
    return bool(match and (suffix_of(match[1]) in FOOTAGE_SUFFIXES or "/" in match[1] or (match[2] or "").isdecimal()))


def read(path: Path, request: Request) -> Rows:
    files = [path] if path.is_file() else [path / name for name in request.files(path) if recognises(path / name)]
    return read_one_of(files, path if path.is_dir() else path.parent, request)


def read_one_of(files: list[Path], home: Path, request: Request) -> Rows:
    """A line with no class takes its folder's name, and so does a number that always goes with one folder."""
    file, split = request.choose_file(files, home, "list")
    lines = {
        number: _LINE.fullmatch(line) for number, line in enumerate(text_lines(file), 1) if line and line[0] != "#"
    }
    entries = {number: (match[1].replace("\\", "/"), match[2] or "") for number, match in lines.items() if match}
    pairs = {(name.split("/")[-2] if "/" in name else "", label) for name, label in entries.values()}
    folders, labels = ({pair[at] for pair in pairs} for at in (0, 1))
    by_folder = labels == {""} or (len(pairs) == len(folders) == len(labels) and all(map(str.isdecimal, labels)))
    by_folder = (
        by_folder and len(folders) > 1 and "" not in folders and not all(map(str.isdecimal, folders - labels or "x"))
    )
    if labels <= {""} and not by_folder:
        raise UserError(
            f"{file} lists images but no tags: pass the file that has them as data.path, or data.format=folders."
        )
    found = Collector()
    for number, (name, label) in entries.items():
        if re.fullmatch(r"[-\d.]+([\s,]+[-\d.]+)+", label):
            raise UserError(
                f"Line {number} of {file} has several numbers, and nothing says what they mean: "
                "pass a table with a header as data.path, or pass data.format=folders."
            )
        row = found.image(name)
        if by_folder or label:
            found.tag(row, name.split("/")[-2] if by_folder else label)
    return found.rows("lists", home, [file], split=split, folders=(file.parent,))


def _cub_lists(path: Path) -> dict[str, Path]:
    home = path.parent if path.stem in CUB_LISTS and path.is_file() else path
    return {name: file for name in CUB_LISTS if (file := child_named(home, f"{name}.txt"))}


def is_cub(path: Path) -> bool:
    return _cub_lists(path).keys() >= set(CUB_LISTS[:2])


def read_cub(path: Path, request: Request) -> Rows:
    """Each list has an id and a value on a line. NABirds has the same lists."""
    if not is_cub(path):
        raise UserError(
            f"{path} lacks CUB's images.txt or image_class_labels.txt: pass another data.path or data.format."
        )
    files, values = _cub_lists(path), {name: dict[str, str]() for name in CUB_LISTS}
    for name, file in files.items():
        with reading(file, "a list of id and value"):
            values[name] = dict(line.split(maxsplit=1) for line in text_lines(file) if line)
    found = Collector()
    with reading(files["images"], "in step with the lists beside it"):
        for key, name in values["images"].items():
            split = {"1": "train", "0": "test"}[values["train_test_split"][key]] if values["train_test_split"] else ""
            row, label = found.image(name, split=split), values["image_class_labels"][key]
            label = values["classes"][label] if values["classes"] else label
            found.tag(row, label)
            if key in values["bounding_boxes"]:
                x, y, width, height = map(float, values["bounding_boxes"][key].split())
                found.box(row, label, (x, y, x + width, y + height))
    return found.rows("cub", files["images"].parent, files.values())
