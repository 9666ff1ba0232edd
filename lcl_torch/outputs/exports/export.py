"""Write the exports that were asked for, with a run or after it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lcl_torch.errors import UserError
from lcl_torch.outputs import folder
from lcl_torch.outputs.exports.annotated import Annotated, read_annotated
from lcl_torch.outputs.exports.formats import WRITERS
from lcl_torch.outputs.exports.pictures import Pictures


@dataclass(frozen=True)
class Exports:
    """The settings are described in conf/results.yaml."""

    export: list[str]
    export_images: Literal["copy", "link"]
    draw: bool

    def __post_init__(self) -> None:
        if unknown := [name for name in self.export if name not in WRITERS]:
            raise UserError(f"export={unknown[0]} is not a format: the choices are {', '.join(WRITERS)}.")

    @property
    def folders(self) -> list[str]:
        """What they fill, in the results' folder."""
        return [f"{folder.EXPORT}/{name}" for name in dict.fromkeys(self.export)] + [folder.DRAWN] * self.draw

    def write(self, annotated: Annotated, draft: Path, out: Path, progress: bool) -> None:
        """Into `draft`, whose content is then to move to `out`."""
        pictures = Pictures(annotated, self.export_images == "link", progress)
        for name in dict.fromkeys(self.export):
            WRITERS[name](annotated, pictures, draft / folder.EXPORT / name, out / folder.EXPORT / name)
        if self.draw:
            pictures.draw(draft / folder.DRAWN)


@dataclass(frozen=True)
class ExportJob:
    run: Path
    out: Path
    images: Path | None  # where the run's images are now, if they have moved
    overwrite: bool
    min_score: float | None
    exports: Exports


def export(job: ExportJob) -> Path:
    """Add exports to finished results, or put them in another folder."""
    if not job.exports.folders:
        raise UserError(f"There is nothing to write: pass export=[{','.join(WRITERS)}] or some of them, or draw=true.")
    if not all((job.run / name).is_file() for name in (folder.METRICS, folder.BOXES)):
        raise UserError(f"{job.run} is not a finished run: it needs {folder.METRICS} and {folder.BOXES}.")
    root = job.images or _image_root(job.run / folder.METRICS)
    annotated = read_annotated(job.run / folder.BOXES, root, job.min_score)
    sources = [image.source for image in annotated.images]
    if gone := next((source for source in sources if not source.is_file()), None):
        raise UserError(f"{gone} does not exist: if the images have moved from {root}, pass images=FOLDER.")
    folder.keep_apart(job.out, "out", root, [source.as_posix() for source in sources], scanned=False)
    folder.keep_input(job.out, root)
    with folder.adding(job.out, job.exports.folders, job.overwrite) as draft:
        job.exports.write(annotated, draft, job.out, progress=True)
    print("\n".join(f"Wrote {job.out / name}" for name in job.exports.folders))
    return job.out


def _image_root(file: Path) -> Path:
    try:
        return Path(json.loads(file.read_bytes())["image_root"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} does not say where the images are: pass images=FOLDER.") from error
