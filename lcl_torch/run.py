"""What every command needs around its work: ranks, a folder, a meter and a dashboard."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lcl_torch import __version__
from lcl_torch.data.dataset import Dataset, Listing, refuse_unprintable
from lcl_torch.errors import UserError
from lcl_torch.features.bank import FeatureBank
from lcl_torch.jobs import Job
from lcl_torch.model import Model
from lcl_torch.outputs import folder
from lcl_torch.outputs.dashboard import OpenDashboard, open_dashboard
from lcl_torch.outputs.exports.export import ExportJob, export
from lcl_torch.outputs.publish import publish
from lcl_torch.outputs.results import Findings, Results
from lcl_torch.outputs.summary import summary
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.meter import Meter
from lcl_torch.runtime.progress import say
from lcl_torch.runtime.ranks import ending_with_launcher, refuse_unused_ranks, require_shared
from lcl_torch.runtime.stage import Stage

INPUT_KEYS = {"path", "root", "lists", "detections", "images", "weights", "proposals", "boxes"}  # in any group


@dataclass
class Run:
    """Its methods are called in their order here, by every rank."""

    command: str
    job: Job
    engine: Engine
    meter: Meter
    closing: ExitStack
    dashboard: OpenDashboard | None = None
    out: Path = field(init=False)  # from `aim`
    root: Path = field(init=False)
    data: Dataset = field(init=False)  # from `begin`

    @classmethod
    @contextmanager
    def start(cls, command: str, job: Job) -> Iterator["Run"]:
        engine = Engine.start(**job.trainer)
        engine.callbacks = job.callbacks
        refuse_unused_ranks(engine)
        with ending_with_launcher(engine), ExitStack() as closing, engine.running():
            yield cls(command, job, engine, Meter(engine.hardware), closing)

    def aim(self, out: Path, listing: Listing) -> None:
        """Check that the results and the cache may be written where they are to go, and can hold the data's names."""
        self.out, self.root, job = out, listing.root, self.job

        def check() -> None:
            for setting, place in {"out": out, "cache": job.cache}.items():
                if place:
                    folder.keep_apart(place, setting, listing.root, listing.names, listing.scanned)
            images = (listing.root / name for name in listing.names)
            folder.keep_inputs(out, [listing.root, *listing.files, *_inputs(job.config)], images)
            if data := job.config.get("data", {}).get("path"):
                folder.keep_annotations(out, Path(str(data)).expanduser())
            refuse_unprintable(listing.tags, listing.root)
            job.exports.refuse_unwritable(f"{listing.root}/{name}" for name in listing.names)
            self._refuse_taken()

        self.engine.decide(check)
        if not all(seen := self.engine.gather(listing.root.exists())) and seen[0]:
            raise UserError(f"Rank {seen.index(False)} does not see {listing.root}: all nodes need the data there.")

    def _refuse_taken(self) -> None:
        folder.refuse_taken(self.out, self.job.overwrite, self.command == "train", self.job.exports.folders)

    def begin(self, data: Dataset) -> Stage:
        """Make the folder, now that the input is known to be good. Returns the stage that all others follow."""
        self.data, engine, job = data, self.engine, self.job

        def open_folder() -> None:
            resumes = self.closing.enter_context(folder.claimed(self.out))
            self._refuse_taken()  # another run may have finished there meanwhile
            say(f"Going on from the work saved in {self.out}, as far as it fits this run", engine.progress and resumes)
            if job.logger:
                dashboard = open_dashboard(job.logger, self.command, job.config, self.out)
                engine.dashboard = self.dashboard = self.closing.enter_context(dashboard)

        engine.decide(open_folder)
        require_shared(self.out / folder.STATE, "out", engine)
        say(f"Working on {len(data.images)} images with {engine.world_size} × {engine.hardware}", engine.progress)
        return Stage(engine, self.out / folder.STATE, job.seed, key=__version__)

    def thresholds(self, own: list[float]) -> list[float]:
        """Each class's own, unless the settings give one for all."""
        return own if self.job.min_score is None else [float(self.job.min_score)] * len(own)

    def finish(self, findings: Findings, features: FeatureBank | None = None, model: Model | None = None) -> Path:
        engine, job = self.engine, self.job
        costs = {
            "images": len(self.data.images),
            "skipped": len(self.data.skipped),
            "features_computed": features.computed if features else {},
            "hardware": str(engine.hardware),
            "ranks": engine.world_size,
            "stages": self.meter.stages,
        }
        findings = replace(findings, metrics=costs | findings.metrics)
        results = Results(**vars(findings), command=self.command, config=job.config, root=self.root, data=self.data)
        engine.gather(None)  # the saved state goes once the results are written, so no rank may still be reading it
        engine.decide(lambda: publish(results, self.out, model, job.exports, job.report, engine.progress))
        if engine.leads:
            print(summary(results, self.out, job.exports.folders))
        if self.dashboard:
            self.dashboard.log_results(results)
        if model and job.exports.of_model.folders and engine.leads:  # last, so that a failed check costs no training
            weights = model.backbone.settings.weights
            export(ExportJob(self.out, self.out, self.root, False, job.min_score, job.exports.of_model, weights))
        return self.out


def _inputs(settings: dict[str, Any]) -> Iterator[Path]:
    """The files and folders that the settings name for reading."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _inputs(value)
        elif key in INPUT_KEYS and isinstance(value, str) and os.path.lexists(path := Path(value).expanduser()):
            yield path
