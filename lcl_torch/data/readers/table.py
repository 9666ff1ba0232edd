"""A table with the columns `image` and `tags`."""

import csv
from pathlib import Path

from lcl_torch.data.dataset import Listing
from lcl_torch.data.tags import Tags
from lcl_torch.errors import UserError


def recognises(path: Path) -> bool:
    return (path.is_file() and path.suffix.lower() == ".csv") or (path / "tags.csv").is_file()


def read(path: Path, split: str) -> Listing:
    file = path / "tags.csv" if path.is_dir() else path
    tags: dict[str, list[str]] = {}
    with file.open(encoding="utf-8-sig", newline="") as lines:
        rows = csv.DictReader(lines)
        if not {"image", "tags"} <= set(rows.fieldnames or ()):
            raise UserError(f"{file} needs the columns image and tags.")
        for row in rows:
            tags.setdefault(row["image"], []).extend(tag for tag in (row["tags"] or "").split(";") if tag.strip())
    return Listing("table", file.parent, list(tags), Tags.from_names(list(tags.values())))
