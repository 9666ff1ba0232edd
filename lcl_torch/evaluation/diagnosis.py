"""A verdict on each class, with its reason and the next step. No ground truth is needed."""

from collections.abc import Collection, Iterator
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
FAILED_AUROC, DOUBTFUL_AUROC = 0.65, 0.8
FAILED_AGREEMENT, DOUBTFUL_AGREEMENT = 0.2, 0.45
FEWEST_PATCHES = 2.0

CORRECT = "Correct about three of its images in review.html, and pass them as boxes=."
MORE_IMAGES = "Add images of it."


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
    patches: float  # the long side of its typical box, as the detector sees it
    drawn: bool  # whether a person has boxed it

    @property
    def agreed(self) -> str:
        return f"The detector and the localizer box the same thing in {self.agreement:.0%} of its held-out images."

    def doubts(self) -> Iterator[Verdict]:
        if self.tagged < FEWEST:
            yield Verdict(DOUBTFUL, f"Only {self.tagged} of its images could be held out.", MORE_IMAGES)
            return
        if self.lacking >= FEWEST and self.auroc < DOUBTFUL_AUROC:
            reason = f"The detector hardly tells held-out images with it from others (AUROC {100 * self.auroc:.0f})."
            step = "Check its tags, and add similar images without it."
            yield Verdict(FAILED if self.auroc < FAILED_AUROC else DOUBTFUL, reason, step)
        if self.agreement < DOUBTFUL_AGREEMENT:
            yield Verdict(FAILED if self.agreement < FAILED_AGREEMENT else DOUBTFUL, self.agreed, CORRECT)
        if self.patches < FEWEST_PATCHES and not self.drawn:
            reason = f"Its boxes are only {self.patches:.1f} patches long, too small for their edges to be sure."
            yield Verdict(DOUBTFUL, reason, f"{CORRECT} In large images, try tile=.")

    def verdict(self) -> Verdict:
        sound = Verdict(RELIABLE, self.agreed, "Look over its boxes: tags cannot say how much a box should hold.")
        return min([*self.doubts(), sound], key=lambda own: VERDICTS.index(own.verdict))


def class_signs(
    tags: Tags, held: np.ndarray, trial: Boxes, found: Boxes, patch: np.ndarray, drawn: Collection[int]
) -> list[Signs]:
    """`trial` are its boxes in the images `held`, and `found` the localizer's in all.

    `patch` [images] is the side of the detector's patches in pixels, and `drawn` the classes with a drawn box.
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
                float(sides[best.label == label].median()),
                label in drawn,
            )
        )
    return signs
