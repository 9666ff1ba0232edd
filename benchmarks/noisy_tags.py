"""How well the audit finds wrong tags that were planted in PASCAL VOC 2007.

    python benchmarks/noisy_tags.py VOC2007 --lists LISTS   # 6×2, with a fifth of each class replaced
    python benchmarks/noisy_tags.py VOC2007 --split train --share 0 --seeds 1   # VOC's own classes and tags

Further arguments, such as audit.cut=0.5, are settings of `lcl-train`.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

from lcl_torch.config import compose_config, train_job
from lcl_torch.data.dataset import Dataset, Listing, open_dataset
from lcl_torch.data.readers import DataSource
from lcl_torch.data.readers.voc6x2 import Voc6x2Source
from lcl_torch.evaluation.corloc import corloc
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import FeatureBank
from lcl_torch.jobs import TrainJob
from lcl_torch.refiners.base import refined
from lcl_torch.refiners.pixel_fitting import PixelFitting
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import ABSENT, Tags

CALIBRATION_EDGES = [0.05, 0.2, 0.5, 0.8]


def plant(clean: Listing, voc: Listing, share: float, rng: np.random.Generator) -> Listing:
    """Move a share of each class's tags to VOC images that lack it. Only the other tags keep ground truth."""
    assert clean.boxes is not None
    rows = {name: row for row, name in enumerate(voc.names)}
    voc_row = np.array([rows[name] for name in clean.names])
    kept, planted = [], []
    for label, (name, images) in enumerate(zip(clean.tags.classes, clean.tags.images_of, strict=True)):
        moved = round(share * len(images))
        lacking = voc.tags.states(np.arange(len(rows)))[:, voc.tags.classes.index(name.partition("_")[0])] == ABSENT
        kept += [(row, label) for row in voc_row[rng.permutation(images)[moved:]]]
        planted += [(row, label) for row in rng.choice(np.flatnonzero(lacking), moved, replace=False)]
    image, labels = np.array(kept + planted).T
    used = np.unique(image)
    truth, right = clean.boxes.renumbered(images=voc_row), set(kept)
    truth = truth[np.array([pair in right for pair in zip(truth.image.tolist(), truth.label.tolist(), strict=True)])]
    return replace(
        clean,
        names=[voc.names[row] for row in used],
        tags=Tags.from_pairs(clean.tags.classes, len(used), np.unique(image, return_inverse=True)[1], labels),
        boxes=truth.renumbered(images=used.searchsorted(np.arange(len(rows)))),
    )


def calibration(probability: np.ndarray, wrong: np.ndarray) -> list[dict[str, float]]:
    bins = np.digitize(probability, CALIBRATION_EDGES)
    return [
        {"tags": int(some.sum()), "predicted": percent(probability[some]), "wrong": percent(wrong[some])}
        for some in (bins == number for number in np.unique(bins))
    ]


def percent(values: np.ndarray) -> float:
    return round(100 * float(values.mean()), 2)


def ranking(probability: np.ndarray, flagged: np.ndarray, wrong: np.ndarray) -> dict[str, Any]:
    figures = {"tags": len(wrong), "right_flagged": percent(flagged[~wrong])}
    if not wrong.any():
        return figures
    pairs_in_order = mannwhitneyu(probability[wrong], probability[~wrong]).statistic
    return figures | {"caught": percent(flagged[wrong]), "auc": round(pairs_in_order / wrong.sum() / (~wrong).sum(), 4)}


def corloc_of_rest(boxes: Boxes, of: Dataset, noisy: Dataset) -> float:
    """Of boxes on the images of one data set, over the tags that are right in another."""
    assert noisy.truth is not None
    rows = {name: row for row, name in enumerate(noisy.images.names)}
    boxes = boxes.renumbered(images=np.array([rows.get(name, -1) for name in of.images.names]))
    return percent(corloc(boxes, noisy.truth, len(noisy.tags.classes)).numpy())


def run(job: TrainJob, clean: Listing, voc: Listing, share: float, seeds: int, localize: bool, state: Path) -> None:
    assert job.audit
    engine = Engine.start(**job.trainer)
    backbone = Backbone(job.backbone, engine.hardware)

    def features_of(data: Dataset) -> FeatureBank:
        features = FeatureBank(data.images, backbone, engine, job.cache)
        features.prepare([backbone, *job.localizer.needs(backbone)])
        return features

    outcomes = []
    for seed in range(seeds):
        stage = Stage(engine, state, seed)
        noisy = open_dataset(plant(clean, voc, share, stage.rng("plant")), engine)
        assert noisy.truth is not None
        review = job.audit.review(features_of(noisy), noisy.tags, stage.then("audit"))
        right = set(zip(noisy.truth.image.tolist(), noisy.truth.label.tolist(), strict=True))
        suspect, pairs = set(map(tuple, review.suspect.tolist())), list(map(tuple, noisy.tags.pairs.tolist()))
        outcomes.append(
            (review.wrong, np.array([p in suspect for p in pairs]), np.array([p not in right for p in pairs]))
        )
        figures = {"seed": seed, **ranking(*outcomes[-1]), "held_out_ap": review.recognition["ap"]["mean"]}
        if localize:
            for name, data in {"clean": open_dataset(clean, engine), "noisy": noisy}.items():
                given = features_of(data), data.tags, stage.then("localizer", name)
                found = refined(job.localizer.localize(*given), PixelFitting(), *given)
                figures[f"corloc_{name}"] = corloc_of_rest(found.boxes, data, noisy)
        print(json.dumps(figures), flush=True)
    probability, flagged, wrong = map(np.concatenate, zip(*outcomes, strict=True))
    print(json.dumps({"seed": "all", **ranking(probability, flagged, wrong)}))
    print(json.dumps({"calibration": calibration(probability, wrong)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("voc", help="the VOC2007 folder")
    parser.add_argument("--lists", help="the folder of 6×2's lists; without it, VOC's twenty classes are used")
    parser.add_argument("--split", default="trainval")
    parser.add_argument("--share", type=float, default=0.2, help="of each class's tags that are made wrong")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--corloc", action="store_true", help="also localize, with the wrong tags and without")
    options, settings = parser.parse_known_args()
    voc = DataSource(options.voc, "voc", options.split).read(options.split)
    clean = Voc6x2Source(options.voc, options.lists, options.split).read(options.split) if options.lists else voc
    with tempfile.TemporaryDirectory() as state:
        job = train_job(compose_config("train", ["out=unused", "trainer.enable_progress_bar=false", *settings]))
        run(job, clean, voc, options.share, options.seeds, options.corloc, Path(state))


if __name__ == "__main__":
    main()
