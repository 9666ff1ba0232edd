"""The Object Discovery set (Rubinstein et al., 2013): a folder per class, its masks in `GroundTruth`.

The images came from a web search, so each is tagged with its folder's class. One whose mask is empty does
not show the class: it keeps its wrong tag and has no true box.
"""

from pathlib import Path

import numpy as np
import torch

from lcl_torch.data.dataset import Listing
from lcl_torch.data.images import DECODE_ERRORS, decode, is_hidden, list_images
from lcl_torch.errors import UserError
from lcl_torch.structures.boxes import GroundTruth
from lcl_torch.structures.tags import Tags

MASKS = "GroundTruth"
SUBSET = "100"  # `Car100` is the hundred images of `Car` that papers report on


def _class_folders(path: Path) -> list[Path]:
    if (path / MASKS).is_dir():
        return [path]
    home = path / "Data" if (path / "Data").is_dir() else path
    return sorted(masks.parent for masks in home.glob(f"*/{MASKS}") if not is_hidden(masks.parent.name))


def recognises(path: Path) -> bool:
    return path.is_dir() and bool(_class_folders(path))


def read(path: Path, split: str) -> Listing:
    """Where a class has its full folder and its subset, the subset is read, unless the split is `all`."""
    folders = _class_folders(path)
    if not folders:
        raise UserError(f"{path} is not an Object Discovery folder: no class folder in it has a {MASKS} folder.")
    by_class: dict[str, Path] = {}
    for folder in sorted(folders, reverse=split == "all"):  # the last of a class wins
        by_class[folder.name.removesuffix(SUBSET) or folder.name] = folder

    names, classes, boxes = [], [], []
    for name, folder in by_class.items():
        masks = {Path(mask).stem: folder / MASKS / mask for mask in list_images(folder / MASKS)}
        for image in (folder / file for file in list_images(folder) if "/" not in file):
            names.append(image.relative_to(path).as_posix())
            classes.append([name])
            boxes.append(_mask_box(masks[image.stem]) if image.stem in masks else None)
    tags = Tags.from_names(classes)
    shown = tags.pairs[np.array([box is not None for box in boxes], bool)]
    truth = GroundTruth(
        torch.tensor(shown[:, 0]),
        torch.tensor(shown[:, 1]),
        torch.tensor([box for box in boxes if box], dtype=torch.float32).reshape(-1, 4),
        torch.zeros(len(shown), dtype=torch.bool),
    )
    return Listing("object_discovery", path, names, tags, truth, split="all" if split == "all" else None, scanned=True)


def _mask_box(file: Path) -> tuple[int, int, int, int] | None:
    """The box around all of a mask's foreground, which may be stored as 1 or as 255."""
    try:
        mask = decode(str(file)).convert("L")
    except DECODE_ERRORS as error:
        raise UserError(f"{file} is not a readable mask: {error}.") from error
    brightest = int(np.asarray(mask).max())
    return mask.point(lambda value: 2 * value > brightest).getbbox()
