"""Recognise a data set's layout and list its images, tags and true boxes."""

from dataclasses import dataclass
from pathlib import Path

from lcl_torch.data.dataset import Listing
from lcl_torch.data.readers import folders, table, voc
from lcl_torch.errors import UserError

# In order of precedence. Each module has `recognises(path)` and `read(path, split)`.
READERS = {"table": table, "voc": voc, "folders": folders}


@dataclass(frozen=True)
class DataSource:
    """The `data` settings."""

    path: str | None = None
    format: str = "auto"
    split: str | None = None

    def read(self, default_split: str) -> Listing:
        """`default_split` applies to layouts that have splits."""
        if self.path is None:
            raise UserError("No data was given: pass data.path=PATH, or try data=demo.")
        path = Path(str(self.path)).expanduser().absolute()
        if not path.exists():
            raise UserError(f"data.path {path} does not exist.")
        if self.format not in ("auto", *READERS):
            raise UserError(f"data.format={self.format} is unknown: use one of {', '.join(READERS)}.")
        layout = self.format
        if layout == "auto":
            layout = next((name for name, reader in READERS.items() if reader.recognises(path)), "")
        if not layout:
            raise UserError(f"{path} is not a folder per class, a tags.csv table or a VOC folder.")
        listing: Listing = READERS[layout].read(path, self.split or default_split)
        if self.split and listing.split is None:
            raise UserError(f"data.split={self.split} was given, but {path} has no splits.")
        if not listing.names:
            raise UserError(f"{path} holds no images.")
        return listing
