"""The folder that a command writes to: when it may be used, and how new results replace old ones.

Results are written to a draft and moved in when they are whole, so a run that fails costs nothing.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from lcl_torch.errors import UserError
from lcl_torch.outputs.annotated import plain_stems
from lcl_torch.outputs.manifest import EXPORT, NAME, Manifest, files_below
from lcl_torch.runtime.files import remove_scratch, writing

METRICS = "metrics.json"  # moved in last: it marks a finished run
BOXES, IMAGES, SKIPPED, CONFIG, REPORT = "boxes.json", "images.csv", "skipped.csv", "config.yaml", "report.html"
VERDICTS, REVIEW = "verdicts.csv", "review.html"
MISSING_TAGS = "missing_tags.csv"
MODEL, DRAWN, EVALUATIONS, STATE = "model", "drawn", "eval", "state"
IMAGE_ROOT = "image_root.txt"  # apart from the files that people share, as it is an absolute path
STATE_MARK = ".lcl_torch"  # in `state`, so that a folder of the user's own with that name is never removed
STATE_LOCK, LOCK_SECONDS = ".lock", 1.0


def keep_apart(folder: Path, setting: str, root: Path, names: Sequence[str], scanned: bool) -> None:
    """Refuse a folder among the images `root / name`. `scanned` means that all below `root` is data."""
    folder, root = folder.resolve(), root.resolve()
    homes = {(root / parent).resolve() for parent in {name.rpartition("/")[0] for name in names}}
    if folder in homes or (scanned and folder.is_relative_to(root)) or not (homes - {root}).isdisjoint(folder.parents):
        raise UserError(f"{setting}={folder} lies among the images of {root}: choose a folder outside them.")


def keep_inputs(out: Path, given: Iterable[Path], images: Iterable[Path], parts: Sequence[str] | None = None) -> None:
    """Refuse input that new results would replace: all that is in `out`, or only its subfolders `parts`."""
    home, manifest = out.resolve(), Manifest(out)
    folders = [home / part for part in parts or (EXPORT, DRAWN, EVALUATIONS, MODEL, STATE)]
    listed = {home / name for name in manifest.within(parts)}
    # Following every image's links is slow, and only these folders can hold one.
    for path in chain(given, images if any(folder.exists() for folder in folders) else ()):
        for real in (path.resolve(), path.parent.resolve() / path.name):  # a link's target, and the link
            if taken := next((folder for folder in folders if real.is_relative_to(folder)), None):
                raise UserError(f"{path} is read, but lies in {taken}, which is for results: choose another out.")
            if real in listed:
                raise UserError(f"{path} is read, but the new results would replace it: choose another out.")


def keep_annotations(out: Path, data: Path) -> None:
    """In a folder of results, a reader may take `images.csv` or `boxes.json` for the data."""
    if data.resolve() == out.resolve() and (out / METRICS).exists():
        raise UserError(f"{data} is read, but its results would go: name the file in it, or choose another out.")


def image_root(run: Path) -> Path | None:
    """The folder that a run's image names are relative to. Up to 0.3.0, `metrics.json` held it."""
    with suppress(FileNotFoundError):
        return Path(os.fsdecode((run / IMAGE_ROOT).read_bytes().rstrip(b"\r\n")))
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        return Path(json.loads((run / METRICS).read_bytes())["image_root"])
    return None


def refuse_taken(out: Path, overwrite: bool, trains: bool, exports: Sequence[str] = ()) -> None:
    """Refuse to replace results unasked, and other files at all. This only reads, so it can come before all else."""
    if file := next((path for path in (out, *out.parents) if path.is_file()), None):
        raise UserError(f"out={out} cannot be a folder: {file} is a file.")
    if not trains and (out / MODEL).is_dir():
        raise UserError(f"out={out} holds a trained model, whose results would be lost: choose another folder.")
    state, manifest = out / STATE, Manifest(out)
    manifest.refuse_foreign([METRICS, BOXES, IMAGES, VERDICTS, SKIPPED, CONFIG, REPORT, IMAGE_ROOT, MODEL, *exports])
    manifest.refuse_foreign([REVIEW, MISSING_TAGS] if trains else [])
    if (out / METRICS).exists() and not overwrite:
        way_out = "lcl-export adds exports to them" if exports else "choose another out"
        raise UserError(f"{out} already holds finished results: {way_out}, or pass overwrite=true.")
    unfinished = (state / STATE_MARK).exists()
    if state.exists() and not unfinished and any(state.iterdir()):
        raise UserError(f"{state} is not the saved state of a run: move it, or choose another out.")
    for name in () if overwrite or unfinished else (*exports, *manifest.files):
        if (out / name).exists():
            raise UserError(f"{out} already holds {name}: choose another out, or pass overwrite=true.")
    for own in _manifests(out):
        own.refuse_edited()


