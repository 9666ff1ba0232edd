"""Write a command's results."""

import json
import os
import platform
from importlib.metadata import version
from pathlib import Path

import yaml

from lcl_torch import __version__
from lcl_torch.model import Model
from lcl_torch.outputs import folder
from lcl_torch.outputs.annotated import read_annotated
from lcl_torch.outputs.exports.export import Exports
from lcl_torch.outputs.leakage import TrainingHashes
from lcl_torch.outputs.report.page import write_report
from lcl_torch.outputs.results import Results
from lcl_torch.outputs.review.page import write_review
from lcl_torch.outputs.spreadsheet import write_csv
from lcl_torch.outputs.tables import write_boxes, write_images_table, write_missing_tags
from lcl_torch.outputs.verdicts import write_verdicts

LIBRARIES = ("torch", "torchvision", "timm", "pytorch-lightning", "hydra-core", "numpy", "pillow")


def publish(results: Results, out: Path, model: Model | None, exports: Exports, report: bool, progress: bool) -> None:
    with folder.replacing_results(out) as draft:
        if model:
            model.save(draft / folder.MODEL)
            found = results.boxes.without(results.data.drawn)
            TrainingHashes.of(results.data.images, results.learned, found, results.earlier).save(draft / folder.MODEL)
        if results.trial:
            results.trial.save(draft / folder.MODEL)
        if not results.foreign:
            write_boxes(results, draft / folder.BOXES)
        write_images_table(results, draft / folder.IMAGES)
        write_verdicts(results, draft / folder.VERDICTS)
        if results.missing:
            write_missing_tags(results, draft / folder.MISSING_TAGS)
        if results.data.skipped:
            write_csv(draft / folder.SKIPPED, ("image", "reason"), sorted(results.data.skipped.items()))
        if exports.of_boxes.folders:
            exports.write(read_annotated(draft / folder.BOXES, results.root), draft, out, progress)
        if report:
            write_report(results, draft / folder.REPORT)
        if report and results.command == "train":
            write_review(results, draft / folder.REVIEW)
        versions = {"lcl_torch": __version__, "python": platform.python_version(), **{n: version(n) for n in LIBRARIES}}
        (draft / folder.CONFIG).write_text(yaml.safe_dump({**results.config, "versions": versions}, sort_keys=False))
        (draft / folder.IMAGE_ROOT).write_bytes(os.fsencode(results.root) + b"\n")
        (draft / folder.METRICS).write_text(json.dumps(results.metrics, indent=2))
