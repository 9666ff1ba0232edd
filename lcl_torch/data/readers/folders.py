"""Classes from the names of folders. These always give an answer, so every sign that it is wrong is heeded."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from lcl_torch.data.readers.doubts import sounds_empty
from lcl_torch.data.readers.masks import all_black_and_white, find_masks, mask_boxes
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows
from lcl_torch.data.readers.splits import split_in, splits_among
from lcl_torch.data.wording import list_setting, some
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import class_key

# Folders that only hold things, and folders of one place or time. Neither kind names what the images show.
CONTAINER = re.compile(
    r"(jpe?g ?|all[ _]|raw[ _])?(images?|imgs?|data(set)?|jpe?g|png|dcim)([ _-]?(part)?[ _-]?\d+)?|videos", re.I
)
CARD = re.compile(r"\d{3}[A-Z_][A-Z\d_]{4}", re.I)  # as a camera names a folder on its card: 100RECNX
SESSION = re.compile(
    r"(batch|day|week|session|cam(era)?|site|station|location|deployment|trap|plot|part|set|lot|fold|seq(uence)?|video"
    r"|clip|run|trip|scene|patient|subject)[ _-]?(\d+[a-z]?|(?<=[ _-])[a-z])"
    r"|(19|20)\d\d([ _.-]?\d\d){0,2}\b.*|" + CARD.pattern,
    re.I,
)
# Folders of pictures that were made from the images.
DERIVED = re.compile(
    r"(.*[ _-])?(masks|ground[ _-]?truths?|gt|labels|annotations|segmentations?|thumb(nail)?s|previews|overlays)",
    re.I,
)
FEW_CLASSES = 20  # up to this many, an image of each is opened to see whether it is a mask

Folder = tuple[str, ...]  # the parts of its path


def read(path: Path, request: Request) -> Rows:
    if not path.is_dir():
        raise UserError(f"{path} is a file, not a folder per class.")
    if request.root:
        raise UserError(f"data.root was given, but {path} holds no table or annotations that name images.")
    masks = find_masks(path, request.images(path))
    by_folder: dict[Folder, list[str]] = defaultdict(list)
    for name in (name for name in request.footage(path) if name not in masks):
        by_folder[tuple(name.split("/")[:-1])].append(name)
    places = _places(by_folder, path, request)
    classes, groups = _classes({folder: levels for folder, (_, levels) in places.items()}, path, request)
    splits = {folder: split for folder, (split, _) in places.items()}
    normal = _only_normal_for_training(splits, classes, request)
    left_out = {} if normal else _left_out(splits, classes, request)
    left_out |= {folder: "not in a class folder" for folder in by_folder if folder not in classes}

    if request.format == "auto":
        by_class = {name: by_folder[folder] for folder, name in classes.items() if folder not in left_out}
        _refuse_nameless(by_class, masks, path, request)

    found, rows, skipped = Collector(), {}, dict[str, str]()
    for folder, names in by_folder.items():
        if folder in left_out:
            skipped |= dict.fromkeys(names, left_out[folder])
            continue
        for name in names:
            rows[name] = found.image(name, split="" if normal else splits[folder], group=groups.get(folder, ""))
            found.tag(rows[name], classes[folder])
    loose = [
        name for folder, names in by_folder.items() if folder not in classes and not splits[folder] for name in names
    ]
    if len(loose) > len(rows) and request.format == "auto":
        raise UserError(
            f"Most images of {path}, such as {some(loose, 1)}, are not in a class folder: "
            "pass the folder that is meant as data.path, or data.format=folders to skip them."
        )
    used = []
    for mask, image in masks.items():
        name = classes.get(tuple(image.split("/")[:-1]), "") if image else ""
        if image in rows and not sounds_empty(name) and (boxes := mask_boxes(path / mask)):
            used.append(path / mask)
            for box in boxes:
                found.box(rows[image], name, box)
        else:
            skipped[mask] = "a mask that gives no box"
    notes = [f"The training split has only {some(normal)}, so all splits are read as one."] if normal else []
    return found.rows(
        "folders", path, used, skipped=skipped, scanned=True, located=True, notes=notes, background=normal
    )


def _refuse_nameless(classes: dict[str, list[str]], masks: Collection[str], path: Path, request: Request) -> None:
    """`classes` has some images of each."""
    flat = [name for name, own in classes.items() if 1 < len(classes) <= FEW_CLASSES and all_black_and_white(path, own)]
    derived = [name for name in classes if DERIVED.fullmatch(name) or (name in flat and len(flat) < len(classes))]
    derived = sorted(name for name in derived if class_key(name) not in request.named)
    if derived and len(classes) > 1:
        raise UserError(
            f"In {path}, {some(derived)} may hold no photos of a class: pass {list_setting('ignore', derived)} to "
            "leave that out, or data.format=folders if it is a class."
        )
    if masks and all(map(CONTAINER.fullmatch, classes)):
        raise UserError(
            f"{path} has images and masks, but no folder names a class: pass the file that holds the tags as "
            "data.path, or data.format=folders if all show one class."
        )


def _places(folders: Collection[Folder], path: Path, request: Request) -> dict[Folder, tuple[str, Folder]]:
    """Each folder's split, and the parts of its path that could name a class."""
    inner: dict[Folder, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            inner[folder[:depth]].add(name)
    nested = {
        folder[:depth] for folder in folders for depth, name in enumerate(folder) if not CONTAINER.fullmatch(name)
    }
    nested = {folder[:depth] for folder in nested for depth in range(len(folder) + 1)}  # those with named folders below
    splits: dict[Folder, dict[str, str]] = {}
    places = {}
    for folder in folders:
        split, levels = "", list[str]()
        for depth, name in enumerate(folder):
            parent = folder[:depth]
            only_child = len(inner[parent]) == 1 and parent not in folders
            if not split and not request.in_split:
                if parent not in splits:
                    splits[parent] = _split_folders(parent, inner[parent], nested, path, request)
                if name in splits[parent]:
                    split = name if name == request.split else splits[parent][name]
                    continue
            wraps = (
                only_child
                and not levels
                and folder[: depth + 1] in nested
                and not (split and _has_peers(name, parent, inner))
            )
            repeats = only_child and (name.lower() == parent[-1].lower() if parent else False)
            if not (
                wraps or repeats or CONTAINER.fullmatch(name) or (only_child and split and split_in(name) == split)
            ):
                levels.append(name)
        places[folder] = split, tuple(levels)
    return places


def _has_peers(name: str, split: Folder, inner: dict[Folder, set[str]]) -> bool:
    """Whether the one folder of a split is one of several in another split, and so a class."""
    return any(name in (own := inner.get((*split[:-1], other), set())) and len(own) > 1 for other in inner[split[:-1]])


def _split_folders(
    parent: Folder, names: set[str], nested: set[Folder], path: Path, request: Request
) -> dict[str, str]:
    """Those of a folder's subfolders that are splits. `train` is also a class: the vehicle."""
    splits = splits_among([name for name in names if class_key(name) not in request.named])
    loose = {name: kind for name in names if (kind := split_in(name)) and (*parent, name) in nested}
    splits |= loose if len({*splits.values(), *loose.values()}) > 1 else {}  # `cars_train`, with classes in it
    others = [name for name in names - splits.keys() if not CONTAINER.fullmatch(name) and not sounds_empty(name)]
    others = [name for name in others if not re.search(r"pred|unlabel|sample", name, re.I)]
    if not splits or not others:
        return splits
    if any((*parent, name) in nested for name in splits):
        return splits if len(splits) > 1 or not any((*parent, name) in nested for name in others) else {}
    if request.class_level is not None or {name.lower() for name in splits} == {"train"}:
        return {}
    unused = list_setting("ignore", sorted(name for name in splits if name.lower() != "train"))
    raise UserError(
        f"{path.joinpath(*parent)} has {some(sorted(splits))} beside {some(sorted(others), 3)}: pass "
        f"{unused} if the other folders are the classes, or data.class_level=1 if all are."
    )


def _classes(levels: dict[Folder, Folder], path: Path, request: Request) -> tuple[dict[Folder, str], dict[Folder, str]]:
    """The class of each folder that has one, and its group."""
    deep = {folder: own for folder, own in levels.items() if own}
    if not deep:  # a folder of images alone is one class
        home = path.resolve().parent if request.in_split else path.resolve()
        names = {folder: [home.name, *(name for name in folder if not split_in(name))] for folder in levels}
        return dict.fromkeys(levels, min(names.values(), key=len, default=[""])[-1]), {}
    level, depth = request.class_level, max(map(len, deep.values()))
    if level is None:
        level = _evident_level(set(deep.values()), path, request)
    elif not 0 < abs(level) <= depth:
        raise UserError(
            f"data.class_level={level} is not valid: {path} has {depth} level(s) of folders to choose from."
        )
    at = {folder: level - 1 if level > 0 else len(own) + level for folder, own in deep.items()}
    at = {folder: 0 if len(deep[folder]) == 1 and sounds_empty(deep[folder][0]) else own for folder, own in at.items()}
    classes = {folder: own[at[folder]] for folder, own in deep.items() if 0 <= at[folder] < len(own)}
    groups = {folder: "/".join(deep[folder][: at[folder]]) for folder in classes}
    # Stations share their species. Where each class has its own parent, that is a kind, and no group.
    shared = len({(groups[folder], name) for folder, name in classes.items()}) > len(set(classes.values()))
    return classes, groups if shared else {}


def _evident_level(paths: set[Folder], path: Path, request: Request) -> int:
    """The top one, unless the folders below it could as well be the classes."""
    tops, below = {own[0] for own in paths}, defaultdict(set)
    for own in paths:
        for name in own[1:]:
            if not SESSION.fullmatch(name):
                below[own[0]].add(name)
    recur = len(set().union(*below.values())) < sum(map(len, below.values()))
    hollow = [top for top in below if (top,) not in paths]  # with no image of their own
    if recur or len(hollow) == len(tops) or any(len(below[top]) > 1 for top in hollow):
        names = {level + 1: {own[level] for own in paths if len(own) > level} for level in range(max(map(len, paths)))}
        if len({len(own) for own in paths if not sounds_empty(own[0])}) > 1:
            names[-1] = {own[-1] for own in paths}
        readings = " or ".join(f"data.class_level={level} for {some(sorted(own), 3)}" for level, own in names.items())
        raise UserError(f"{path} has several levels of folders that could be the classes: pass {readings}.")
    stations = all(SESSION.fullmatch(own[0]) or any(map(CARD.fullmatch, own)) for own in paths)
    if len(tops) > 1 and stations and request.format == "auto":
        raise UserError(
            f"The folders of {path} ({some(sorted(tops), 3)}) look like places or times: pass the file that "
            "holds the tags as data.path, or data.format=folders if they are the classes."
        )
    return 1


def _only_normal_for_training(
    splits: dict[Folder, str], classes: dict[Folder, str], request: Request
) -> tuple[str, ...]:
    """MVTec AD and its like keep every flaw for testing. Tags need both kinds, so their splits are joined."""
    normal = {name for folder, name in classes.items() if split_in(splits[folder]) == "train"}
    wanted = request.split == "train" and not request.split_given
    return tuple(sorted(normal)) if wanted and all(map(sounds_empty, normal)) and set(classes.values()) - normal else ()


def _left_out(splits: dict[Folder, str], classes: dict[Folder, str], request: Request) -> dict[Folder, str]:
    """Beside a folder for training, a folder in no split is used only if it holds empty images or a known class."""
    known = {name for folder, name in classes.items() if split_in(splits[folder]) == "train"}
    if not known:
        return {}
    return {
        folder: "in none of the splits"
        for folder, name in classes.items()
        if not (splits[folder] or sounds_empty(name) or class_key(name) in request.named or folder[0] in known)
    }
