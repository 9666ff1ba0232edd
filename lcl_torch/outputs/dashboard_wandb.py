"""`logger=wandb`: a run's settings, curves, scores and boxes on Weights & Biases."""

import os
import shlex
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageOps

from lcl_torch.errors import UserError
from lcl_torch.outputs.dashboard_numbers import run_numbers
from lcl_torch.outputs.dashboard_settings import WandbSettings
from lcl_torch.outputs.folder import STATE
from lcl_torch.outputs.manifest import Manifest, files_below
from lcl_torch.outputs.results import Results
from lcl_torch.outputs.scores import list_scores
from lcl_torch.runtime.files import printable, write_text
from lcl_torch.runtime.progress import say
from lcl_torch.runtime.seeds import key_of
from lcl_torch.structures.boxes import Boxes, GroundTruth

IMAGE_SIDE = 512
ERROR_REPORTING, SERVICE = "WANDB_ERROR_REPORTING", "WANDB_SERVICE"  # we set the first, and wandb the second
MAY_CHANGE = ("trainer", "cache", "overwrite", "out")  # with other settings changed, it is another run


@contextmanager
def open_wandb(settings: WandbSettings, command: str, config: dict[str, Any], out: Path) -> Iterator["WandbDashboard"]:
    """A running dashboard. Afterwards the environment variables are as they were."""
    unset = {ERROR_REPORTING, SERVICE} - os.environ.keys()
    os.environ.setdefault(ERROR_REPORTING, "false")
    try:
        dashboard = WandbDashboard(settings, command, config, out)
        with dashboard.running():
            yield dashboard
    finally:
        for name in unset:
            os.environ.pop(name, None)


def _run_id(config: dict[str, Any], out: Path) -> str:
    """It lies with the saved state, and so lasts until the run has finished."""
    settings = {name: value for name, value in config.items() if name not in MAY_CHANGE}
    file = out / STATE / "wandb" / key_of(settings)
    if not file.is_file():
        write_text(file, uuid.uuid4().hex[:12])
    return file.read_text()


class WandbDashboard:
    """An `Engine.dashboard`."""

    def __init__(self, settings: WandbSettings, command: str, config: dict[str, Any], out: Path) -> None:
        import wandb

        self._wandb, self._settings, self._out, self._curves = wandb, settings, out, set[str]()
        # No links and no captured console, so that all of this run's files are in a folder of their own.
        quiet = wandb.Settings(silent=True, console="off", symlink=False, disable_git=True, save_code=False)
        try:
            online = settings.mode == "auto" and wandb.login(prompt=False, verify=False)
            self._run = wandb.init(
                project=settings.project,
                entity=settings.entity,
                name=printable(settings.name or "/".join(out.parts[-2:])),
                id=_run_id(config, out),
                resume="allow",
                job_type=command,
                config=config,
                allow_val_change=True,
                dir=out,
                mode=None if online else "offline",
                reinit="create_new",  # a caller's own run goes on undisturbed
                settings=quiet,
            )
        except wandb.Error as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise UserError(f"logger=wandb cannot start ({cause}): pass logger.mode=offline to log here.") from error

    def log_curves(self, learner: str, step: int, values: dict[str, float]) -> None:
        """Each learner counts its own steps."""
        axis = f"{learner}/step"
        point = {f"{learner}/{name}": value for name, value in values.items()} | {axis: step}
        for name in point.keys() - self._curves:
            self._run.define_metric(name, **({"hidden": True} if name == axis else {"step_metric": axis}))
            self._curves.add(name)
        self._run.log(point)

    def log_results(self, results: Results) -> None:
        scores = list_scores(results.metrics)
        columns = [score for score in scores if score.per_class]
        boxes = np.bincount(results.boxes.label.numpy(), minlength=len(results.classes)).tolist()
        table = self._wandb.Table(
            columns=["class", "boxes", "threshold", *(score.key for score in columns)],
            data=[
                [name, count, threshold, *(score.per_class.get(name) for score in columns)]
                for name, count, threshold in zip(results.classes, boxes, results.thresholds, strict=True)
            ],
        )
        examples = [self._overlaid(results, image) for image in _examples(results, self._settings.images)]
        media = {"per_class": table, **({"examples": examples} if examples else {})}
        self._run.log(run_numbers(results) | media)

    def _overlaid(self, results: Results, image: int) -> Any:
        # wandb wants the images of a list to have one size, so each lies in the corner of a square.
        picture = ImageOps.pad(results.data.images.open(image, IMAGE_SIDE), (IMAGE_SIDE, IMAGE_SIDE), centering=(0, 0))
        extent = results.data.images.sizes[image].max()

        def layer(table: Boxes | GroundTruth) -> dict[str, Any]:
            own = table[table.image == image]
            entries = [
                {
                    "position": dict(zip(("minX", "minY", "maxX", "maxY"), corners, strict=True)),
                    "class_id": label,
                    "box_caption": results.classes[label],
                    **({"scores": {"score": float(own.score[row])}} if isinstance(own, Boxes) else {}),
                }
                for row, (label, corners) in enumerate(
                    zip(own.label.tolist(), (own.xyxy.numpy() / extent).tolist(), strict=True)
                )
            ]
            return {"box_data": entries, "class_labels": dict(enumerate(results.classes))}

        tables = {"found": results.boxes, "true": results.data.truth}
        layers = {name: layer(table) for name, table in tables.items() if table is not None}
        return self._wandb.Image(
            picture, boxes=layers, caption=printable(results.data.images.names[image]), file_type="jpg"
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """End the dashboard's run when the block does, and count its files among the results."""
        home, offline, url = Path(self._run.dir).parent, self._run.offline, None if self._run.offline else self._run.url
        try:
            yield
        except BaseException:
            self._run.finish(exit_code=1)
            raise
        self._run.finish()
        starts = sorted(path for path in home.parent.iterdir() if path.name.endswith(f"-{self._run.id}"))
        Manifest(self._out).add(name for start in starts for name in files_below(self._out, start))
        upload = shlex.join(["wandb", "sync", *map(str, starts)])
        say(f"The dashboard is offline; to upload it: {upload}" if offline else f"Dashboard: {url}", True)


def _examples(results: Results, count: int) -> list[int]:
    """Images spread evenly over those with boxes, by class and then by score."""
    if results.foreign:  # the images were never opened
        return []
    top = results.boxes[results.boxes.is_best()]
    images = top.image.numpy()[np.lexsort((-top.score.numpy(), top.label.numpy()))]
    return list(dict.fromkeys(images[np.linspace(0, len(images) - 1, min(count, len(images))).astype(int)].tolist()))
