"""From a tag's held-out score to the probability that it is wrong.

A class's tags are a mixture of three kinds:
- wrong: they score as the images that lack the class do;
- plain: right, with scores in a bell around the class's typical one;
- faint: right, but the object is small or odd, so the score lies anywhere between the other two.

Only a heap of low scores that stands out from the faint ones counts as wrong tags. So a class that is
merely hard to see keeps its tags, and a low score alone is not enough in a set that is otherwise clean.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

HISTOGRAM_RANGE, HISTOGRAM_BINS = (-1.0, 2.0), 600
LEAST_SCALE = 0.01  # the histograms resolve no less
ITERATIONS = 40  # of EM
FAINTEST = 0.1  # of the typical lift above the absent images
WRONG_RANGE = 0.005, 0.5  # of a class's share of wrong tags
LEARNED = 0.4, 4  # a class is judged if this share of its tags lie this many scales up, as 2% of absent images do

# Priors, each a value and the number of tags that it is worth.
WRONG_IN_SET = 0.01, 10  # the share of wrong tags in the whole set
CLASS_LIKE_SET = 40  # a class's share of wrong tags is drawn towards the set's
FAINT = 0.2, 20  # the share of faint tags among the right ones
PLAIN_SPREAD = 0.2, 5
UNRELATED = 0.3, 0.08, 10  # the centre and scale of absent images' scores: all there is for a lone class


def quantile(histograms: np.ndarray, share: float) -> np.ndarray:
    """[classes]: the middle of the bin in which each histogram [classes, bins] reaches this share."""
    (low, high), below = HISTOGRAM_RANGE, histograms.cumsum(axis=1)
    return low + ((below < share * below[:, -1:]).sum(axis=1) + 0.5) * (high - low) / HISTOGRAM_BINS


class Absent(NamedTuple):
    """For each class, the logistic distribution of the scores of images that lack it."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def from_histograms(cls, histograms: np.ndarray) -> "Absent":
        """By quartiles, which look-alike classes and missing tags hardly move."""
        lower, centre, upper = (quantile(histograms, share) for share in (0.25, 0.5, 0.75))
        scale = ((upper - lower) / (2 * np.log(3))).clip(min=LEAST_SCALE)
        trust = 1 - UNRELATED[2] / (histograms.sum(axis=1) + UNRELATED[2])
        return cls(trust * centre + (1 - trust) * UNRELATED[0], trust * scale + (1 - trust) * UNRELATED[1])


def wrong_probability(score: np.ndarray, label: np.ndarray, absent: Absent) -> tuple[np.ndarray, np.ndarray]:
    """For each tag, the probability and whether it was judged. A class's own images should score about 1.

    A tag with a NaN score, or of a class that was not learned, is not judged: it gets the prior share.
    """
    classes, scored = len(absent.centre), ~np.isnan(score)
    clear = score > (absent.centre + LEARNED[1] * absent.scale)[label]
    judged = scored & (np.bincount(label, clear - LEARNED[0] * scored, classes) >= 0)[label]
    own = label[judged]
    lift, scale = score[judged] - absent.centre[own], absent.scale[own]

    def mean(values: np.ndarray, weight: np.ndarray, prior: float | np.ndarray, worth: float) -> np.ndarray:
        """[classes]: weighted means, drawn towards a prior."""
        return (np.bincount(own, values * weight, classes) + prior * worth) / (
            np.bincount(own, weight, classes) + worth
        )

    wrong_density, each = expit(lift / scale) * expit(-lift / scale) / scale, np.ones(len(own))
    wrong, faint, plain = 0.1 * each, 0.9 * FAINT[0] * each, 0.9 * (1 - FAINT[0]) * each
    for _ in range(ITERATIONS):
        in_set = (wrong.sum() + WRONG_IN_SET[0] * WRONG_IN_SET[1]) / (len(own) + WRONG_IN_SET[1])
        wrong_share = mean(wrong, each, in_set, CLASS_LIKE_SET).clip(*WRONG_RANGE)
        right = faint + plain
        faint_share = mean(faint / right.clip(min=1e-300), right, *FAINT)[own]
        typical = np.maximum(mean(lift, plain, 1 - absent.centre, 1), absent.scale)[own]
        variance = mean((lift - typical) ** 2, plain, PLAIN_SPREAD[0] ** 2, PLAIN_SPREAD[1])[own]

        # A faint score is an absent one plus a uniform part of the typical lift.
        between = expit((lift - FAINTEST * typical) / scale) - expit((lift - typical) / scale)
        faint_density = between / ((1 - FAINTEST) * typical) + 1e-12
        plain_density = np.exp(-((lift - typical) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        share = wrong_share[own]
        joint = (
            share * wrong_density,
            (1 - share) * faint_share * faint_density,
            (1 - share) * (1 - faint_share) * plain_density,
        )
        wrong, faint, plain = joint / np.sum(joint, axis=0)
    probability = wrong_share[label]
    probability[judged] = wrong
    return probability.astype(np.float32), judged
