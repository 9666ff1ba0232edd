"""Train the head on the found objects and on composites of them: copy-paste where there are masks, else mosaics.

With held-out images it is trained in two turns: a trial without them, which they can score, and then on from that with
all. The turns share the steps and the composites, so the trial costs nothing.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lcl_torch.detectors.head.batches import Batch, Batches
from lcl_torch.detectors.head.composites import make_composites
from lcl_torch.detectors.head.detector import Decoding, HeadDetector
from lcl_torch.detectors.head.examples import Examples
from lcl_torch.detectors.head.network import HeadNetwork
from lcl_torch.detectors.head.targets import head_losses
from lcl_torch.errors import UserError, require_at_least
from lcl_torch.features.backbone import SIZES, Backbone
from lcl_torch.features.bank import Extractor, FeatureBank
from lcl_torch.features.statistics import token_moments
from lcl_torch.learners.network import NetworkLearner
from lcl_torch.localizers.base import Localization
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import Tags

# What `auto` means. The work follows the number of tags, counting no class beyond a limit.
TAGS_PER_CLASS = 600
FEWEST_COMPOSITES, MOST_COMPOSITES = 200, 20_000
SMALLEST_BATCH, LARGEST_BATCH = 8, 64
FEWEST_STEPS, ENOUGH_STEPS = 500, 8000  # rather than take more steps than enough, the batch grows
# The input is enlarged if this share of the classes have objects of fewer patches on their long side.
SMALL_CLASSES, ENOUGH_PATCHES = 0.25, 3
MOST_HALO_SHARE = 0.03  # of the typical object's long side: tiny ones would not bear the usual halo
# A teacher's fewest composites and steps, within these ranges and unless the head itself has fewer. With less, it
# boxes parts of large objects.
TEACHER_PER_CLASS, TEACHER_COMPOSITES, TEACHER_STEPS = 30, (300, 600), (400, 600)
TRIAL_SHARE = 0.6  # of the steps
START_SHARE = 0.3  # of the composites and steps that `auto` gives, when going on from a trained head
# Without masks, the head sees windows: this many times as long as nearly all objects, and of at least so many patches.
WINDOW_ROOM, NEARLY_ALL, SMALLEST_WINDOW = 2, 0.9, 20


class Schedule(NamedTuple):
    composites: int
    steps: int
    batch_size: int

    def of_teacher(self, share: float, classes: int) -> "Schedule":
        def part(full: int, fewest: tuple[int, int]) -> int:
            return max(round(share * full), min(full, int(np.clip(TEACHER_PER_CLASS * classes, *fewest))))

        return Schedule(part(self.composites, TEACHER_COMPOSITES), part(self.steps, TEACHER_STEPS), self.batch_size)


class Start(NamedTuple):
    """A trained head to go on from."""

    network: HeadNetwork
    labels: list[int]  # each class's number in it, or -1
    size: int  # of its input


@dataclass(frozen=True)
class HeadTrainer:
    """The settings are described in conf/detector/head.yaml."""

    layers: list[Literal["last", "middle", "reach"]]
    channels: int
    dilations: list[int]
    composites: int | Literal["auto"]
    composites_per_class: int
    epochs: float
    steps: int | Literal["auto"]
    batch_size: int | Literal["auto"]
    learning_rate: float
    weight_decay: float
    dropout: float
    enlarge: float
    draft_share: float

    def __post_init__(self) -> None:
        given = [
            name
            for name in ("channels", "enlarge", "composites_per_class", "steps", "batch_size")
            if getattr(self, name) != "auto"
        ]
        require_at_least(1, "detector", self, *given)
        given = [
            name for name in ("composites", "epochs", "learning_rate", "weight_decay") if getattr(self, name) != "auto"
        ]
        require_at_least(0, "detector", self, *given)
        if not 0 <= self.draft_share <= 1:
            raise UserError(f"detector.draft_share={self.draft_share} is not a share from 0 to 1.")
        if "last" not in self.layers:
            raise UserError("detector.layers must include last.")
        if not 0 <= self.dropout < 1 or min(self.dilations, default=1) < 1:
            raise UserError("detector.dropout must be from 0 to below 1, and detector.dilations at least 1.")

    def needs(self, backbone: Backbone) -> list[Extractor]:
        return [backbone]

    def schedule(self, tags: Tags, share: float = 1) -> Schedule:
        """`share` scales what is left to `auto`."""
        counted = int(np.bincount(tags.pairs[:, 1]).clip(max=TAGS_PER_CLASS).sum())
        most = np.clip(self.composites_per_class * max(5, len(tags.classes)), FEWEST_COMPOSITES, MOST_COMPOSITES)
        composites = int(np.clip(counted, FEWEST_COMPOSITES, most)) if self.composites == "auto" else self.composites
        items = self.epochs * (counted + composites)
        fitting = np.clip(2 ** np.ceil(np.log2(max(1, items / ENOUGH_STEPS))), SMALLEST_BATCH, LARGEST_BATCH)
        size = int(fitting) if self.batch_size == "auto" else self.batch_size
        steps = round(share * max(FEWEST_STEPS, items / size)) if self.steps == "auto" else self.steps
        return Schedule(round(share * composites) if self.composites == "auto" else composites, steps, size)

    def input_size(self, examples: Examples, backbone: Backbone) -> int:
        """`backbone.size`, enlarged if some of the classes are small at it. Masks come from that size, and keep it."""
        size, stride = backbone.settings.size, backbone.stride
        small = np.quantile([np.median(own) for own in examples.extents.values()], SMALL_CLASSES) * size / stride
        if examples.masked or small >= ENOUGH_PATCHES:
            return size
        return max(size, round(min(self.enlarge * size / stride, SIZES[-1] // stride)) * stride)

    def train(
        self, features: FeatureBank, tags: Tags, found: Localization, stage: Stage, as_teacher: bool = False
    ) -> HeadDetector:
        """A teacher for self-training gets only `draft_share` of the composites and steps."""
        return self.train_in_turns(features, tags, found, stage, np.empty(0, np.int64), None, as_teacher)[1]

    def train_in_turns(
        self,
        features: FeatureBank,
        tags: Tags,
        found: Localization,
        stage: Stage,
        held_out: np.ndarray,
        start: Start | None,
        as_teacher: bool = False,
    ) -> tuple[HeadDetector | None, HeadDetector]:
        """The trial, which has not seen `held_out`, and the detector. A trial needs objects there and elsewhere."""
        if not len(tags.pairs):
            raise UserError("Every tag was judged wrong, so the detector has nothing to learn from.")
        examples = Examples.choose(found.instances, tags, features.images.sizes)
        features = features.resized(start.size if start else self.input_size(examples, features.backbone))
        features.prepare([features.backbone])
        schedule = self.schedule(tags, START_SHARE if start else 1)
        count, steps, size = schedule.of_teacher(self.draft_share, len(tags.classes)) if as_teacher else schedule
        network = self._network(token_moments(features, stage, self.layers), len(tags.classes), stage)
        if start:
            network.inherit(start.network, start.labels)

        first, rest = examples.within(np.setdiff1d(examples.images, held_out)), examples.within(held_out)
        in_turns = bool(first.cutouts and rest.cutouts) and steps > 1
        early = round(count * len(first.images) / len(tags)) if in_turns else count
        parts = [(first, early), (rest, count - early)] if in_turns else [(examples, count)]
        patches = features.backbone.settings.size / features.backbone.stride
        room = 1 if examples.masked else WINDOW_ROOM * np.quantile(examples.all_extents, NEARLY_ALL)
        window = max(SMALLEST_WINDOW, int(np.ceil(room * patches)))
        composites = make_composites(features, parts, window, stage)
        halo = min(Decoding.halo, MOST_HALO_SHARE * float(np.median(examples.all_extents)) * patches)

        def turn(title: str, shown: Examples, count: int, steps: int, stage: Stage) -> HeadDetector:
            batches = Batches(features, shown, (composites, count), stage, size, self.layers, self.dropout, window)
            # Muon fits its examples far more closely. In a teacher that would keep the localizer's merged crowds.
            self._fit(title, network, batches, steps, [] if as_teacher else network.hidden_matrices())
            return HeadDetector(features.backbone, deepcopy(network), Decoding(halo=halo if examples.masked else 0))

        trial_steps = round(TRIAL_SHARE * steps) if in_turns else 0
        trial = turn("trial head", first, early, trial_steps, stage.then("trial")) if in_turns else None
        title = "teacher head" if as_teacher else "detection head"
        return trial, turn(title, examples, count, steps - trial_steps, stage)

    def _fit(self, title: str, network: HeadNetwork, batches: Batches, steps: int, by_muon: list[Tensor]) -> None:
        hardware = batches.stage.hardware

        def losses(batch: Batch) -> dict[str, Tensor]:
            with hardware.autocast():
                dense = network(batch.tokens, batch.keep)
            return head_losses(dense, batch.targets, batch.tokens, batches.size)

        learner = NetworkLearner(network, losses, steps, self.learning_rate, self.weight_decay, by_muon, hardware.dtype)
        batches.stage.fit(title, learner, steps, batches.draw, batches.load)

    def _network(self, moments: dict[str, tuple[Tensor, Tensor]], classes: int, stage: Stage) -> HeadNetwork:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(stage.rng("weights").integers(2**63)))
            widths = {layer: len(mean) for layer, (mean, _) in moments.items()}
            network = HeadNetwork(widths, classes, self.channels, self.dilations).to(stage.hardware.device)
        network.mean, network.std = (torch.cat(values) for values in zip(*moments.values(), strict=True))
        return network
