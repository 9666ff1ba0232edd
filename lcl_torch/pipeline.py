"""Train, evaluate and predict, each from its input to its results."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from lcl_torch.data.boxes import Boxes
from lcl_torch.data.dataset import Dataset, Listing, open_dataset
from lcl_torch.data.images import find_images
from lcl_torch.data.tags import PRESENT, Tags
from lcl_torch.detectors.thresholds import choose_thresholds
from lcl_torch.errors import UserError
from lcl_torch.evaluation.scores import ap_metric, corloc_metric
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import FeatureBank
from lcl_torch.jobs import EvaluateJob, Job, PredictJob, TrainJob
from lcl_torch.model import Model, load_model
from lcl_torch.outputs.folder import STATE, claim, keep_apart
from lcl_torch.outputs.publish import publish, summary
from lcl_torch.outputs.results import Results
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.hardware import deterministic
from lcl_torch.runtime.meter import Meter
from lcl_torch.runtime.progress import say
from lcl_torch.runtime.stage import Stage

LOCALIZER_THRESHOLD = 0.3  # a localizer scores an image's lesser finds relative to its best


def train(job: TrainJob) -> Path:
    assert job.out
    engine = Engine.start(**job.trainer)
    meter, backbone = Meter(engine.hardware), Backbone(job.backbone, engine.hardware)
    needs = [*job.localizer.needs(backbone), *(job.detector.needs(backbone) if job.detector else [])]
    with meter.measure("data"):
        listing = engine.decide(lambda: job.data.read("train"))
        data = _open(listing, job, job.out, engine)
        tags = data.tags  # the true boxes stay behind in `data`
        if not len(tags.pairs):
            raise UserError(f"No readable image of {listing.root} has a tag, so there is nothing to learn.")
    with deterministic(engine.hardware):
        with meter.measure("features"):
            features = FeatureBank(data.images, backbone, engine, job.cache)
            features.prepare(needs)
        inputs = (data.images.digests, tags.fingerprint(), [extractor.cache_key for extractor in needs])
        stage = Stage(engine, job.out / STATE, job.seed).then("data", *inputs)
        with meter.measure("localizer"):
            stage = stage.then("localizer", job.localizer)
            found = job.localizer.localize(features, tags, stage)
        model = Model(tags.classes, backbone, None, [LOCALIZER_THRESHOLD] * len(tags.classes))
        boxes, drawn = found.boxes, model.confident(found.boxes, job.min_score)
        scored = {"localizer": boxes}
        if job.detector:
            with meter.measure("detector"):
                stage = stage.then("detector", job.detector)
                detector = job.detector.train(features, tags, found, stage)
                detections = detector.detect(features, stage, tags)
            model = Model(tags.classes, backbone, detector, choose_thresholds(detections, tags))
            scored["detector"] = _for_tags(detections, tags)
            if detector.redraws:
                boxes, drawn = scored["detector"], model.confident(scored["detector"], job.min_score)

    metrics = _costs(meter, features, data)
    if data.truth is not None:
        metrics |= {name: {"corloc": corloc_metric(own, data.truth, tags.classes)} for name, own in scored.items()}
    drawn |= boxes.is_best()  # every tag gets a box
    results = Results(
        "train",
        data.images,
        tags.classes,
        boxes[drawn],
        boxes,
        data.skipped,
        metrics,
        job.config,
        tags,
        data.truth,
        found,
    )
    return _close(results, job.out, engine, model)


def evaluate(job: EvaluateJob) -> Path:
    engine = Engine.start(**job.trainer)
    meter = Meter(engine.hardware)
    model, detector = load_model(job.run, engine.hardware, job.weights)
    with meter.measure("data"):
        listing = engine.decide(lambda: job.data.read("val"))
        out = job.out or job.run / "eval" / (listing.split or "all")
        if listing.truth is None:
            raise UserError(f"{listing.root} has no true boxes to score against.")
        data = _open(listing, job, out, engine).with_classes(model.classes)
    with deterministic(engine.hardware):
        with meter.measure("features"):
            features = FeatureBank(data.images, model.backbone, engine, job.cache)
            features.prepare(detector.needs(model.backbone))
        with meter.measure("detector"):
            boxes = detector.detect(features, _detecting(job, model, data, out, engine))

    assert data.truth is not None
    scores = {
        "ap": ap_metric(boxes, data.truth, model.classes, data.protocol),
        "corloc": corloc_metric(boxes, data.truth, model.classes),
    }
    metrics = _costs(meter, features, data) | {"detector": scores}
    drawn = boxes[model.confident(boxes, job.min_score)]
    results = Results(
        "evaluate", data.images, model.classes, drawn, boxes, data.skipped, metrics, job.config, data.tags, data.truth
    )
    return _close(results, out, engine)


def predict(job: PredictJob) -> Path:
    assert job.out
    engine = Engine.start(**job.trainer)
    meter = Meter(engine.hardware)
    with meter.measure("data"):
        root, names = engine.decide(lambda: find_images(job.images))
        model, detector = load_model(job.run, engine.hardware, job.weights)
        scanned = Path(job.images).expanduser().is_dir()
        data = _open(
            Listing("images", root, names, Tags.from_names([[]] * len(names)), scanned=scanned), job, job.out, engine
        )
    with deterministic(engine.hardware), meter.measure("detector"):
        # Each image is looked at once, so the cache is read but not added to.
        features = FeatureBank(data.images, model.backbone, engine, job.cache)
        boxes = detector.detect(features, _detecting(job, model, data, job.out, engine))

    drawn, metrics = boxes[model.confident(boxes, job.min_score)], _costs(meter, features, data)
    return _close(
        Results("predict", data.images, model.classes, drawn, boxes, data.skipped, metrics, job.config), job.out, engine
    )


def _open(listing: Listing, job: Job, out: Path, engine: Engine) -> Dataset:
    """Check that results and cache may be written where they are to go, then read the images."""

    def check() -> None:
        for setting, folder in {"out": out, "cache": job.cache}.items():
            if folder:
                keep_apart(folder, setting, listing.root, listing.names, listing.scanned)
        claim(out, job.overwrite, trains=isinstance(job, TrainJob))

    engine.decide(check)
    data = open_dataset(listing, engine)
    say(f"Working on {len(data.images)} images with {engine.world_size} × {engine.hardware}", engine.progress)
    return data


def _detecting(job: Job, model: Model, data: Dataset, out: Path, engine: Engine) -> Stage:
    return Stage(engine, out / STATE, job.seed).then("detector", data.images.digests, model.fingerprint())


def _for_tags(boxes: Boxes, tags: Tags) -> Boxes:
    return boxes[torch.from_numpy(np.asarray(tags.state_of(boxes.image.numpy(), boxes.label.numpy()) == PRESENT))]


def _costs(meter: Meter, features: FeatureBank, data: Dataset) -> dict[str, Any]:
    counts = {"images": len(data.images), "skipped": len(data.skipped), "features_computed": features.computed}
    return {**counts, "hardware": str(meter.hardware), "ranks": features.engine.world_size, "stages": meter.stages}


def _close(results: Results, out: Path, engine: Engine, model: Model | None = None) -> Path:
    engine.gather(None)  # the saved state goes once the results are written, so no rank may still be reading it
    engine.decide(lambda: publish(results, out, model))
    if engine.leads:
        print(summary(results, out))
    return out
