"""For each class, the score from which a box is worth drawing. No ground truth is needed."""

import numpy as np

from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import ABSENT, PRESENT, Tags

PRIOR_IMAGES = 10  # a class with this many images leans halfway on the other classes
LEAST_SHARE, MOST_SHARE = 0.72, 0.9  # of the typical score; more would let one odd empty image cost many finds
FALSE_ALARMS = 0.02  # of the images that show no class, the share that may get a box


def choose_thresholds(boxes: Boxes, tags: Tags) -> list[float]:
    """`boxes` are a detector's, of all classes: on held-out images where there are any, else on its own.

    A box is drawn if it scores a good share of what the class's top box typically does in its own
    images, and more than any box of the class does in nearly all the images that show no class.
    """
    top = boxes[boxes.is_best()]
    image, label, score = top.image.numpy(), top.label.numpy(), top.score.numpy()
    state = tags.state_of(image, label)
    empty = tags.empty
    right, false = state == PRESENT, (state == ABSENT) & empty[image]
    overall = np.median(score[right]) if right.any() else 0.5
    allowed = int(empty.sum() * FALSE_ALARMS / len(tags.classes))

    order, thresholds = np.lexsort((-score, label)), []
    for rows in np.split(order, np.searchsorted(label[order], np.arange(1, len(tags.classes)))):
        own, alarms = score[rows[right[rows]]], score[rows[false[rows]]]
        own_weight = len(own) / (len(own) + PRIOR_IMAGES)
        typical = own_weight * (np.median(own) if len(own) else 0) + (1 - own_weight) * overall
        quiet = alarms[allowed] + 1e-4 if allowed < len(alarms) else 0
        thresholds.append(round(float(np.clip(quiet, LEAST_SHARE * typical, MOST_SHARE * typical)), 4))
    return thresholds
