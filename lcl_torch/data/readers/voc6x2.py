"""PASCAL VOC 2007 6×2 (Deselaers et al., 2010): six classes, each seen from the left and from the right."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lcl_torch.data.listing import BoxRows, Listing
from lcl_torch.data.readers import DataSource
from lcl_torch.errors import UserError
from lcl_torch.structures.tags import Tags, class_key

VIEWS = ("left", "right")


@dataclass(frozen=True)
class Voc6x2Source:
    """The settings of `data=voc6x2`. An image's tags are the lists that name it."""

    path: str | None
    lists: str | None
    split: str = "trainval"
    views: bool = True

    def read(self, default_split: str) -> Listing:
        if self.path is None or self.lists is None:
            raise UserError("data=voc6x2 needs data.path=VOC2007_FOLDER and data.lists=FOLDER_OF_LISTS.")
        lists = _read_lists(Path(self.lists).expanduser().absolute())
        voc = DataSource(self.path, "voc", self.split).read(default_split)
        rows = {Path(name).stem: row for row, name in enumerate(voc.names)}
        voc_labels = {class_key(name): label for label, name in enumerate(voc.tags.classes)}

        tagged: dict[int, list[str]] = {}  # by row of `voc`
        voc_label_of: dict[str, int] = {}
        for file, stems in lists.items():
            voc_class = file.stem.rpartition("_")[0]
            if class_key(voc_class) not in voc_labels:
                raise UserError(f"{file} lists the class {voc_class}, which {voc.root} does not have.")
            # A part of VOC lacks listed images as a matter of course. The whole must not, or fewer would be scored.
            if self.split == "trainval" and (lacking := [stem for stem in stems if stem not in rows]):
                raise UserError(f"{file} lists the image {lacking[0]}, which is not in trainval of {voc.root}.")
            name = file.stem if self.views else voc_class
            voc_label_of[class_key(name)] = voc_labels[class_key(voc_class)]
            for stem in filter(rows.__contains__, stems):
                tagged.setdefault(rows[stem], []).append(name)
        if not tagged:
            raise UserError(f"No image listed in {self.lists} is in the split {self.split} of {voc.root}.")

        tags, kept = Tags.from_names(list(tagged.values())), np.array(list(tagged))
        wanted = np.array([voc_label_of[class_key(name)] for name in tags.classes])
        assert voc.boxes is not None
        truth = _boxes_of_entries(voc.boxes, tags.pairs, kept, wanted)
        return replace(voc.select(kept), layout="voc6x2", tags=tags, boxes=truth, skipped={})


def _read_lists(folder: Path) -> dict[Path, list[str]]:
    files = sorted(file for view in VIEWS for file in folder.glob(f"*_{view}.txt"))
    if not files:
        raise UserError(f"data.lists {folder} holds no lists named CLASS_left.txt or CLASS_right.txt.")
    return {file: file.read_text(encoding="utf-8-sig", errors="replace").split() for file in files}


def _boxes_of_entries(truth: BoxRows, entries: np.ndarray, voc_image: np.ndarray, voc_label: np.ndarray) -> BoxRows:
    """Each (image, class) entry gets all the image's boxes of the VOC class, whichever way they face."""
    image, label = entries.T
    matches = (voc_image[image, None] == truth.image) & (voc_label[label, None] == truth.label)
    entry, box = matches.nonzero()
    return replace(truth[box], image=image[entry], label=label[entry])
