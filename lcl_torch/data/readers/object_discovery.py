"""The Object Discovery set (Rubinstein et al., 2013): a folder per class, its masks in `GroundTruth`.

The images came from a web search, so each is tagged with its folder's class. One whose mask is empty does
not show the class: it keeps its wrong tag and has no ground truth.
"""

from pathlib import Path

from lcl_torch.data.images import SUFFIXES, is_hidden, list_images
from lcl_torch.data.readers.files import with_suffix
from lcl_torch.data.readers.masks import mask_boxes
from lcl_torch.data.readers.request import Request
from lcl_torch.data.readers.rows import Collector, Rows
from lcl_torch.errors import UserError

MASKS = "GroundTruth"
SUBSET = "100"  # `Car100` is the hundred images of `Car` that papers report on


def _class_folders(path: Path) -> list[Path]:
    if (path / MASKS).is_dir():
        return [path]
    home = path / "Data" if (path / "Data").is_dir() else path
    return sorted(masks.parent for masks in home.glob(f"*/{MASKS}") if not is_hidden(masks.parent.name))


def recognises(path: Path) -> bool:
    """The images lie beside `GroundTruth`, and not in further folders."""
    return path.is_dir() and any(with_suffix(folder, *SUFFIXES) for folder in _class_folders(path))


def read(path: Path, request: Request) -> Rows:
    """Where a class has its full folder and its subset, the subset is read, unless the split is `all`."""
    folders = _class_folders(path)
    if not folders:
        raise UserError(f"{path} is not an Object Discovery folder: no class folder in it has a {MASKS} folder.")
    by_class: dict[str, Path] = {}
    for folder in sorted(folders, reverse=request.split == "all"):  # the last of a class wins
        by_class[folder.name.removesuffix(SUBSET) or folder.name] = folder

    found, used = Collector(), []
    for name, folder in by_class.items():
        masks = {Path(mask).stem: folder / MASKS / mask for mask in list_images(folder / MASKS)}
        for image in (folder / file for file in list_images(folder) if "/" not in file):
            found.tag(row := found.image(image.relative_to(path).as_posix()), name)
            if image.stem in masks:
                used.append(masks[image.stem])
                for box in mask_boxes(used[-1], whole=True):
                    found.box(row, name, box)
    split = "all" if request.split == "all" else None
    return found.rows("object_discovery", path, used, split=split, scanned=True, located=True)
