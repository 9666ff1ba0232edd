"""Evaluating and predicting with a trained detector."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from lcl_torch.data.dataset import Dataset, Listing, open_dataset
from lcl_torch.data.footage import every, file_numbers
from lcl_torch.data.images import find_images
from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.evaluation.class_names import near_miss, unmatched
from lcl_torch.evaluation.detections import open_detections
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.features.bank import FeatureBank
from lcl_torch.jobs import EvaluateJob, PredictJob
from lcl_torch.model import Model, load_model
from lcl_torch.outputs.folder import evaluation_folder
from lcl_torch.outputs.leakage import LEARNED, TrainingHashes, refuse_detected_boxes
from lcl_torch.outputs.manifest import is_a_result
from lcl_torch.outputs.results import Findings
from lcl_torch.run import Run
from lcl_torch.runtime.progress import say
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import UNKNOWN, Tags
from lcl_torch.tiles.detection import detect_in_blocks, detect_whole
from lcl_torch.tiles.grid import count_tiles, cut_tiles, tiled

FOREIGN_THRESHOLD = 0.5  # for another tool's detections


def evaluate(job: EvaluateJob) -> Path:
    with Run.start("evaluate", job) as run:
        engine, measure = run.engine, run.meter.measure
        if job.run is None:
            return _evaluate_file(job, run)
        with measure("data"):
            listing = engine.decide(lambda: job.data.read("val"))
            run.aim(job.out or evaluation_folder(job.run, listing.split), listing)
            model, detector = engine.each(partial(load_model, job.run, engine.hardware, job.weights, job.tile))
            data = _test_set(model, listing, job, run)
        stage = run.begin(data).then("detector", data.images.digests, model.fingerprint())
        with measure("features"):
            features = FeatureBank(data.images, model.backbone, engine, job.cache)
            views = tiled(features, cut_tiles(data.images, model.tile)) if model.tile else features
            views.prepare(detector.needs(model.backbone))
        with measure("detector"):
            boxes = detect_whole(detector, features, stage, model.tile)
        engine.decide(lambda: refuse_detected_boxes(data, boxes))
        drawn = boxes[model.confident(boxes, job.min_score)]
        return run.finish(_scored(boxes, drawn, run.thresholds(model.thresholds), data, job), features)


def _test_set(model: Model, listing: Listing, job: EvaluateJob, run: Run) -> Dataset:
    """The data under the model's classes, and without its training images unless their split is asked for."""
    assert job.run
    tagged = [listing.tags.classes[label] for label in np.unique(listing.tags.pairs[:, 1])]
    if near := near_miss(tagged, model.classes):
        raise UserError(
            f"The data's class {near[0]} is not the model's {near[1]}: rename it, "
            "or if it is another class, list those to score in data.classes."
        )
    data = _fitted_to(model, open_dataset(listing, run.engine, run.job.cache, trains=False))
    told, notes = len(data.notes), list(data.notes)
    if unknown := unmatched(tagged, model.classes):
        notes.append(f"Not among the model's classes, so taken as background: {some(unknown)}.")
    if absent := unmatched(model.classes, [*tagged, *listing.left_out]):
        notes.append(f"Among the model's classes, but in no image here: {some(absent)}.")
    data = replace(data, notes=notes)
    training = run.engine.decide(partial(TrainingHashes.read, job.run))
    run.engine.decide(partial(training.refuse_found_boxes, data))
    if not str(job.config["data"].get("split")).lower().startswith("train"):  # also trainval and train2017
        data = run.engine.each(partial(training.new_images, data))
    for note in data.notes[told:]:
        say(f"  Warning: {note}", run.engine.leads)
    return data


def _evaluate_file(job: EvaluateJob, run: Run) -> Path:
    assert job.detections and job.out
    with run.meter.measure("data"):
        listing = run.engine.decide(lambda: job.data.read("val"))
        run.aim(job.out, listing)
        data, boxes = open_detections(job.detections, listing, run.engine)
        if is_a_result(job.detections):  # another tool's may well be the ground truth itself, as a trial of the scoring
            run.engine.decide(lambda: refuse_detected_boxes(data, boxes))
    run.begin(data)
    (least,) = run.thresholds([FOREIGN_THRESHOLD])
    return run.finish(_scored(boxes, boxes[boxes.score >= least], [least] * len(data.tags.classes), data, job))


def predict(job: PredictJob) -> Path:
    assert job.out
    with Run.start("predict", job) as run:
        engine, measure = run.engine, run.meter.measure
        with measure("data"):
            root, names = engine.decide(lambda: find_images(job.images))
            scanned = Path(job.images).expanduser().is_dir()
            listing = Listing("images", root, names, Tags.from_names([[]] * len(names)), scanned=scanned)
            run.aim(job.out, listing)
            model, detector = engine.each(partial(load_model, job.run, engine.hardware, job.weights, job.tile))
            data = _fitted_to(model, open_dataset(listing, engine, job.cache, every(job.every)))
        stage = run.begin(data).then("detector", model.fingerprint())
        with measure("detector"):
            # Each image is looked at once, so the cache is read but not added to.
            features = FeatureBank(data.images, model.backbone, engine, job.cache)

            def keep(found: Boxes) -> Tensor:
                return model.confident(found, job.min_score) | found.is_top()  # which scores an image without finds

            boxes = detect_in_blocks(detector, features, np.arange(len(data.images)), stage, keep, model.tile)
        drawn = boxes[model.confident(boxes, job.min_score)]
        return run.finish(Findings(boxes, drawn, run.thresholds(model.thresholds)), features)


def _fitted_to(model: Model, data: Dataset) -> Dataset:
    data = data.with_classes(model.classes)
    if model.tile:
        count_tiles(data.images, model.tile)  # refuses too many, before the folder is made
    return data


def _scored(boxes: Boxes, drawn: Boxes, thresholds: list[float], data: Dataset, job: EvaluateJob) -> Findings:
    """A video's tag is of no one frame: it is recognised in the video's best frame, and judges no box."""
    file, pairs = file_numbers(data.images), data.tags.pairs
    tags = data.tags.with_state(pairs[np.bincount(file)[file[pairs[:, 0]]] > 1], UNKNOWN)
    scorer = Scorer(tags, data.truth, job.protocol or data.protocol, job.iou)
    metrics: dict[str, Any] = {"detector": scorer.detection(boxes, drawn, thresholds)}
    if file[-1] + 1 < len(file):
        of_files = replace(scorer, tags=data.tags.merged(file), truth=None)
        metrics["detector"] |= of_files.detection(boxes.renumbered(images=file), drawn, thresholds)
    if job.run:
        metrics["training_images_left_out"] = list(data.skipped.values()).count(LEARNED)
    return Findings(boxes, drawn, thresholds, metrics, scorer, foreign=job.run is None)
