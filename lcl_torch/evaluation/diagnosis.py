"""A verdict on each class, with its reason and the next step. No ground truth is needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from lcl_torch.evaluation.held_out import auroc
from lcl_torch.evaluation.matching import best_overlaps
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import ABSENT, PRESENT, Tags

VERDICTS = FAILED, DOUBTFUL, RELIABLE = "failed", "doubtful", "reliable"
FEWEST = 3  # held-out images with a tag, and without, from which a figure counts
FAILED_AUROC, DOUBTFUL_AUROC = 0.65, 0.75
FAILED_AGREEMENT, DOUBTFUL_AGREEMENT = 0.2, 0.4
DOUBTFUL_SCORE = 0.65
SMALL_PATCHES = 2.0  # on its long side: an object below this may gain from tiles

CORRECT = "Draw its boxes in about three more images, as review.html lets you, and pass them as boxes=."
ADD_NEGATIVES = "Add similar images without it."


class Verdict(NamedTuple):
    verdict: str
    reason: str
    next_step: str


@dataclass(frozen=True)
class Signs:
    """What shows of one class."""

    tagged: int  # held-out images with its tag
    lacking: int  # and without
    auroc: float  # of the trial's top score in those
    agreement: float  # the share of the tagged ones in which the trial's top box is one of the localizer's
    score: float  # the median score of that box
    patches: float  # the long side of its typical box, as the detector sees it
    everywhere: bool  # whether no image is known to lack it

    @property
    def agreed(self) -> str:
        return f"The detector and the localizer box the same thing in {self.agreement:.0%} of its held-out images."

    def doubts(self) -> Iterator[Verdict]:
        tiles = " Its objects are tiny: in large images, try tile=." if self.patches < SMALL_PATCHES else ""
        if self.tagged < FEWEST:
            reason = f"Only {self.tagged} of its images could be held out, which is too few to judge by."
            yield Verdict(DOUBTFUL, reason, "Train on more images of it, from more scenes.")
            return
        if self.agreement < DOUBTFUL_AGREEMENT:
            yield Verdict(FAILED if self.agreement < FAILED_AGREEMENT else DOUBTFUL, self.agreed, CORRECT + tiles)
        if self.lacking >= FEWEST and self.auroc < DOUBTFUL_AUROC:
            reason = f"The detector hardly tells held-out images with it from others (AUROC {100 * self.auroc:.0f})."
            step = f"Check its tags. {ADD_NEGATIVES}{tiles}"
            yield Verdict(FAILED if self.auroc < FAILED_AUROC else DOUBTFUL, reason, step)
        if self.score < DOUBTFUL_SCORE:
            reason = f"The detector is unsure of its boxes: their typical held-out score is {self.score:.2f}."
            yield Verdict(DOUBTFUL, reason, CORRECT + tiles)
        if self.everywhere:
            yield Verdict(DOUBTFUL, "No image is known to lack it, so nothing shows what it is not.", ADD_NEGATIVES)

    def verdict(self) -> Verdict:
        sound = Verdict(RELIABLE, self.agreed, "Look over its boxes: tags cannot say how much a box should hold.")
        return min([*self.doubts(), sound], key=lambda own: VERDICTS.index(own.verdict))


def worst_first(verdicts: dict[str, dict[str, str]]) -> list[tuple[str, dict[str, str]]]:
    """The classes and their verdicts, as `metrics.json` holds them."""
    return sorted(verdicts.items(), key=lambda item: VERDICTS.index(item[1]["verdict"]))


def class_signs(tags: Tags, held: np.ndarray, trial: Boxes, found: Boxes, patch: np.ndarray) -> list[Signs]:
    """`trial` are its boxes in the images `held`, and `found` the localizer's in all.

    `patch` [images] is the side of the detector's patches in pixels.
    """
    trial, best = trial[trial.is_best()], found[found.is_best()]
    agrees = (best_overlaps(trial, found)[0] >= 0.5).numpy()
    sides = (best.xyxy[:, 2:] - best.xyxy[:, :2]).amax(dim=1) / torch.from_numpy(patch)[best.image]
    row, signs = held.searchsorted(trial.image.numpy()), []
    for label in range(len(tags.classes)):
        own, state = trial.label.numpy() == label, tags.state_of(held, np.full(len(held), label))
        score, agreed = np.zeros((2, len(held)))
        score[row[own]], agreed[row[own]] = trial.score.numpy()[own], agrees[own]
        tagged, lacking = score[state == PRESENT], score[state == ABSENT]
        signs.append(
            Signs(
                len(tagged),
                len(lacking),
                auroc(tagged, lacking) if len(tagged) and len(lacking) else np.nan,
                float(agreed[state == PRESENT].sum() / max(1, len(tagged))),
                float(np.median(tagged)) if len(tagged) else 0,
                float(sides[best.label == label].median()),
                not tags.absent_counts[label],
            )
        )
    return signs
