"""A folder per class, ImageNet's among them. A folder of images and nothing else is one class."""

import re
from collections import Counter
from pathlib import Path

from lcl_torch.data.dataset import Listing
from lcl_torch.data.images import list_images
from lcl_torch.data.readers.files import text_lines
from lcl_torch.data.readers.request import Request
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import Tags, class_key

SYNSET_NAMES = "LOC_synset_mapping.txt"


def recognises(path: Path) -> bool:
    return path.is_dir()


def read(path: Path, request: Request) -> Listing:
    if not path.is_dir():
        raise UserError(f"{path} is a file, not a folder per class.")
    if request.root:
        raise UserError(f"data.root was given, but {path} holds no table or annotations that name images.")
    found = list_images(path)
    names = [name for name in found if "/" in name]
    if not names:
        home = path.resolve()
        name = home.parent.name if request.in_split else home.name
        return Listing("folders", path, found, Tags.from_names([[name]] * len(found)), scanned=True)
    folders = [name.partition("/")[0] for name in names]
    words = _synset_names(path, set(folders))
    tags = Tags.from_names([[words.get(folder, folder)] for folder in folders])
    loose = {name: "not in a class folder" for name in found if "/" not in name}
    notes = []
    if len(set(folders)) == 1 and all(name.count("/") > 1 for name in names):
        notes.append(f"{folders[0]!r} is the one class. If the folders in it are the classes, pass it as data.path.")
    return Listing("folders", path, names, tags, skipped=loose, scanned=True, notes=notes)


def _synset_names(path: Path, folders: set[str]) -> dict[str, str]:
    """Words for ImageNet's folders, if its list of them lies in or above the folder. It has two called crane."""
    if not any(re.fullmatch(r"n\d{8}", folder) for folder in folders):
        return {}
    for file in (folder / SYNSET_NAMES for folder in (path, *path.parents[:4])):
        if file.is_file():
            words = {line[:9]: line[9:].partition(",")[0].strip() for line in text_lines(file) if line[9:]}
            uses = Counter(map(class_key, words.values()))
            return {wnid: word if uses[class_key(word)] == 1 else f"{word} {wnid}" for wnid, word in words.items()}
    return {}
