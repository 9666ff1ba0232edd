"""Fit the weights of the `proposals` localizer to the ground truth of some sets' `train` splits.

    python -m benchmarks.fit_selection SET... [--write]

It prints each set's CorLoc under weights that were fitted to the other sets, and under those fitted to all.
Each set serves as it is, with meaningless class names, and class by class with no negative image.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lcl_torch import config
from lcl_torch.data.dataset import open_dataset
from lcl_torch.data.readers import DataSource
from lcl_torch.features.backbone import Backbone
from lcl_torch.features.bank import FeatureBank
from lcl_torch.localizers.proposals import ProposalLocalizer
from lcl_torch.localizers.proposals.cues import Batch, ClassModels, Cues, class_sums
from lcl_torch.localizers.proposals.selection import WEIGHTS_FILE
from lcl_torch.ops.boxes import box_iou
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage

RIDGE, NEWTON_STEPS = 3e-3, 12
UNHELPFUL, ONLY_ALONE = ("look_without", "inside_untagged"), ("kind", "look_with")  # cues, by their ablations
ALONE_CLASSES = 4  # of each set are also tried without negatives


@dataclass
class Trial:
    """A whole set as one batch."""

    name: str
    batch: Batch
    overlap: Tensor  # [P, N, G]: with each ground-truth box of the tag's class
    kind: str  # named, nameless, alone or nameless alone
    share: float = 1  # of its set, in the loss

    @property
    def weight(self) -> Tensor:
        """[P], summing to 1: each class counts the same."""
        counts = self.batch.label.bincount()
        return 1 / counts[self.batch.label] / counts.count_nonzero()

    def corloc(self, scores: Tensor) -> float:
        right = self.overlap.amax(dim=2).gather(1, scores.argmax(dim=1, keepdim=True))[:, 0] > 0.5
        return 100 * float(right.float() @ self.weight)

    def hits(self, scores: Tensor, distinct: Tensor) -> Tensor:
        """[P, N] bool: the best distinct region on each ground-truth box."""
        fitting = (self.overlap > 0.5) & distinct[..., None]
        ranked = scores[..., None].masked_fill(~fitting, -torch.inf)
        return (fitting & (ranked == ranked.amax(dim=1, keepdim=True))).any(dim=2)


def trials_of(path: Path, engine: Engine) -> Iterator[Trial]:
    job = config.train_job(config.compose_config("train", ["out=unused", f"data.path={config.quoted(path)}"]))
    assert isinstance(job.localizer, ProposalLocalizer)
    data = open_dataset(DataSource(str(path)).read("train"), engine, job.cache)
    features, truth = FeatureBank(data.images, Backbone(job.backbone, engine.hardware), engine, job.cache), data.truth
    assert truth is not None
    features.prepare(job.localizer.needs(features.backbone))
    shares = truth.xyxy / torch.from_numpy(np.tile(data.images.sizes, 2))[truth.image]

    def trial(batch: Batch, pairs: np.ndarray, kind: str) -> Trial:
        own = [shares[(truth.image == image) & (truth.label == label)] for image, label in pairs.tolist()]
        boxes = torch.nn.utils.rnn.pad_sequence(own, batch_first=True)
        share = ALONE_CLASSES / min(ALONE_CLASSES, len(data.tags.classes)) if "alone" in kind else 1
        return Trial(path.name, batch, box_iou(batch.regions["boxes"][batch.row, :, None], boxes[:, None]), kind, share)

    def nameless(batch: Batch) -> Batch:
        return replace(batch, cues={name: own * ("name" not in name) for name, own in batch.cues.items()})

    with tempfile.TemporaryDirectory() as state:
        stage, tags = Stage(engine, Path(state)).then("localizer"), data.tags
        batch = job.localizer.gather_evidence(features, tags, stage).load(np.arange(len(tags)))
        yield trial(batch, tags.pairs, "named")
        yield trial(nameless(batch), tags.pairs, "nameless")
        for label in stage.rng("alone").permutation(len(tags.classes))[:ALONE_CLASSES].tolist():
            images = tags.images_of[label]
            own = tags.select(images).with_classes([tags.classes[label]])[0]
            evidence = job.localizer.gather_evidence(features.select(images), own, stage.then("alone", label))
            batch, pairs = evidence.load(np.arange(len(images))), np.column_stack([images, np.full_like(images, label)])
            yield trial(batch, pairs, "alone")
            yield trial(nameless(batch), pairs, "nameless alone")


Derivatives = Callable[[Tensor], tuple[Tensor, Tensor]]  # of a loss at some weights: its gradient and curvature


def choice_loss(trial: Trial, x: Tensor) -> Derivatives:
    """Minus the log of the posterior on the right regions, of the tags that have one. `x` is [P, N, cues]."""
    overlap = trial.overlap.amax(dim=2)
    usable = (overlap > 0.5).any(dim=1)
    x, credit, weight = x[usable], ((overlap[usable] - 0.4) / 0.3).clamp(0, 1).log(), trial.share * trial.weight[usable]

    def derivatives(w: Tensor) -> tuple[Tensor, Tensor]:
        p, q = (x @ w).softmax(dim=1), (x @ w + credit).softmax(dim=1)
        centred = x - p[:, None] @ x
        spread = (centred * (0.6 * (p + q) * weight[:, None]).sqrt()[..., None]).flatten(0, 1)  # damped by q
        return -weight @ (q[:, None] @ centred)[:, 0], spread.T @ spread

    return derivatives


def instance_loss(trial: Trial, x: Tensor, hits: Tensor, distinct: Tensor) -> Derivatives:
    """The logistic loss of the distinct regions. An image with many objects counts less for each."""
    weight = (trial.share * trial.weight / hits.sum(dim=1).clamp_min(1).sqrt())[:, None].expand_as(hits)[distinct]
    x, hits = x[distinct], hits[distinct].float()

    def derivatives(w: Tensor) -> tuple[Tensor, Tensor]:
        p = (x @ w).sigmoid()
        return ((p - hits) * weight) @ x, (x.T * (p * (1 - p) * weight)) @ x

    return derivatives


def minimise(losses: Sequence[Derivatives], ridge: Tensor, start: Tensor, steps: int) -> Tensor:
    """Newton's method on the mean of the losses."""
    w = start
    for _ in range(steps):
        gradient, curvature = (torch.stack(own).mean(dim=0) for own in zip(*(loss(w) for loss in losses), strict=True))
        w = w - torch.linalg.solve(curvature + ridge.diag(), gradient + ridge * w)
    return w


