"""The scores in `metrics.json` as one flat list, for the summary, the report and the dashboard."""

from dataclasses import dataclass
from typing import Any

GROUPS = {
    "held_out/recognition": "held out, tags",
    "held_out/pass_or_fail": "held out, images",
    "held_out": "held out, boxes",
    "localizer": "localizer",
    "detector": "detector",
    "detector/recognition": "whole images",
    "audit/recognition": "audit's probes",
}
NAMES = {
    "corloc": "CorLoc",
    "mabo": "MABO",
    "proposal_mabo": "proposals' MABO",
    "ap": "mAP",
    "ap50": "AP50",
    "ap75": "AP75",
    "f1": "F1",
    "auroc": "AUROC",
}


@dataclass(frozen=True)
class Score:
    """In percent."""

    key: str  # its path in `metrics.json`
    group: str
    name: str
    mean: float
    protocol: str
    per_class: dict[str, float]


def list_scores(metrics: dict[str, Any]) -> list[Score]:
    scores = []
    for path, group in GROUPS.items():
        node = metrics
        for part in path.split("/"):
            node = node.get(part) or {}
        for key, value in node.items():
            if isinstance(value, dict) and (mean := value.get("mean", value.get("share"))) is not None:
                name = NAMES.get(key, key.replace("_", " "))
                scores.append(Score(f"{path}/{key}", group, name, mean, value["protocol"], value.get("per_class", {})))
    return scores
