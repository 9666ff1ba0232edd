"""Where features are kept between runs."""

import os
import shutil
from pathlib import Path

from lcl_torch.errors import UserError

GB = 10**9
SPARE_BYTES = GB // 4  # left for results, and for the rest of the machine


def cache_folder(setting: str | None) -> Path | None:
    """The folder that the `cache` setting names, or None for no cache."""
    if setting is None or str(setting).lower() in ("none", "false"):
        return None
    if setting != "auto":
        return Path(str(setting)).expanduser().absolute()
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("LCL_CACHE") or home / "lcl_torch").absolute()


def check_room(folder: Path, needed: int, what: str, way_out: str) -> None:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if needed + SPARE_BYTES > free:
        raise UserError(
            f"The {what} need {needed / GB:.1f} GB in {folder}, which has {free / GB:.1f} GB free: {way_out}."
        )
