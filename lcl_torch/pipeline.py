"""Training: data set → localizer → refiners → detector → boxes.

The stages work on a `View` of the data set, which holds no ground truth, but the boxes of `boxes=`, if any.
All that leaves them goes back through the view, so every image here has the data set's own number.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lcl_torch.audit import Review
from lcl_torch.corrections import read_drawn, with_drawn
from lcl_torch.data.dataset import Dataset, open_dataset, refuse_unlearnable
from lcl_torch.data.featureless import find_featureless
from lcl_torch.data.listing import Listing
from lcl_torch.data.sample import learning_sample
from lcl_torch.data.wording import counted
from lcl_torch.detector_training import check_operating_point, class_verdicts, holds_out, train_detector
from lcl_torch.detectors.thresholds import choose_thresholds
from lcl_torch.earlier import EarlierRun
from lcl_torch.errors import UserError
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.jobs import TrainJob
from lcl_torch.localizers.drawn import NoLocalizer, can_learn, localize
from lcl_torch.model import Model
from lcl_torch.outputs.folder import keep_inputs
from lcl_torch.outputs.results import Findings
from lcl_torch.refiners.base import refined
from lcl_torch.run import Run
from lcl_torch.runtime.progress import say
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Drawn
from lcl_torch.structures.tags import PRESENT, UNKNOWN, Tags
from lcl_torch.tiles.detection import detect_in_blocks
from lcl_torch.tiles.frames import with_chosen_frames
from lcl_torch.tiles.grid import count_tiles
from lcl_torch.views import View

LOCALIZER_THRESHOLD = 0.3  # a localizer scores an image's lesser finds relative to its best


def train(job: TrainJob) -> Path:
    assert job.out
    with Run.start("train", job) as run:
        engine, backbone = run.engine, Backbone(job.backbone, run.engine.hardware)
        with run.meter.measure("data"):
            listing = engine.decide(lambda: job.data.read("train"))
            run.aim(job.out, listing)
            earlier = engine.each(partial(EarlierRun.read, job.start_from, job, backbone)) if job.start_from else None
            if job.boxes:
                data, job = _open_with_boxes(listing, job.boxes, job, run)
            else:
                engine.each(lambda: [need.cache_key for need in _needs(job, backbone)])  # missing weights show early
                data = open_dataset(listing, engine, job.cache)
            refuse_unlearnable(data.tags, listing.root)
            if hasattr(job.localizer, "check"):
                job.localizer.check(data.tags)
            if job.tile and not isinstance(job.localizer, NoLocalizer):
                _check_tiling(data, job.tile)
            check_operating_point(job, data.tags)
        return train_on(data, backbone, job, run, earlier)


def _open_with_boxes(listing: Listing, path: Path, job: TrainJob, run: Run) -> tuple[Dataset, TrainJob]:
    """If every tag has its drawn boxes, the job is left with its detector, and the audit's search for twins."""
    engine, drawn = run.engine, run.engine.decide(lambda: read_drawn(path, listing))
    engine.decide(lambda: keep_inputs(run.out, drawn.listing.files, ()))
    tagged = open_dataset(listing, engine, job.cache)
    data, notes = engine.each(lambda: with_drawn(tagged, drawn, listing.root, path))
    boxes = counted(sum(map(len, data.drawn.values())), "drawn box", "drawn boxes")
    steered = len({label for own in data.chosen.values() for label in own.labels.tolist()})
    choices = f", and a chosen category for {counted(steered, 'class', 'classes')}" if steered else ""
    say("\n  Warning: ".join([f"{boxes} in {counted(len(data.drawn), 'image')}{choices}", *notes]), engine.leads)
    if np.isin(data.tags.pairs[:, 0], list(data.drawn)).all():
        job = replace(job, audit=job.audit if holds_out(job) else None, localizer=NoLocalizer(), refiners=[])
    return data, job


