"""Training, from tagged images to boxes and a detector."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lcl_torch.data.dataset import Dataset, open_dataset
from lcl_torch.data.sample import learning_sample
from lcl_torch.detectors.blocks import detect_in_blocks
from lcl_torch.detectors.thresholds import choose_thresholds
from lcl_torch.errors import UserError
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.jobs import TrainJob
from lcl_torch.model import Model
from lcl_torch.outputs.results import Findings
from lcl_torch.run import Run
from lcl_torch.runtime.progress import say
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import PRESENT, UNKNOWN, Tags
from lcl_torch.tiles.grid import count_tiles, cut_tiles, tiled
from lcl_torch.tiles.whole import in_whole_images

LOCALIZER_THRESHOLD = 0.3  # a localizer scores an image's lesser finds relative to its best


def train(job: TrainJob) -> Path:
    assert job.out
    with Run.start("train", job) as run:
        engine, backbone = run.engine, Backbone(job.backbone, run.engine.hardware)
        with run.meter.measure("data"):
            listing = engine.decide(lambda: job.data.read("train"))
            run.aim(job.out, listing)
            engine.each(lambda: [need.cache_key for need in _needs(job, backbone)])  # missing weights show here, early
            data = open_dataset(listing, engine, job.cache)
            if not len(data.tags.pairs):
                raise UserError(f"No readable image of {listing.root} has a tag, so there is nothing to learn.")
            if job.tile:
                _check_tiling(data, job.tile)
        return train_on(data, backbone, job, run)


def train_on(data: Dataset, backbone: Backbone, job: TrainJob, run: Run) -> Path:
    measure, needs = run.meter.measure, _needs(job, backbone)
    sample = learning_sample(data.tags, data.images.digests, job.max_per_class, job.seed)
    rest = np.setdiff1d(np.arange(len(data.tags)), sample)  # only boxed, so their features are never stored
    bank = FeatureBank(data.images, backbone, run.engine, job.cache)
    features, image_tags = bank.select(sample), data.tags.select(sample)  # the true boxes stay behind in `data`
    tiles = cut_tiles(features.images, job.tile) if job.tile and features.images.sizes.max() > job.tile else None
    say(
        f"No training image is larger than tile={job.tile}, so none is cut",
        run.engine.leads and bool(job.tile) and not tiles,
    )
    # With tiles, these two are of the tiles, and are all that the stages see.
    features, tags = (tiled(features, tiles), image_tags.select(tiles.parent)) if tiles else (features, image_tags)
    stage = run.begin(data).then("data", features.images.digests, tags.fingerprint(), [n.cache_key for n in needs])
    say(f"Learning from {len(sample)} of them, then boxing all", run.engine.progress and len(rest) > 0)

    with measure("features"):
        features.prepare(needs)

    review, metrics = None, dict[str, Any](learned_from=len(sample))
    if tiles:  # the audit judges whole images, in which such objects do not show
        from lcl_torch.tiles.choice import choose_tiles  # imports Lightning

        with measure("tiles"):
            stage = stage.then("tiles")
            tags = choose_tiles(features, image_tags, tiles.parent, stage)
        metrics["tiles"] = {"side": job.tile, "count": len(tiles), "chosen": len(tags.pairs)}
    elif job.audit:
        with measure("audit"):  # a side branch: nothing else in the localizer's key depends on it
            review = job.audit.review(features, tags, stage.then("audit", job.audit))
        counts = {"tags": len(tags.pairs), "suspect": len(review.suspect), "unjudged_classes": review.unjudged}
        metrics["audit"] = {**counts, "recognition": review.recognition}

    with measure("localizer"):
        stage = stage.then("localizer", job.localizer)
        found = job.localizer.localize(features, tags, stage)  # of all tags, so a suspect one keeps its box
    suspect = np.unique(np.concatenate([found.doubted, *([review.suspect] if review else [])]), axis=0)
    trusted, boxes, categories = tags.with_state(suspect, UNKNOWN), found.boxes, found.categories
    if tiles:
        boxes, suspect, categories = in_whole_images(found, tiles, tags)
    model = drawer = Model(tags.classes, backbone, None, [LOCALIZER_THRESHOLD] * len(tags.classes), job.tile)
    pictures, scorer = found.pictures, Scorer(data.tags, data.truth, data.protocol)
    records = () if tiles else found.objects.each(range(found.count))
    metrics["localizer"] = scorer.select(sample).localization(boxes, records)

    if job.detector:
        with measure("detector"):
            stage = stage.then("detector", job.detector, trusted.fingerprint())
            detector = job.detector.train(features, trusted, found, stage)
        with measure("boxing"):
            detect = partial(detect_in_blocks, detector, bank, stage=stage, tile=job.tile, tags=data.tags)
            best = detect(sample, keep=Boxes.is_best).within(sample)
            thresholds = choose_thresholds(best, image_tags.with_state(suspect, UNKNOWN))
            model = replace(model, detector=detector, thresholds=thresholds)
            least = job.min_score if data.truth is None else 0  # the long tail serves for scoring only
            keep = partial(_for_tags, data.tags, model, least)
            redrawn = Boxes.joined([detect(sample, keep=keep), detect(rest, keep=keep)])
        metrics["detector"] = scorer.localization(redrawn)
        if detector.redraws or len(rest):
            boxes, drawer = redrawn, model
        if job.report and hasattr(detector, "pictures"):
            pictures = pictures | detector.pictures(tags.classes)

    wrong = np.full(len(data.tags.pairs), np.nan)
    wrong[np.isin(data.tags.pairs[:, 0], sample)] = review.wrong if review else np.nan
    findings = Findings(
        boxes,
        boxes[_for_tags(data.tags, drawer, job.min_score, boxes)],
        run.thresholds(drawer.thresholds),
        {stage: scores for stage, scores in metrics.items() if scores},
        scorer,
        suspect=frozenset(zip(sample[suspect[:, 0]].tolist(), suspect[:, 1].tolist(), strict=True)),
        wrong=wrong,
        categories=[replace(c, examples=[(int(sample[i]), box) for i, box in c.examples]) for c in categories],
        pictures=pictures,
    )
    return run.finish(findings, features, model)


def _needs(job: TrainJob, backbone: Backbone) -> list[Extractor]:
    needs = [need for step in (job.audit, job.localizer, job.detector) if step for need in step.needs(backbone)]
    return [*needs, backbone] if job.tile else needs


def _check_tiling(data: Dataset, side: int) -> None:
    if count_tiles(data.images, side).max() == 1:
        return
    for label in np.flatnonzero(data.tags.absent_counts == 0):
        raise UserError(
            f"tile= needs images without {data.tags.classes[label]} to tell which tiles show it: "
            "add some, or leave out tile=."
        )


def _for_tags(tags: Tags, model: Model, min_score: float | None, boxes: Boxes) -> torch.Tensor:
    """[boxes] bool: the confident boxes of each tag, and at least its best one."""
    tagged = torch.from_numpy(np.asarray(tags.state_of(boxes.image.numpy(), boxes.label.numpy()) == PRESENT))
    return tagged & (model.confident(boxes, min_score) | boxes.is_best())
