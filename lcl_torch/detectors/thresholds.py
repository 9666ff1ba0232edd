"""For each class, the score from which a box is worth drawing. No true box is needed."""

import numpy as np

from lcl_torch.data.boxes import Boxes
from lcl_torch.data.tags import ABSENT, PRESENT, Tags

PRIOR_IMAGES = 10  # a class with this many images leans halfway on the other classes
SHARE_OF_TYPICAL = 0.6
FALSE_ALARMS = 0.02  # of the images that show no class, the share that may get a box


def choose_thresholds(boxes: Boxes, tags: Tags) -> list[float]:
    """`boxes` are a detector's on the training images, of all classes.

    A box is drawn if it scores a good share of what the class's top box typically does in its own
    images, and more than the class's top box does in nearly all the images that lack it.
    """
    top = boxes[boxes.is_best()]
    image, label, score = top.image.numpy(), top.label.numpy(), top.score.numpy()
    state = tags.state_of(image, label)
    overall = np.median(score[state == PRESENT]) if (state == PRESENT).any() else 0.5
    order = np.lexsort((-score, label))
    thresholds = []
    for rows, lacking in zip(
        np.split(order, np.searchsorted(label[order], np.arange(1, len(tags.classes)))), tags.absent_counts, strict=True
    ):
        own, false = score[rows[state[rows] == PRESENT]], score[rows[state[rows] == ABSENT]]
        typical = (len(own) * np.median(own if len(own) else overall) + PRIOR_IMAGES * overall) / (
            len(own) + PRIOR_IMAGES
        )
        allowed = int(lacking * FALSE_ALARMS / len(tags.classes))
        alarm = false[allowed] if allowed < len(false) else 0
        thresholds.append(round(float(np.clip(alarm, SHARE_OF_TYPICAL * typical, typical)), 4))
    return thresholds
