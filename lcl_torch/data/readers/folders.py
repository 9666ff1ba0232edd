"""A folder per class. `_background` holds images that show none of the classes."""

from pathlib import Path

from lcl_torch.data.dataset import Listing
from lcl_torch.data.images import list_images
from lcl_torch.data.tags import Tags, class_key

BACKGROUND = "_background"


def recognises(path: Path) -> bool:
    return path.is_dir()


def read(path: Path, split: str) -> Listing:
    found = list_images(path)
    names = [name for name in found if "/" in name]
    if not names:  # a folder of images and nothing else is one class, named after the folder
        return Listing("folders", path, found, Tags.from_names([[path.resolve().name]] * len(found)), scanned=True)
    folders = [name.partition("/")[0] for name in names]
    tags = Tags.from_names([[] if class_key(folder) == BACKGROUND else [folder] for folder in folders])
    loose = {name: "not in a class folder" for name in found if "/" not in name}
    return Listing("folders", path, names, tags, skipped=loose, scanned=True)
