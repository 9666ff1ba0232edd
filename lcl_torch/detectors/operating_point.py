"""The one threshold for all classes that passes or fails images as the user asks, set on held-out images.

It is a rank among their top scores, as in split conformal prediction: a new image is as likely to fall in any of the
n + 1 gaps between n held-out ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from lcl_torch.errors import UserError

STEP = 1e-4  # thresholds are stored to four places


@dataclass(frozen=True)
class OperatingPoint:
    target_recall: float | None = None  # of the tagged images, the share that gets a box
    max_false_alarms: float | None = None  # of the empty images

    def __post_init__(self) -> None:
        if self.target_recall is not None and not 0 < self.target_recall < 1:
            raise UserError(f"target_recall={self.target_recall} is not a share above 0 and below 1, such as 0.95.")
        if self.max_false_alarms is not None and not 0 < self.max_false_alarms < 1:
            raise UserError(
                f"max_false_alarms={self.max_false_alarms} is not a share above 0 and below 1, such as 0.05."
            )

    def __bool__(self) -> bool:
        return bool(self.target_recall or self.max_false_alarms)

    def __str__(self) -> str:
        return " and ".join(f"{name}={value}" for name, value in vars(self).items() if value)

    def threshold(self, tagged: np.ndarray, empty: np.ndarray, least: float) -> tuple[float | None, list[str]]:
        """From the top scores of held-out images, and what they cannot support. No box scores below `least`."""
        warnings, highest, lowest = [], None, None
        if self.target_recall:
            rank, needed = _rank(1 - self.target_recall, len(tagged))
            highest = math.floor(np.sort(tagged)[max(rank, 1) - 1] / STEP) * STEP
            if not rank:
                warnings.append(
                    f"target_recall={self.target_recall} needs {needed} held-out images with a tag, and there are "
                    f"{len(tagged)}: the threshold finds all those, but new images may fall short."
                )
            if highest < least:
                warnings.append(f"target_recall={self.target_recall} cannot be reached: too many images get no box.")
            if len(below := empty[empty < highest]):  # a margin that costs no held-out false alarm
                highest = min(highest, (highest + below.max()) / 2 + STEP)
        if self.max_false_alarms:
            rank, needed = _rank(self.max_false_alarms, len(empty))
            lowest = math.floor(np.sort(empty)[-max(rank, 1)] / STEP + 1) * STEP if len(empty) else None
            if not rank:
                outcome = "new images may give more false alarms" if len(empty) else "it is not applied"
                warnings.append(
                    f"max_false_alarms={self.max_false_alarms} needs {needed} held-out images that show no class, and "
                    f"there are {len(empty)}: {outcome}."
                )
        if highest is not None and lowest is not None:
            if lowest > highest:
                warnings.append(
                    f"{self} cannot both be met. The recall is kept, and {np.mean(empty >= highest):.0%} of the "
                    "held-out images that show no class get a box."
                )
            highest = min(highest, (highest + lowest) / 2)
        chosen = lowest if highest is None else highest
        return None if chosen is None else round(float(np.clip(chosen, least, 1)), 4), warnings


def _rank(share: float, count: int) -> tuple[int, int]:
    """How many of the gaps between `count` scores make at most `share`, and the least count for which one does."""
    return math.floor(round(share * (count + 1), 9)), math.ceil(round(1 / share, 9)) - 1
