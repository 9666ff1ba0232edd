"""The folder that a command writes to: when it may be used, and how it is finished."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lcl_torch.errors import UserError
from lcl_torch.runtime.files import write_text

METRICS = "metrics.json"  # written last: it marks a finished run
STATE = "state"
STATE_MARK = ".lcl_torch"  # in `state`, so that a folder of the user's own with that name is never removed


def keep_apart(folder: Path, setting: str, root: Path, names: Sequence[str], scanned: bool) -> None:
    """Refuse a folder among the images `root / name`. `scanned` means that all below `root` is data."""
    folder, root = folder.resolve(), root.resolve()
    homes = {(root / parent).resolve() for parent in {name.rpartition("/")[0] for name in names}}
    if folder in homes or (scanned and folder.is_relative_to(root)) or not (homes - {root}).isdisjoint(folder.parents):
        raise UserError(f"{setting}={folder} lies among the images of {root}: choose a folder outside them.")


def claim(out: Path, overwrite: bool, trains: bool) -> None:
    """Refuse to replace finished results unasked, and make the folder."""
    if out.exists() and not out.is_dir():
        raise UserError(f"out={out} is a file, not a folder.")
    if not trains and (out / "model").is_dir():
        raise UserError(f"out={out} holds a trained model, whose results would be lost: choose another folder.")
    state = out / STATE
    unfinished = (state / STATE_MARK).exists()
    if (out / METRICS).exists() and not overwrite:
        raise UserError(f"{out} already holds finished results: choose another out, or pass overwrite=true.")
    foreign = [name for name in ("boxes.json", "images.csv", "config.yaml", "model") if (out / name).exists()]
    if foreign and not (unfinished or overwrite):
        raise UserError(f"{out} already holds {foreign[0]}: choose another out, or pass overwrite=true.")
    if state.exists() and not unfinished and any(state.iterdir()):
        raise UserError(f"{state} is not the saved state of a run: move it, or choose another out.")
    state.mkdir(parents=True, exist_ok=True)
    (state / STATE_MARK).touch()


def reopen(out: Path) -> None:
    """Mark the folder unfinished. Called only once the new results are ready to replace the old."""
    (out / METRICS).unlink(missing_ok=True)


def finish(out: Path, metrics: dict[str, Any]) -> None:
    write_text(out / METRICS, json.dumps(metrics, indent=2, ensure_ascii=False))
    shutil.rmtree(out / STATE, ignore_errors=True)
