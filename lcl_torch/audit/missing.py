"""Tags that seem to be missing: an image without one scores as high as the class's own images do."""

from typing import TYPE_CHECKING

import numpy as np

from lcl_torch.audit.mixture import Absent
from lcl_torch.structures.tags import ABSENT, Tags

if TYPE_CHECKING:
    from lcl_torch.audit.probes import HeldOutScores

CLEAR = 6  # scales above the absent images' centre, which one in 400 of them reaches by chance

Missing = dict[tuple[int, int], float]  # by image and class: the held-out score, about 1 for the class's own images


def missing_tags(
    scores: "HeldOutScores", tags: Tags, absent: Absent, typical: np.ndarray, judged: np.ndarray
) -> Missing:
    """`typical` [classes] is the median score of each class's images, and `judged` lists the classes that were learned.

    Images of a look-alike class stand out from the absent ones too, but seldom reach that median.
    """
    least = np.maximum(typical, absent.centre + CLEAR * absent.scale)
    high = (scores.score > least[scores.label]) & np.isin(scores.label, judged)
    high[high] = tags.state_of(scores.image[high], scores.label[high]) == ABSENT
    pairs = zip(scores.image[high].tolist(), scores.label[high].tolist(), strict=True)
    return dict(zip(pairs, scores.score[high].tolist(), strict=True))
