"""`lcl-check`: show what training would read."""

from pathlib import Path

from lcl_torch.data.dataset import DataReader, open_dataset
from lcl_torch.runtime.engine import Engine


def check(data: DataReader, out: Path | None, overwrite: bool) -> Path:
    listing = data.read("train")
    open_dataset(listing, Engine.start("cpu"))
    return out or listing.root
