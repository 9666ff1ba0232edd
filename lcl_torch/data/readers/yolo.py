"""YOLO: a text file of boxes for each image, and the class names in `data.yaml` or `classes.txt`."""

import os
import re
import unicodedata
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from lcl_torch.data.images import list_files, list_images
from lcl_torch.data.limits import MAX_SMALL_FILE_BYTES
from lcl_torch.data.readers.files import child_named, mentions, reading, subfolders, text_lines, with_suffix
from lcl_torch.data.readers.finder import ImageFinder, name_key, original_name
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import LARGEST_FRACTION, Collector, Rows, class_name
from lcl_torch.data.readers.splits import split_in, split_kind
from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def _descriptions(path: Path) -> list[Path]:
    files = with_suffix(path, ".yaml", ".yml")
    if path.is_file():
        return files
    files = [file for file in files if file.stem == "data"] or files
    return [file for file in files if mentions(file, b"names") and not mentions(file, b"_target_")]


def _name_list(path: Path) -> Path | None:
    labels = child_named(path, "labels")
    return child_named(path, *NAME_LISTS) or (child_named(labels, *NAME_LISTS) if labels else None)


def recognises(path: Path) -> bool:
    if _descriptions(path):
        return True
    labels, name_list = child_named(path, "labels"), _name_list(path)
    if labels and child_named(path, "images") and any(labels.rglob("*.txt")):
        return True  # even with no names, to say that they are lacking
    # Class folders often come with a list of their names too.
    images = (path / name for name in list_images(path)[:1000]) if name_list else ()
    return any(file.is_file() for image in images for file in _usual_labels(image, labels))


def _usual_labels(image: Path, labels: Path | None) -> list[Path]:
    return [image.with_suffix(".txt"), *([labels / f"{image.stem}.txt"] if labels else [])]


def read(path: Path, request: Request) -> Rows:
    descriptions, split, keypoints = _descriptions(path), None, False
    if len(descriptions) > 1:
        raise UserError(
            f"{path} holds several YAML files ({some([f.name for f in descriptions])}): pass one as data.path."
        )
    if descriptions:
        source = descriptions[0]
        home, description = source.parent, _load(source)
        with reading(source, "a YOLO data.yaml"):
            classes, keypoints = _classes(description), "kpt_shape" in description
            splits = {key: value for key, value in description.items() if split_kind(key) and value not in ("", "null")}
            if splits:
                split = request.choose_split(splits, source)
                entries = splits[split] if isinstance(splits[split], list) else [splits[split]]
                places = [_resolve(entry, description.get("path", ""), source, request.root) for entry in entries]
    elif name_list := _name_list(path) or (_name_list(path.parent) if request.in_split else None):
        source, home = name_list, path
        classes = {number: name for number, name in enumerate(text_lines(source)) if name}
    else:
        raise UserError(
            f"{path} has YOLO labels, but no data.yaml or classes.txt names their classes: "
            "add one, or pass another data.format."
        )
    if split is None:
        places, split = _usual_places(home, request)

    root = request.root or home
    pairs = [pair for place in places for pair in _images_and_labels(place, home, request)]
    found, unlabelled = Collector(classes.values()), []
    for image, labels in dict(pairs).items():
        name = Path(os.path.relpath(image, root)).as_posix()
        row = found.image(name)
        if labels.is_file():
            _read_labels(labels, classes, keypoints, found, row)
        else:
            unlabelled.append(name)
            found.unreviewed.add(row)
    if pairs and len(unlabelled) == len(found.names):
        raise UserError(f"No image of {source} has a label file: the first would be {pairs[0][1]}.")
    note = (
        f"Taken as empty, as YOLO does, {counted(len(unlabelled), 'image')} with no label file: {some(unlabelled, 2)}."
    )
    details = {"split": split, "fractional": True, "class_ids": classes, "notes": [note] if unlabelled else []}
    files = [
        source,
        home / "obj.data",
        *places,
        *filter(_is_list, with_suffix(home, ".txt")),
        *(labels for _, labels in pairs),
    ]
    return found.rows("yolo", root, files, located=True, **details)


