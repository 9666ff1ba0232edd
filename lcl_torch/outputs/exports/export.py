"""Write the exports that were asked for, with a run or after it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from lcl_torch.data.wording import counted, some
from lcl_torch.errors import UserError
from lcl_torch.outputs import folder
from lcl_torch.outputs.annotated import Annotated, read_annotated
from lcl_torch.outputs.exports.formats import FOR_TRAINING, WRITERS
from lcl_torch.outputs.exports.pictures import Pictures
from lcl_torch.runtime.files import printable
from lcl_torch.runtime.progress import say

ONNX_FORMATS = ("onnx", "onnx_int8")
MODEL_FORMATS = (*ONNX_FORMATS, "packed")  # these hold the model; the others its boxes
FORMATS = (*WRITERS, *MODEL_FORMATS)
ONNX_LIBRARIES = ("onnx", "onnxscript", "onnxruntime")


@dataclass(frozen=True)
class Exports:
    """The settings are described in conf/results.yaml."""

    export: list[str]
    export_images: Literal["copy", "link"]
    draw: bool

    def __post_init__(self) -> None:
        if unknown := [name for name in self.export if name not in FORMATS]:
            raise UserError(f"export={unknown[0]} is not a format: the choices are {', '.join(FORMATS)}.")
        if self.onnx and (missing := [name for name in ONNX_LIBRARIES if not find_spec(name)]):
            raise UserError(
                f"export={self.onnx[0]} needs {', '.join(missing)}: install the extra lcl_torch[onnx], "
                'as with pip install ".[onnx]" in a checkout.'
            )

    @property
    def onnx(self) -> list[str]:
        return [name for name in ONNX_FORMATS if name in self.export]

    @property
    def of_boxes(self) -> "Exports":
        return replace(self, export=[name for name in self.export if name in WRITERS])

    @property
    def of_model(self) -> "Exports":
        return replace(self, export=[name for name in self.export if name in MODEL_FORMATS], draw=False)

    @property
    def folders(self) -> list[str]:
        """What they fill, in the results' folder."""
        return [f"{folder.EXPORT}/{name}" for name in dict.fromkeys(self.export)] + [folder.DRAWN] * self.draw

    def refuse_unwritable(self, paths: Iterable[str]) -> None:
        """The table holds the images' own paths, while the other formats give their copies plain names."""
        if "csv" in self.export and (odd := next((path for path in paths if printable(path) != path), None)):
            raise UserError(f"export=csv cannot name {printable(odd)}, which is not in UTF-8: rename it.")

    def write(self, annotated: Annotated, draft: Path, out: Path, progress: bool) -> None:
        """Those of the boxes, into `draft`, whose content is then to move to `out`."""
        trusted = replace(annotated, images=[image for image in annotated.images if not image.suspect_tags])
        pictures = Pictures(annotated, self.export_images == "link", progress)
        for name in dict.fromkeys(self.of_boxes.export):
            own = trusted if name in FOR_TRAINING else annotated
            WRITERS[name](
                own, replace(pictures, annotated=own), draft / folder.EXPORT / name, out / folder.EXPORT / name
            )
        if self.draw:
            pictures.draw(draft / folder.DRAWN)
        suspects = [image.source.name for image in annotated.images if image.suspect_tags]
        if suspects and (formats := [name for name in FOR_TRAINING if name in self.export]):
            left_out = f"{counted(len(suspects), 'image')} with a suspect tag ({some(suspects, 3)})"
            say(
                f"Left out of {', '.join(formats)}: {left_out}. export=csv or label_studio marks them for review.", True
            )


@dataclass(frozen=True)
class ExportJob:
    run: Path
    out: Path
    images: Path | None  # where the run's images are now, if they have moved
    overwrite: bool
    min_score: float | None
    exports: Exports
    weights: str | None = None  # of the backbone, if they are not to be downloaded


def export(job: ExportJob) -> Path:
    """Add exports to finished results, or put them in another folder."""
    if not job.exports.folders:
        raise UserError(f"There is nothing to write: pass export=[{','.join(FORMATS)}] or some of them, or draw=true.")
    if not all((job.run / name).is_file() for name in (folder.METRICS, folder.BOXES)):
        raise UserError(f"{job.run} is not a finished run: it needs {folder.METRICS} and {folder.BOXES}.")
    if (formats := job.exports.of_model.export) and not (job.run / folder.MODEL).is_dir():
        raise UserError(f"export={formats[0]} writes a model, and {job.run} has none: pass the training run as run=.")
    annotated = None if job.exports.folders == [f"{folder.EXPORT}/packed"] else _checked_images(job)
    with folder.adding(job.out, job.exports.folders, job.overwrite) as draft:
        if "packed" in job.exports.export:
            from lcl_torch.outputs.exports.packed import write_packed  # loads torch

            write_packed(job.run, job.weights, draft / folder.EXPORT / "packed")
        if annotated and job.exports.onnx:
            from lcl_torch.outputs.exports.onnx_export import write_onnx  # loads torch

            folders = {name: draft / folder.EXPORT / name for name in job.exports.onnx}
            write_onnx(job.run, job.weights, annotated, job.min_score, folders)
        if annotated:
            job.exports.write(annotated, draft, job.out, progress=True)
    print(printable("\n".join(f"Wrote {job.out / name}" for name in job.exports.folders)))
    return job.out


def _checked_images(job: ExportJob) -> Annotated:
    """The run's images with their boxes, if they are still there and the exports would not replace them."""
    if not (root := job.images or folder.image_root(job.run)):
        raise UserError(f"{job.run} does not say where the images are: pass images=FOLDER.")
    annotated = read_annotated(job.run / folder.BOXES, root, job.min_score)
    sources = [image.source for image in annotated.images]
    if gone := next((source for source in sources if not source.is_file()), None):
        raise UserError(f"{gone} does not exist: if the images have moved from {root}, pass images=FOLDER.")
    folder.keep_apart(job.out, "out", root, [source.as_posix() for source in sources], scanned=False)
    folder.keep_inputs(job.out, [root, job.run], sources, job.exports.folders)
    job.exports.refuse_unwritable(map(str, sources))
    return annotated
