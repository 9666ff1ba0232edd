"""What a command prints when it has finished."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from lcl_torch.data.wording import some
from lcl_torch.evaluation.diagnosis import RELIABLE, worst_first
from lcl_torch.outputs import folder
from lcl_torch.outputs.results import Results
from lcl_torch.outputs.scores import list_scores
from lcl_torch.runtime.files import printable


def summary(results: Results, out: Path, exports: Sequence[str]) -> str:
    seconds = sum(stage["seconds"] for stage in results.metrics["stages"].values())
    done = f"Scored {len(results.all_boxes)}" if results.foreign else f"Found {len(results.boxes)}"
    lines = [f"{done} boxes in {len(results.data.images)} images, in {seconds:.0f} s."]
    before = {score.key: f" (was {score.mean:.1f})" for score in list_scores(results.metrics.get("start", {}))}
    for group, scores in groupby(list_scores(results.metrics), key=lambda score: score.group):
        figures = (f"{score.name} {score.mean:.1f}{before.get(score.key, '')}" for score in scores)
        lines.append(f"  {group + ':':<18}" + ", ".join(figures))
    old, new = (own.get("held_out", {}).get("images") for own in (results.metrics.get("start", {}), results.metrics))
    if old and new and old != new:
        lines.append(f"  The old scores are of {old} held-out images and the new of {new}, so they compare roughly.")
    lines += _verdicts(results.metrics.get("verdicts", {}))
    lines += [f"Warning: {warning}" for warning in results.metrics.get("warnings", ())]
    if results.data.skipped:
        lines.append(f"Skipped {len(results.data.skipped)} file(s): see {out / folder.SKIPPED}")
    if results.suspect:
        lines.append(f"{len(results.suspect)} tag(s) look wrong: see the column `suspect` of {out / folder.IMAGES}")
    if results.missing:
        lines.append(f"{len(results.missing)} tag(s) seem to be missing: see {out / folder.MISSING_TAGS}")
    lines.append(f"Results are in {out}")
    about = {
        folder.REPORT: "open this in a browser",
        folder.REVIEW: "correct a few images here, for a better run",
        folder.VERDICTS: "for each image: found or not, a score and a count",
        folder.BOXES: "the boxes, as a COCO file",
        folder.METRICS: "scores, seconds and memory",
        folder.MODEL: "for lcl-predict and lcl-evaluate" if "detector" in results.metrics["stages"] else "no detector",
        **dict.fromkeys(exports, ""),
    }
    lines += [f"  {name:<14}{what}".rstrip() for name, what in about.items() if (out / name).exists()]
    return printable("\n".join(lines))


def _verdicts(verdicts: dict[str, dict[str, str]]) -> list[str]:
    """Classes that have the same to be said of them share a line."""
    classes: dict[tuple[str, str], list[str]] = {}
    for name, own in worst_first(verdicts):
        classes.setdefault((own["verdict"], "" if own["verdict"] == RELIABLE else own["next_step"]), []).append(name)
    return [f"{verdict.capitalize()}: {some(names)}. {step}".rstrip() for (verdict, step), names in classes.items()]
