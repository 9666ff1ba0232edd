"""Lay the results out as a page, within a fixed size whatever the data's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from lcl_torch import __version__
from lcl_torch.evaluation.average_precision import Curve
from lcl_torch.evaluation.diagnosis import worst_first
from lcl_torch.outputs.pages import script_of, templates
from lcl_torch.outputs.report.galleries import Example, Galleries, ShownCategory
from lcl_torch.outputs.report.mistakes import find_mistakes
from lcl_torch.outputs.report.privacy import shared_settings, without_folders
from lcl_torch.outputs.report.thumbnails import Thumbnail
from lcl_torch.outputs.results import Results
from lcl_torch.outputs.scores import list_scores

HERE = Path(__file__).parent
MOST_BYTES = 14_000_000
# The limits below keep the text under half of that. The pictures share what is left.
MOST_ROWS, MOST_SECTIONS, MOST_LISTED, MOST_SUSPECTS, MOST_PICTURES, MOST_CATEGORIES = 1000, 200, 200, 60, 60, 80
DETAILS = ("held_out/mabo", "held_out/f1", "held_out/exact_count")  # scores that would crowd the headlines
MOST_MISTAKES = 18  # of each kind
LONGEST_NAME, LONGEST_CONFIG = 80, 50_000
ROW_WIDTHS = {40: 6, 80: 4, MOST_SECTIONS: 2}  # up to this many classes: so many pictures in a row
PICTURE_SIDE = 1100
CURVE_POINTS = 50
COUNT_RANGES = {
    "no box": 0,
    "1 box": 1,
    "2 boxes": 2,
    "3 to 5": 3,
    "6 to 20": 6,
    "over 20": 21,
}  # and where each starts


@dataclass(frozen=True)
class ClassSection:
    label: int
    gallery: dict[str, list[Example]]
    categories: list[ShownCategory]
    curve: str | None  # SVG points
    drawn_at: tuple[float, float] | None  # where on the curve the threshold lies


def write_report(results: Results, file: Path) -> None:
    environment = templates(HERE)
    environment.filters["short"] = _short
    environment.filters["private"] = partial(without_folders, root=results.root)
    template, content = environment.get_template("page.html"), _content(results)

    def render(embed: Callable[[Thumbnail], str]) -> bytes:
        return template.render(content, embed=embed).encode(errors="backslashreplace")

    areas: list[int] = []

    def measure(thumbnail: Thumbnail) -> str:
        areas.append(thumbnail.side**2)
        return ""

    bytes_per_pixel = (MOST_BYTES - len(render(measure))) / max(1, sum(areas))
    file.write_bytes(render(lambda thumbnail: thumbnail.data_uri(int(bytes_per_pixel * thumbnail.side**2))))


def _content(results: Results) -> dict[str, Any]:
    classes, boxes = results.classes, results.boxes
    with_boxes = np.bincount(boxes.label[boxes.is_best()].numpy(), minlength=len(classes))
    tagged = np.bincount(results.data.tags.pairs[:, 1], minlength=len(classes))
    images = with_boxes if results.command == "predict" else tagged
    by_size = np.argsort(-images, kind="stable")
    shown = sorted(by_size[(images + with_boxes)[by_size] > 0][:MOST_SECTIONS].tolist())
    galleries = Galleries(results, next(width for most, width in ROW_WIDTHS.items() if len(shown) <= most))
    curves = results.scorer.curves(results.all_boxes) if results.scorer else [None] * len(classes)
    sections = [
        ClassSection(
            label,
            galleries.of_class(label),
            galleries.categories(label, MOST_CATEGORIES),
            *_plot(curves[label], results.thresholds[label]),
        )
        for label in shown
    ]
    stages = [stage for stage in ("localizer", "detector") if "misses" in results.metrics.get(stage, {})]
    config, scores = shared_settings(results.config), list_scores(results.metrics)
    verdicts = results.metrics.get("verdicts", {})
    return {
        "results": results,
        "metrics": results.metrics,
        "source": config.get("detections") or config.get("run") or config.get("start_from"),
        "version": __version__,
        "scores": scores,
        "headlines": [score for score in scores if score.key.startswith("held_out/") and score.key not in DETAILS],
        "figures": [score for score in scores if score.key.startswith(("localizer/", "detector/"))],
        "before": {score.key: score for score in list_scores(results.metrics.get("start", {}))},
        "verdicts": verdicts,
        "advice": _advice(verdicts),
        "mistakes": _mistakes(results, galleries),
        "misses": {stage: results.metrics[stage]["misses"] for stage in stages},
        "rows": sorted(by_size[:MOST_ROWS].tolist()),
        "image_counts": images.tolist(),
        "box_counts": np.bincount(boxes.label.numpy(), minlength=len(classes)).tolist(),
        "counts": _count_ranges(np.bincount(boxes.image.numpy(), minlength=len(results.data.images))),
        "count_error": results.metrics.get("detector", {}).get("count_error", {}),
        "sections": {section.label: section for section in sections},
        "width": galleries.width,
        "suspects": galleries.suspects(MOST_SUSPECTS),
        "missing": galleries.missing(MOST_SUSPECTS),
        "pictures": [
            Thumbnail.of_array(pixels, PICTURE_SIDE, title)
            for title, pixels in list(results.pictures.items())[:MOST_PICTURES]
        ],
        "skipped": sorted(results.data.skipped.items())[:MOST_LISTED],
        "notes": [*results.metrics.get("warnings", ()), *results.data.notes][:MOST_LISTED],
        "config": yaml.safe_dump(config, sort_keys=False, allow_unicode=True)[:LONGEST_CONFIG],
        **script_of(HERE),
    }


def _advice(verdicts: dict[str, dict[str, str]]) -> dict[tuple[str, str], list[str]]:
    """The classes that share a verdict and a next step, the worst verdict first."""
    classes: dict[tuple[str, str], list[str]] = {}
    for name, own in worst_first(verdicts)[:MOST_ROWS]:
        classes.setdefault((own["verdict"], own["next_step"]), []).append(name)
    return classes


def _mistakes(results: Results, galleries: Galleries) -> dict[str, tuple[int, list[Example]]]:
    """For each kind, how many there are, and some of them."""
    if (found := find_mistakes(results)) is None:
        return {}
    return {
        "false_alarms": (len(found.untagged) + len(found.false_boxes), galleries.false_alarms(found, MOST_MISTAKES)),
        "misses": (len(found.unfound) + len(found.missed_objects), galleries.misses(found, MOST_MISTAKES)),
    }


def _count_ranges(counts: np.ndarray) -> dict[str, int]:
    """How many images have each number of boxes. Ranges that none has are left out."""
    images = np.bincount(np.searchsorted(list(COUNT_RANGES.values()), counts, side="right") - 1)
    return {name: number for name, number in zip(COUNT_RANGES, images.tolist(), strict=False) if number}


def _plot(curve: Curve | None, threshold: float) -> tuple[str | None, tuple[float, float] | None]:
    """Recall to the right and precision upwards, in a square of 100."""
    if curve is None or not len(curve.score):
        return None, None
    recall = np.linspace(0, curve.recall[-1], CURVE_POINTS)
    points = [*zip(recall, curve.envelope()[np.searchsorted(curve.recall, recall)], strict=True), (recall[-1], 0)]
    last = int((curve.score >= threshold).sum()) - 1
    drawn_at = (100 * curve.recall[last], 100 - 100 * curve.precision[last]) if last >= 0 else None
    return " ".join(f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in points), drawn_at


def _short(text: object, longest: int = LONGEST_NAME) -> str:
    """The end of a path says the most."""
    whole = str(text)
    return whole if len(whole) <= longest else f"{whole[: longest // 4]}…{whole[-3 * longest // 4 :]}"