def _load(file: Path) -> Any:
    with reading(file, "valid YAML", MAX_SMALL_FILE_BYTES):
        try:
            # This loader builds only text, lists and dicts, so the classes `no` and `007` keep their names.
            return yaml.load(file.read_bytes(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error


def _classes(description: Any) -> dict[int, str]:
    names = description.get("names") if isinstance(description, dict) else None
    if not names or isinstance(names, str):
        raise ValueError("it needs names, a list of the classes")
    return {
        int(number): class_name(name)
        for number, name in (names.items() if isinstance(names, dict) else enumerate(names))
    }


def _is_list(file: Path) -> bool:
    return bool(split_kind(file.stem)) and not file.with_suffix(".jpg").exists()


def _usual_places(home: Path, request: Request) -> tuple[list[Path], str | None]:
    images = child_named(home, "images") or home
    splits = {folder.name: folder for folder in subfolders(images) if split_kind(folder.name)}
    # CVAT has a folder obj_SUBSET_data for each subset, and Darknet a list of images.
    subsets = {match[1]: own for own in subfolders(home) if (match := re.fullmatch(r"obj_(.+)_data", own.name))}
    lists = {file.stem: file for file in with_suffix(home, ".txt") if _is_list(file)}
    splits = splits or (subsets if any(map(split_in, subsets)) else {}) or lists
    splits = splits or {folder.name: folder for folder in subfolders(home) if split_kind(folder.name)}
    if not splits:
        return [images], None
    split = request.choose_split(splits, images)
    return [splits[split]], split


def _endings(path: str) -> list[PurePosixPath]:
    """A path without its way up, and then without ever more of its first folders."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return [PurePosixPath(*parts[start:]) for start in range(len(parts))]


def _resolve(entry: str, base: str, source: Path, root: Path | None) -> Path:
    """The folder or list that a split names. A path from another machine is sought by its last parts."""
    home, entry, base = source.parent, entry.replace("\\", "/"), base.replace("\\", "/")
    written = home / Path(base).expanduser() / Path(entry).expanduser()
    inside = [home / ending for ending in _endings(f"{base}/{entry}")]
    # The last part alone, often `images`, could be the folder of all splits, so it comes last.
    last = inside[-1:] if split_kind(Path(entry).stem) or not any(split_kind(part) for part in entry.split("/")) else []
    # Roboflow writes ../train/images for a folder beside the file, whatever lies above it.
    roboflow = inside[:1] if entry.startswith("../") and len(inside) == 2 and split_kind(inside[0].parent.name) else []
    # A copy of a data set is read in place of the original, which its absolute path still names.
    copied = [home / entry] if Path(base).is_absolute() and _labels_for(home / entry, home).is_dir() else []
    for place in (*roboflow, *copied, written, *inside[:-1], *last):
        if place.exists() or (root and _labels_for(place, home).is_dir()):
            return Path(os.path.normpath(place))
    raise UserError(f"{source} names {entry}, which is neither there nor below {home}.")


def _labels_for(images: Path, home: Path) -> Path:
    """The last folder called images becomes labels."""
    parts = list(images.parts)
    lowest = len(home.parts) if images.is_relative_to(home) else 0
    for at in reversed(range(lowest, len(parts))):
        if parts[at].lower() in ("images", "jpegimages"):
            return Path(*parts[:at], "labels", *parts[at + 1 :])
    return images


def _images_and_labels(place: Path, home: Path, request: Request) -> list[tuple[Path, Path]]:
    if place.is_file():
        finder = ImageFinder(place.parent, request)
        images = [place.parent / name for name in finder.locate([line for line in text_lines(place) if line])]
    elif root := request.root:  # the label files say which images are meant
        folder = next((f for f in (_labels_for(place, home), home / "labels") if f.is_dir()), place)
        files = [name for name in list_files(folder, {".txt"}) if name not in NAME_LISTS]
        names = ImageFinder(root, request).locate([name[:-4] for name in files])
        return [(root / name, folder / file) for name, file in zip(names, files, strict=True)]
    else:
        images = [place / name for name in list_images(place)]
    homes = {folder: _labels_for(folder, home) for folder in {image.parent for image in images}}
    beside = child_named(home, "labels") if place == home else None  # the images lie at the top, beside `labels`
    homes = {folder: labels if labels.is_dir() else folder for folder, labels in homes.items()}
    homes = {folder: beside if beside and labels == home else labels for folder, labels in homes.items()}
    texts = [(folder, file) for folder in set(homes.values()) for file in with_suffix(folder, ".txt")]
    # Label Studio percent-encodes the names of label files, and some tools keep the image's suffix in them.
    by_stem = {(folder, name_key(original_name(file.stem))): file for folder, file in texts}
    by_stem |= {(folder, file.stem): file for folder, file in texts}

    # An archive may garble the accents and spaces of one name and not of the other.
    own = {(homes[image.parent], image.stem) for image in images}
    orphans = [((folder, _skeleton(file.stem)), file) for folder, file in texts if (folder, file.stem) not in own]
    lacking = [(folder, _skeleton(stem)) for folder, stem in own if (folder, stem) not in by_stem]
    counts = Counter([key for key, _ in orphans] + lacking)
    garbled = {key: file for key, file in orphans if counts[key] == 2 and re.search("[a-z].*[a-z]", key[1])}

    def labels_of(image: Path) -> Path:
        stems = (image.stem, name_key(original_name(image.stem)), name_key(image.name))
        found = (by_stem.get((homes[image.parent], stem)) for stem in stems)
        return (
            next(filter(None, found), None)
            or garbled.get((homes[image.parent], _skeleton(image.stem)))
            or homes[image.parent] / f"{image.stem}.txt"
        )

    return [(image, labels_of(image)) for image in images]


def _skeleton(stem: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", unicodedata.normalize("NFC", stem).lower())


def _read_labels(file: Path, classes: dict[int, str], keypoints: bool, found: Collector, row: int) -> None:
    """A line is a class and then a box's centre and size, perhaps with a score or keypoints; or an outline."""
    for number, line in enumerate(text_lines(file, MAX_SMALL_FILE_BYTES), 1):
        if not line or line.startswith("#"):
            continue
        try:
            label, *values = map(float, line.split())
            if label not in classes:
                raise ValueError(f"the class {label:g} is not among the {len(classes)} that are named")
            if len(values) == 5 and not keypoints:
                found.unreviewed.add(row)
            if len(values) in (4, 5) or (keypoints and len(values) > 4):
                x, y, width, height = values = values[:4]
                box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            elif len(values) >= 6 and len(values) % 2 == 0:
                box = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
            else:
                raise ValueError("it needs a class and four numbers")
            if max(values) > LARGEST_FRACTION:
                raise ValueError(f"{max(values):g} is not a fraction of the image's size")
            found.box(row, classes[int(label)], box)
        except ValueError as error:
            raise UserError(f"Line {number} of {file} is not a YOLO label: {error}.") from error