def evaluation_folder(run: Path, split: str | None) -> Path:
    """A split's name may come from a file, so it is made a plain one."""
    return run / EVALUATIONS / plain_stems([f"{split or 'all'}.split"])[0]


@contextmanager
def claimed(out: Path) -> Iterator[bool]:
    """Keep other runs out of the folder. Yields whether an earlier one left saved work there."""
    from filelock import FileLock, Timeout

    state = out / STATE
    state.mkdir(parents=True, exist_ok=True)
    (state / STATE_MARK).touch()
    try:
        held = FileLock(state / STATE_LOCK).acquire(timeout=LOCK_SECONDS)
    except Timeout:
        raise UserError(f"Another run is working in {out}: wait for it to end, or choose another out.") from None
    with held:  # the system lets go of it when a process dies
        remove_scratch(out, NAME)
        yield any(state.glob("*/"))


def _remove_state(state: Path) -> None:
    """The mark goes last, so that whatever stays behind is still known to be a run's."""
    for part in list(state.glob("*/")):
        shutil.rmtree(part, ignore_errors=True)
    with suppress(OSError):
        (state / STATE_LOCK).unlink(missing_ok=True)
        if [path.name for path in state.iterdir()] == [STATE_MARK]:
            (state / STATE_MARK).unlink()
            state.rmdir()


@contextmanager
def replacing_results(out: Path) -> Iterator[Path]:
    """Yield a draft. If the block finishes, it takes the place of the old results and their evaluations."""
    draft = out / STATE / "results"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    with writing(draft):
        yield draft
    manifest, *evaluations = _manifests(out)
    for own in (manifest, *evaluations):
        own.refuse_edited()
    manifest.refuse_foreign(files_below(draft))
    (out / METRICS).unlink(missing_ok=True)
    for own in (manifest, *evaluations):
        own.remove()
    for emptied in (*(own.folder for own in evaluations), out / EVALUATIONS):
        with suppress(OSError):  # it holds something else
            emptied.rmdir()
    _move_in(draft, manifest)
    _remove_state(out / STATE)


@contextmanager
def adding(out: Path, parts: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """Yield a draft. If the block finishes, it takes the place of the subfolders `parts`, and of nothing else."""
    if not overwrite and (taken := next((part for part in parts if (out / part).exists()), None)):
        raise UserError(f"{out / taken} already exists: choose another out, or pass overwrite=true.")
    out.mkdir(parents=True, exist_ok=True)
    manifest = Manifest(out)
    manifest.refuse_edited(parts)
    with tempfile.TemporaryDirectory(prefix=".draft", dir=out) as draft:
        with writing(out):
            yield Path(draft)
        manifest.refuse_foreign(files_below(Path(draft)))
        manifest.remove(parts)
        _move_in(Path(draft), manifest)


def _manifests(out: Path) -> list[Manifest]:
    """The folder's own, then those of the evaluations of its model."""
    evaluations = (out / EVALUATIONS).glob("*/") if (out / MODEL).is_dir() else ()
    return [Manifest(out), *(Manifest(own) for own in evaluations if not (own / MODEL).exists())]


def _move_in(draft: Path, manifest: Manifest) -> None:
    names = sorted(files_below(draft), key=METRICS.__eq__)
    manifest.add(names, draft)
    for name in names:
        (manifest.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft / name, manifest.folder / name)
