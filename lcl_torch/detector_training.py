"""Training the detector, with a trial on held-out images that gives its scores, thresholds and verdicts."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from lcl_torch.data.dataset import Dataset
from lcl_torch.detectors.base import TAIL_SCORE, Detector
from lcl_torch.detectors.head.training import HeadTrainer
from lcl_torch.detectors.thresholds import choose_thresholds
from lcl_torch.earlier import EarlierRun
from lcl_torch.errors import UserError
from lcl_torch.evaluation.diagnosis import class_signs
from lcl_torch.evaluation.held_out import FEWEST_TAGGED, HeldOut, hold_out, pass_or_fail
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.features.bank import FeatureBank
from lcl_torch.jobs import TrainJob
from lcl_torch.localizers.base import Localization
from lcl_torch.outputs.leakage import image_hashes
from lcl_torch.outputs.trial import Trial
from lcl_torch.runtime.seeds import numpy_rng
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import Tags
from lcl_torch.tiles.detection import detect_in_blocks
from lcl_torch.views import View

TOO_FEW = f"Fewer than {FEWEST_TAGGED} tagged images could be held out, so there are no held-out scores and no verdicts"
MORE_IMAGES = "It takes more images, or more groups: a group, a video or a set of near twins is only held out whole."
NEW_IMAGES = (
    "With start_from, only images that are not drawn and that the old trial is known not to have seen are held out: "
    "add new ones, or leave out start_from."
)


@dataclass(frozen=True)
class Trained:
    detector: Detector
    bank: FeatureBank  # of the data set, at the size that the detector reads
    stage: Stage  # keyed by all that the detector depends on
    warnings: list[str]
    # The rest is from the trial, if there was one.
    thresholds: list[float] | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    held_out: HeldOut | None = None
    trial: Trial | None = None


def holds_out(job: TrainJob) -> bool:
    return isinstance(job.detector, HeadTrainer) and job.held_out > 0


def check_operating_point(job: TrainJob, tags: Tags) -> None:
    point = job.operating_point
    if point and not holds_out(job):
        raise UserError(f"{point} needs held-out scores, which take detector=head or head_quick and held_out above 0.")
    if point.max_false_alarms and not tags.empty.any():
        raise UserError("max_false_alarms needs images that show no class, and there are none: add some.")


def choose_held_out(data: Dataset, view: View, job: TrainJob, earlier: EarlierRun | None) -> np.ndarray:
    """Of the data set's images. `data.tags.group` must hold the near twins."""
    if not holds_out(job):
        return np.empty(0, np.int64)
    tags, hashes = data.tags.select(view.images), image_hashes(data.images.select(view.images))
    allowed = ~np.isin(view.images, list(data.drawn))
    if allowed[tags.pairs[:, 0]].mean() < job.held_out:  # a few drawn images are too precious to hold out
        allowed[:] = True
    # By content, so that the choice stays as the set grows.
    order = hashes[:, 0] ^ numpy_rng(job.seed, "held out").integers(2**64, dtype=np.uint64)
    return view.images[hold_out(tags, job.held_out, allowed & (earlier.unseen(hashes) if earlier else True), order)]


def train_detector(
    data: Dataset,
    bank: FeatureBank,
    view: View,
    taught: Localization,
    job: TrainJob,
    earlier: EarlierRun | None,
    stage: Stage,
) -> Trained:
    """`view` has the trusted tags. The held-out images are scored by all of theirs, as new images would be."""
    assert job.detector
    if not isinstance(job.detector, HeadTrainer):
        detector = job.detector.train(view.features, view.tags, taught, stage).to(stage.hardware.device).eval()
        return Trained(detector, bank.resized(getattr(detector, "backbone", bank.backbone).settings.size), stage, [])

    held, classes = choose_held_out(data, view, job, earlier), data.tags.classes
    start = earlier.start(classes, for_trial=len(held) > 0) if earlier else None
    stage = stage.then(stage.name, held.tolist(), earlier and earlier.model.fingerprint())
    trial, head = job.detector.train_in_turns(view.features, view.tags, taught, stage, view.showing(held), start)
    warnings = earlier.warnings(data, job) if earlier else []
    trained = Trained(head.eval(), bank.resized(head.backbone.settings.size), stage, warnings)
    if not trial:
        point = job.operating_point
        lack = f"{TOO_FEW}, and {point} is not applied." if point else f"{TOO_FEW}."
        remedy = NEW_IMAGES if earlier else MORE_IMAGES
        return replace(trained, warnings=warnings + [f"{lack} {remedy}"] * bool(job.held_out))

    boxes = detect_in_blocks(trial.eval(), trained.bank, held, stage.then("trial"), lambda own: own.score > 0, job.tile)
    seen = image_hashes(data.images.select(np.setdiff1d(view.images, held)))
    weights = {name: value.numpy(force=True).copy() for name, value in trial.weights().items()}
    trained = replace(trained, trial=Trial(weights, np.union1d(seen, earlier.seen) if earlier else np.unique(seen)))
    return _scored(trained, boxes.within(held), held, data, job)


def class_verdicts(trained: Trained, data: Dataset, found: Boxes, tile: int | None) -> dict[str, dict[str, str]]:
    """By class name. `found` are the localizer's boxes."""
    if not trained.held_out:
        return {}
    backbone, held = trained.bank.backbone, trained.held_out
    patch = data.images.sizes.max(axis=1).clip(max=tile or np.inf) * backbone.stride / backbone.settings.size
    signs = class_signs(data.tags, held.images, held.boxes, found, patch)
    return {name: own.verdict()._asdict() for name, own in zip(data.tags.classes, signs, strict=True)}


def _scored(trained: Trained, boxes: Boxes, held: np.ndarray, data: Dataset, job: TrainJob) -> Trained:
    """`boxes` are the trial's in the images `held`, which are numbered anew."""
    scorer = Scorer(data.tags, data.truth, data.protocol).select(held)
    tags, top = scorer.tags, boxes.top_scores(len(held))
    tagged = np.unique(tags.pairs[:, 0])
    common, warnings = job.operating_point.threshold(top[tagged], top[tags.empty], TAIL_SCORE)
    stored = choose_thresholds(boxes, tags) if common is None else [common] * len(tags.classes)
    thresholds = stored if job.min_score is None else [job.min_score] * len(tags.classes)

    drawn = boxes.score >= torch.tensor(thresholds)[boxes.label]
    scores = {
        "images": len(held),
        "pass_or_fail": pass_or_fail(top[tagged], top[tags.empty], np.isin(tagged, boxes.image[drawn].numpy())),
        **scorer.detection(boxes, boxes[drawn], thresholds),
    }
    return replace(
        trained,
        warnings=trained.warnings + warnings,
        thresholds=stored,
        scores=scores,
        held_out=HeldOut(held, boxes[drawn | boxes.is_best()].renumbered(images=held)),
    )
