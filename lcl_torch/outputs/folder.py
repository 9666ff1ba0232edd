"""The folder that a command writes to: when it may be used, and how new results replace old ones.

Results are written to a draft and moved in when they are whole, so a run that fails costs nothing.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from lcl_torch.errors import UserError
from lcl_torch.outputs.exports.annotated import plain_stems
from lcl_torch.outputs.manifest import EXPORT, NAME, Manifest, files_below
from lcl_torch.runtime.files import remove_scratch, writing

METRICS = "metrics.json"  # moved in last: it marks a finished run
BOXES, IMAGES, SKIPPED, CONFIG, REPORT = "boxes.json", "images.csv", "skipped.csv", "config.yaml", "report.html"
MODEL, DRAWN, EVALUATIONS, STATE = "model", "drawn", "eval", "state"
STATE_MARK = ".lcl_torch"  # in `state`, so that a folder of the user's own with that name is never removed
STATE_LOCK, LOCK_SECONDS = ".lock", 1.0


def keep_apart(folder: Path, setting: str, root: Path, names: Sequence[str], scanned: bool) -> None:
    """Refuse a folder among the images `root / name`. `scanned` means that all below `root` is data."""
    folder, root = folder.resolve(), root.resolve()
    homes = {(root / parent).resolve() for parent in {name.rpartition("/")[0] for name in names}}
    if folder in homes or (scanned and folder.is_relative_to(root)) or not (homes - {root}).isdisjoint(folder.parents):
        raise UserError(f"{setting}={folder} lies among the images of {root}: choose a folder outside them.")


def keep_input(out: Path, given: Path) -> None:
    """Refuse input that lies where results go, such as an export of the run that is to be replaced."""
    for part in (EXPORT, DRAWN, EVALUATIONS, MODEL, STATE):
        if given.resolve().is_relative_to(out.resolve() / part):
            raise UserError(f"{given} is read, but lies in {out / part}, which is for results: choose another out.")


def refuse_taken(out: Path, overwrite: bool, trains: bool, exports: Sequence[str] = ()) -> None:
    """Refuse to replace anything unasked. This only reads, so it can come before all else."""
    if file := next((path for path in (out, *out.parents) if path.is_file()), None):
        raise UserError(f"out={out} cannot be a folder: {file} is a file.")
    if not trains and (out / MODEL).is_dir():
        raise UserError(f"out={out} holds a trained model, whose results would be lost: choose another folder.")
    if (out / METRICS).exists() and not overwrite:
        way_out = "lcl-export adds exports to them" if exports else "choose another out"
        raise UserError(f"{out} already holds finished results: {way_out}, or pass overwrite=true.")
    state, manifest = out / STATE, Manifest(out)
    unfinished = (state / STATE_MARK).exists()
    if state.exists() and not unfinished and any(state.iterdir()):
        raise UserError(f"{state} is not the saved state of a run: move it, or choose another out.")
    for name in () if overwrite else (BOXES, IMAGES, SKIPPED, CONFIG, REPORT, MODEL, *exports, *manifest.files):
        if (out / name).exists() and not (unfinished and (name in manifest.files or manifest.within([name]))):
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
        yield Path(draft)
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