def train_on(data: Dataset, backbone: Backbone, job: TrainJob, run: Run, earlier: EarlierRun | None = None) -> Path:
    measure, needs, stage = run.meter.measure, _needs(job, backbone), run.begin(data)
    data = run.data = with_chosen_frames(data, backbone, job.cache, stage, job.tile)
    bank = FeatureBank(data.images, backbone, run.engine, job.cache)
    scorer = Scorer(data.tags, data.truth, data.protocol).without(data.drawn)

    with measure("features"):
        usable = _usable_images(data, stage)
        view = _view(bank, data.tags, data.drawn, usable, job)
        features = view.features
        features.prepare(needs)
    stage = stage.then("data", features.images.digests, view.tags.fingerprint(), [need.cache_key for need in needs])
    metrics: dict[str, Any] = {"learned_from": len(view.images), "drawn_images": len(data.drawn)}
    steerable = can_learn(job.localizer) and not view.tiles
    chosen = view.within(data.chosen) if steerable else {}
    unheeded = bool(data.chosen) and not steerable and run.engine.leads
    say("The chosen categories are not used: only localizer=proposals learns from them, and not with tile=", unheeded)
    for image, own in (*data.drawn.items(), *chosen.items()):
        stage = stage.then("data", image, {name: values.tolist() for name, values in own.record().items()})

    review = Review.skipped(data.tags.select(view.images))
    if view.tiles:  # the audit judges whole images, in which objects this small do not show
        from lcl_torch.tiles.choice import choose_tiles  # imports Lightning

        with measure("tiles"):
            stage = stage.then("tiles")
            if not isinstance(job.localizer, NoLocalizer):
                tile_tags = choose_tiles(features, data.tags.select(view.images), view.tiles.parent, stage)
                view = replace(view, tags=tile_tags).with_drawn(data.drawn)
        metrics["tiles"] = {"side": job.tile, "count": len(view.tags), "chosen": len(view.tags.pairs)}
    elif job.audit and not isinstance(job.localizer, NoLocalizer):
        with measure("audit"):  # the localizer's saved state does not depend on it
            review = job.audit.review(features, view.tags, stage.then("audit", job.audit))
            review = review.trusting(view.drawn, view.tags)
        metrics["audit"] = review.metrics()
    if job.audit and holds_out(job) and review.group is None:  # no tag was judged, but twins are held out together
        with measure("twins"):
            whole = bank.select(view.images), data.tags.select(view.images)
            review = replace(review, group=job.audit.twins(*whole, stage.then("twins")))

    with measure("localizer"):  # of all tags: a suspect one keeps its box
        stage = stage.then("localizer", job.localizer)
        found = taught = localize(job.localizer, features, view.tags, view.drawn, chosen, stage)
    doubted = np.unique(np.concatenate([found.doubted, review.suspect]), axis=0)
    trusted = view.tags.with_state(doubted, UNKNOWN)

    with measure("refiners"):
        for refiner in job.refiners:
            for_detector = getattr(refiner, "for_detector", False)
            if job.detector or not for_detector:
                stage = stage.then("refiner", refiner, trusted.fingerprint())
                taught = refined(taught, refiner, features, trusted, stage)
                found = found if for_detector else taught

    boxes, suspect, pictures = view.boxes(found.boxes).overruled(data.drawn), view.pairs(doubted), found.pictures
    proposals = found.proposals.each(range(len(view.images))) if found.proposals and not view.tiles else ()
    metrics["localizer"] = scorer.select(view.images).localization(boxes.within(view.images), proposals)
    model = drawer = Model(data.tags.classes, backbone, None, [LOCALIZER_THRESHOLD] * len(data.tags.classes), job.tile)

    top_scores = trained = None
    group = data.tags.group if review.group is None else view.groups(data.tags.group, review.group)
    if job.detector:
        with measure("detector"):
            stage = stage.then("detector", job.detector, trusted.fingerprint())
            grouped = replace(data, tags=replace(data.tags, group=group))
            trained = train_detector(grouped, bank, replace(view, tags=trusted), taught, job, earlier, stage)
        with measure("boxing"):
            detector, bank, thresholds, stage = trained.detector, trained.bank, trained.thresholds, trained.stage
            detect = partial(detect_in_blocks, detector, bank, stage=stage, tile=job.tile, tags=data.tags)
            if thresholds is None:  # there was no trial
                best = detect(view.images, keep=Boxes.is_best).within(view.images)
                thresholds = choose_thresholds(best, data.tags.with_state(suspect, UNKNOWN).select(view.images))
            model = replace(model, backbone=bank.backbone, detector=detector, thresholds=thresholds)
            least = job.min_score if data.truth is None else 0  # the long tail serves for scoring only
            keep, unseen = partial(_for_tags, data.tags, model, least), np.setdiff1d(usable, view.images)
            detected = Boxes.joined([detect(view.images, keep=keep), detect(unseen, keep=keep)])
        metrics |= {"detector": scorer.localization(detected), "held_out": trained.scores, "warnings": trained.warnings}
        metrics["verdicts"] = class_verdicts(trained, data, boxes, job.tile)
        if earlier:
            metrics["start"] = {"held_out": earlier.metrics.get("held_out", {})}
        if detector.replaces_boxes or len(unseen):
            boxes, drawer = detected.overruled(data.drawn), model
            tops = [detect(images, keep=Boxes.is_top) for images in (view.images, unseen)]  # untagged classes too
            top_scores = Boxes.joined(tops).overruled(data.drawn).top_scores(len(data.images))
        if job.report:
            pictures = pictures | detector.pictures(data.tags.classes)

    featureless = ~np.isin(data.tags.pairs[:, 0], usable)
    wrong = np.where(featureless, 1, np.nan)
    wrong[np.isin(data.tags.pairs[:, 0], view.images)] = review.wrong
    findings = Findings(
        boxes,
        boxes[_for_tags(data.tags, drawer, job.min_score, boxes)],
        run.thresholds(drawer.thresholds),
        {stage: scores for stage, scores in metrics.items() if scores},
        scorer,
        suspect=frozenset(map(tuple, np.concatenate([suspect, data.tags.pairs[featureless]]).tolist())),
        wrong=wrong,
        missing={(int(view.images[image]), label): score for (image, label), score in review.missing.items()},
        top_scores=top_scores,
        categories=list(map(view.category, found.categories)),
        pictures=pictures,
        learned=view.images,
        proposals=partial(view.proposals, found.proposals) if found.proposals else None,
        steerable=steerable,
        group=None if review.group is None else group,
        held_out=trained.held_out if trained else None,
        trial=trained.trial if trained else None,
        earlier=earlier.hashes.images if earlier else np.empty(0, np.uint64),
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


def _usable_images(data: Dataset, stage: Stage) -> np.ndarray:
    """All but the plain pictures that have a tag. No stage sees those, so they get no box and teach nothing."""
    tagged = np.setdiff1d(data.tags.pairs[:, 0], np.array(list(data.drawn), np.int64))
    if not len(tagged):
        return np.arange(len(data.images))
    plain = find_featureless(data.images, tagged, stage.then("data", data.images.digests))
    if len(plain) == len(tagged) and not data.drawn:
        raise UserError(
            f"Every tagged image is of one plain colour, as {data.images.names[plain[0]]} is: none shows its tag."
        )
    say(f"Tagged but of one plain colour, and so suspect: {len(plain)} of them", stage.engine.leads and len(plain) > 0)
    return np.setdiff1d(np.arange(len(data.images)), plain)


def _view(bank: FeatureBank, tags: Tags, drawn: Drawn, usable: np.ndarray, job: TrainJob) -> View:
    """Usable images outside the sample are only boxed, so their features are never stored."""
    sample = learning_sample(tags.select(usable), bank.images.select(usable).digests, job.max_per_class, job.seed)
    sample = np.union1d(sample, usable.searchsorted(list(drawn)))
    view, engine = View.of(bank, tags, usable[sample], job.tile).with_drawn(drawn), bank.engine
    uncut = bool(job.tile) and not view.tiles
    say(f"No training image is larger than tile={job.tile}, so none is cut", engine.leads and uncut)
    say(f"Learning from {len(sample)} of them, then boxing all", engine.progress and len(sample) < len(usable))
    return view


def _for_tags(tags: Tags, model: Model, min_score: float | None, boxes: Boxes) -> torch.Tensor:
    """[boxes] bool: the confident boxes of each tag, and at least its best one."""
    tagged = torch.from_numpy(np.asarray(tags.state_of(boxes.image.numpy(), boxes.label.numpy()) == PRESENT))
    return tagged & (model.confident(boxes, min_score) | boxes.is_best())
