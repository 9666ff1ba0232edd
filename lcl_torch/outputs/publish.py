"""Write a command's results, and say where they are."""

import platform
from importlib.metadata import version
from pathlib import Path

import yaml

from lcl_torch import __version__
from lcl_torch.model import Model
from lcl_torch.outputs import folder
from lcl_torch.outputs.coco import write_coco
from lcl_torch.outputs.results import Results
from lcl_torch.outputs.tables import write_images_table, write_skipped
from lcl_torch.runtime.files import write_text

LIBRARIES = ("torch", "torchvision", "timm", "pytorch-lightning", "hydra-core", "numpy", "pillow")
METRIC_NAMES = {"corloc": "CorLoc", "ap": "mAP"}


def publish(results: Results, out: Path, model: Model | None = None) -> None:
    folder.reopen(out)
    if model:
        model.save(out / "model")
    write_coco(results, out / "boxes.json")
    write_images_table(results, out / "images.csv")
    write_skipped(results.skipped, out / "skipped.csv")
    versions = {"lcl_torch": __version__, "python": platform.python_version(), **{n: version(n) for n in LIBRARIES}}
    write_text(out / "config.yaml", yaml.safe_dump({**results.config, "versions": versions}, sort_keys=False))
    folder.finish(out, results.metrics)


def summary(results: Results, out: Path) -> str:
    seconds = sum(stage["seconds"] for stage in results.metrics["stages"].values())
    lines = [f"Found {len(results.boxes)} boxes in {len(results.images)} images, in {seconds:.0f} s."]
    if results.skipped:
        lines.append(f"Skipped {len(results.skipped)} image(s): see {out / 'skipped.csv'}")
    for stage in ("localizer", "detector"):
        for key, name in METRIC_NAMES.items():
            if (mean := results.metrics.get(stage, {}).get(key, {}).get("mean")) is not None:
                lines.append(f"  {stage} {name}: {mean:.1f}")
    lines.append(f"Results are in {out}: the boxes in boxes.json, the scores in metrics.json.")
    return "\n".join(lines)
