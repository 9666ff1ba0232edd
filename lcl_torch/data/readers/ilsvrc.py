"""ILSVRC DET: training lists of positive and negative images for each class, and fully annotated validation images.

Both the archive of 2015 and later (`Data/DET/train`) and the separate ones before it (`ILSVRC2014_DET_train`) are read.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from lcl_torch.data.readers.files import reading, text_lines, with_suffix
from lcl_torch.data.readers.finder import ImageFinder, stem_of
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows
from lcl_torch.data.readers.voc import read_annotation
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import ABSENT, PRESENT, UNKNOWN, class_key

DEVKIT = ("", "data/", "*devkit*/data/")
LISTS = ("ImageSets/DET", "*devkit*/data/det_lists", "data/det_lists", "det_lists")
TRAINING_LIST = re.compile(r"train_(?:(pos|part|neg)_)?(\d+)\.txt", re.IGNORECASE)
# A partial positive shows the class, but not every instance has a box.
STATES = {"1": PRESENT, "0": PRESENT, "-1": ABSENT, "pos": PRESENT, "part": PRESENT, "neg": ABSENT}
CLASSES = 200
FULLY_ANNOTATED = "ILSVRC2014_train"  # these training images have boxes for all classes


def _first(path: Path, *patterns: str) -> Path | None:
    return next((match for pattern in patterns for match in sorted(path.glob(pattern))), None)


def _devkit_file(path: Path, pattern: str) -> Path | None:
    return _first(path, *(folder + pattern for folder in DEVKIT))


def _class_map(path: Path) -> Path | None:
    return _devkit_file(path, "map_det.txt") or _devkit_file(path, "meta_det.mat")


def _classes(file: Path) -> list[tuple[str, int, str]]:
    """WordNet id, number and name. The devkit of 2014 has them only for MATLAB, followed by their hypernyms."""
    with reading(file, "a list of WordNet id, number and name"):
        if file.suffix == ".txt":
            return [(wnid, int(number), " ".join(words)) for wnid, number, *words in _rows(file)]
        from scipy.io.matlab import MatReadError, loadmat

        try:
            synsets = loadmat(file, squeeze_me=True)["synsets"].reshape(-1)
        except MatReadError as error:
            raise ValueError(error) from error
        classes = [(str(synset["WNID"]), int(synset[0]), str(synset["name"])) for synset in synsets]
        return [entry for entry in classes if entry[1] <= CLASSES]


def recognises(path: Path) -> bool:
    return path.is_dir() and bool(_class_map(path) or _first(path, *LISTS))


def _rows(file: Path) -> Iterator[list[str]]:
    return (line.split() for line in text_lines(file) if line)


def read(path: Path, request: Request) -> Rows:
    if (class_map := _class_map(path)) is None:
        raise UserError(f"{path} lacks the ILSVRC devkit's data/map_det.txt or data/meta_det.mat: unpack it there.")
    rows = _classes(class_map)
    by_wnid, by_number = {wnid: name for wnid, _, name in rows}, {number: name for _, number, name in rows}
    lists = _first(path, *LISTS) or path
    training = [file for file in sorted(lists.iterdir()) if TRAINING_LIST.fullmatch(file.name)]
    splits = {file.stem: file for file in with_suffix(lists, ".txt") if re.fullmatch(r"val\d*", file.stem)}
    if not splits and not training:
        raise UserError(f"{lists} holds neither val.txt nor training lists such as train_1.txt.")
    split = request.choose_split(splits.keys() | ({"train"} if training else set()), lists)
    kind = "train" if split == "train" else "val"
    xmls = _first(path, f"Annotations/DET/{kind}", f"ILSVRC*_DET_bbox_{kind}", kind)
    root = request.root or path
    pictures = _first(root, f"Data/DET/{kind}", f"ILSVRC*_DET_{kind}", kind) or root

    found, image_ids = Collector(by_wnid.values()), None
    # The blacklist of the classification task lies beside that of detection.
    blacklist = _devkit_file(path, "*_det_*blacklist*.txt") or _devkit_file(path, "blacklist*.txt")
    if kind == "train":
        _read_training(training, xmls, by_wnid, by_number, {class_key(name) for name in request.classes}, found)
    elif xmls is None:
        raise UserError(f"{path} lacks the validation boxes, Annotations/DET/val or ILSVRC2013_DET_bbox_val.")
    else:
        image_ids = _read_validation(splits[split], xmls, blacklist, by_wnid, found)
    files = [class_map, *training, *splits.values(), *filter(None, [blacklist])]
    files += [xmls / f"{stem}.xml" for stem in found.names] if xmls else []
    found.names[:] = _image_files(found.names, root, pictures, request)
    details = {"split": split, "image_ids": image_ids, "class_ids": by_number, "located": True}
    return found.rows("ilsvrc", root, files, protocol="ilsvrc", **details)


def _image_files(stems: list[str], root: Path, pictures: Path, request: Request) -> list[str]:
    """The lists of 2014 leave out folders such as `ILSVRC2013_DET_train_extra0`. No two images share a name."""
    prefix = "".join(f"{part}/" for part in pictures.relative_to(root).parts)
    finder = ImageFinder(pictures, request)
    files = [file and prefix + file for file in map(finder.respelled, stems)]
    by_stem = {stem_of(file): file for file in request.images(root)} if None in files else {}
    return [
        file or by_stem.get(stem.rpartition("/")[2]) or f"{prefix}{stem}.JPEG"
        for stem, file in zip(stems, files, strict=True)
    ]


def _read_training(
    lists: list[Path],
    xmls: Path | None,
    by_wnid: dict[str, str],
    by_number: dict[int, str],
    wanted: set[str],
    found: Collector,
) -> None:
    """A class is unknown in an image that its lists do not name. Only the `wanted` classes' lists are read, if any."""
    present: dict[str, set[str]] = {}
    for file in lists:
        kind, number = TRAINING_LIST.findall(file.name)[0]
        if int(number) not in by_number:
            raise UserError(f"{file} is the list of class {number}, which the devkit does not have.")
        name = by_number[int(number)]
        for stem, *flag in _rows(file) if not wanted or class_key(name) in wanted else ():
            if (state := STATES.get(kind or "".join(flag))) is None:
                raise UserError(f"{file} gives {stem} no flag of 1, 0 or -1.")
            found.tag(found.image(stem, rest=ABSENT if FULLY_ANNOTATED in stem else UNKNOWN), name, state)
            if state == PRESENT:
                present.setdefault(stem, set()).add(name)
    # The lists alone give the tags, so that training is the same with and without the boxes.
    for stem, names in present.items() if xmls else ():
        if xmls and (file := xmls / f"{stem}.xml").is_file():
            listed = {wnid: name for wnid, name in by_wnid.items() if name in names}
            read_annotation(file).add_to(found, found.image(stem), listed)


def _read_validation(
    file: Path, xmls: Path, blacklist: Path | None, by_wnid: dict[str, str], found: Collector
) -> list[int]:
    """The images' numbers. A blacklisted pair is unknown and has no boxes, whatever its XML holds."""
    with reading(file, "a list of image and number"):
        numbers = {stem: int(number) for stem, number in _rows(file)}
    barred: dict[int, set[str]] = {}
    if blacklist:
        with reading(blacklist, "a list of image number and WordNet id"):
            for number, wnid in _rows(blacklist):
                barred.setdefault(int(number), set()).add(wnid)
    for stem, index in numbers.items():
        annotation, unknown = read_annotation(xmls / f"{stem}.xml"), barred.get(index, set()) & by_wnid.keys()
        row = found.image(stem, annotation.size)
        annotation.add_to(
            found, row, {wnid: by_wnid[wnid] for wnid in by_wnid.keys() - unknown} if unknown else by_wnid
        )
        for wnid in unknown:
            found.tag(row, by_wnid[wnid], UNKNOWN)
    return list(numbers.values())