def fit_round(
    trials: Sequence[Trial], cues: Sequence[Cues], loss: Callable[[int, Tensor], Derivatives], without: Sequence[str]
) -> tuple[dict[str, float], list[Tensor], list[Tensor]]:
    """The weights; each trial's scores under them; and its scores under weights that never saw its set."""
    names = [name for name in cues[0] if name not in without]
    xs = [torch.stack([own[name] for name in names], dim=-1) for own in cues]
    ridge = RIDGE * torch.stack([x.var(dim=1).mean(dim=0) for x in xs]).mean(dim=0) + 1e-6
    losses = [loss(at, x) for at, x in enumerate(xs)]
    w, held = minimise(losses, ridge, torch.zeros(len(names)), NEWTON_STEPS), {}
    for name in {trial.name for trial in trials}:
        others = [own for own, trial in zip(losses, trials, strict=True) if trial.name != name]
        held[name] = minimise(others, ridge, w, NEWTON_STEPS // 3) if others else w
    scores = [x @ held[trial.name] for x, trial in zip(xs, trials, strict=True)]
    return dict(zip(names, w.tolist(), strict=True)), [x @ w for x in xs], scores


def fit(trials: Sequence[Trial], without: Sequence[str] = ()) -> dict[str, dict[str, float]]:
    """Each round learns from the held-out scores of the round before, which are what it will meet in a new set."""

    def choice(at: int, x: Tensor) -> Derivatives:
        return choice_loss(trials[at], x)

    def show(title: str, scores: Sequence[Tensor]) -> None:
        for kind in dict.fromkeys(trial.kind for trial in trials):
            by_set: dict[str, list[float]] = {}
            for trial, own in zip(trials, scores, strict=True):
                if trial.kind == kind:
                    by_set.setdefault(trial.name, []).append(trial.corloc(own))
            print(
                f"{title}, {kind}:".ljust(34), "  ".join(f"{name} {np.mean(own):.1f}" for name, own in by_set.items())
            )

    first, _, scores = fit_round(trials, [trial.batch.cues for trial in trials], choice, without)
    show("first, held out", scores)
    posteriors = [own.softmax(dim=1) for own in scores]
    models = [ClassModels(class_sums(trial.batch, own)) for trial, own in zip(trials, posteriors, strict=True)]
    cues = [model.cues(trial.batch, own) for model, trial, own in zip(models, trials, posteriors, strict=True)]
    second, fitted, scores = fit_round(trials, cues, choice, without)
    show("second, held out", scores)
    show("second, fitted", fitted)
    third = [models[at].instance_cues(trial.batch, cues[at], scores[at]) for at, trial in enumerate(trials)]

    def instance(at: int, x: Tensor) -> Derivatives:
        return instance_loss(trials[at], x, trials[at].hits(scores[at], third[at][1]), third[at][1])

    instances, _, _ = fit_round(trials, [own for own, _ in third], instance, without)
    return {"first": first, "second": second, "instances": instances}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--without", nargs="+", default=[], metavar="CUE", help="leave these cues out, as an ablation")
    parser.add_argument("--write", action="store_true", help=f"replace the package's {WEIGHTS_FILE.name}")
    arguments, engine = parser.parse_args(), Engine.start("cpu")
    torch.set_flush_denormal(True)  # posteriors underflow, and a CPU is slow on such numbers
    trials = [trial for path in arguments.sets for trial in trials_of(path, engine)]
    weights = fit_all(trials, arguments.without)
    if arguments.write:
        WEIGHTS_FILE.write_text(json.dumps(weights, indent=1) + "\n")


def fit_all(trials: Sequence[Trial], without: Sequence[str]) -> dict[str, dict[str, list[float]]]:
    alone = [trial for trial in trials if "alone" in trial.kind]
    contrasted = [trial for trial in trials if "alone" not in trial.kind and trial.batch.absent.any()]
    if not contrasted:
        raise SystemExit("At least one set needs images that lack one of its classes.")
    both = fit(contrasted, [*without, *UNHELPFUL, *ONLY_ALONE]), fit(alone, [*without, *UNHELPFUL])
    return {
        step: {name: [round(own[step].get(name, 0), 4) for own in both] for name in both[1][step]} for step in both[1]
    }


if __name__ == "__main__":
    main()
