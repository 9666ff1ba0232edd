"""Where features are kept between runs."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from lcl_torch.errors import UserError
from lcl_torch.runtime.store import ROW, SHARD_NAME

GB = 10**9
SPARE_BYTES = GB // 4  # left for results, and for the rest of the machine
STORE_NAME = re.compile(r"[\w-]+-[0-9a-f]{16}")


def cache_folder(setting: str | None) -> Path | None:
    """The folder that the `cache` setting names, or None for no cache."""
    if setting is None or str(setting).lower() in ("none", "false"):
        return None
    if setting != "auto":
        return Path(str(setting)).expanduser().absolute()
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("LCL_CACHE") or home / "lcl_torch").absolute()


def store_folder(cache: Path, title: str, key: str) -> Path:
    return cache / f"{title.replace(' ', '-')}-{key[:16]}"


def in_units(size: int) -> str:
    return f"{size / GB:.1f} GB" if size >= GB else f"{size / 10**6:.1f} MB"


def check_room(folder: Path, needed: int, what: str, way_out: str) -> None:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if needed + SPARE_BYTES > free:
        wanted = f"{in_units(needed)}, and {in_units(SPARE_BYTES)} to spare,"
        raise UserError(f"The {what} need {wanted} in {folder}, which has {in_units(free)} free: {way_out}.")


def _shards(cache: Path) -> dict[Path, list[Path]]:
    """The files of each store. The folder may be one that the user keeps other things in."""
    stores = (path for path in sorted(cache.glob("*/")) if STORE_NAME.fullmatch(path.name) and not path.is_symlink())
    found = {store: [f for f in store.iterdir() if SHARD_NAME.fullmatch(f.name) and f.is_file()] for store in stores}
    return {store: files for store, files in found.items() if files}


def describe_cache(cache: Path) -> str:
    lines, total = [], 0
    for store, files in _shards(cache).items():
        size = sum(file.stat().st_size for file in files)
        entries = sum(file.stat().st_size // ROW.itemsize for file in files if file.suffix == ".index")
        lines.append(f"  {in_units(size):>10}  {entries:>9,} images  {store.name}")
        total += size
    return "\n".join([f"The cache in {cache} holds {in_units(total)}.", *lines])


def clear_cache(cache: Path) -> str:
    """A run that is using the cache goes on, and computes again what it then lacks."""
    freed = 0
    for store, files in _shards(cache).items():
        for file in files:
            freed += file.stat().st_size
            file.unlink()
        with suppress(OSError):  # it holds something else
            store.rmdir()
    return f"Removed {in_units(freed)} from the cache in {cache}."
