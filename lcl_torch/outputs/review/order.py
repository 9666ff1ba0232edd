"""Which images a person should correct first."""

from collections.abc import Collection, Sequence
from itertools import chain, zip_longest

import numpy as np

from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import Tags

GOLDEN = (5**0.5 - 1) / 2  # steps of this size spread evenly over 0..1, however few are taken


def review_order(
    boxes: Boxes, tags: Tags, group: np.ndarray, done: Collection[int], most: int, ranks: Sequence[int] = ()
) -> list[int]:
    """The classes take turns: those of the lowest `ranks` first, and then the least sure.

    No two images are of one group until all groups have had one.
    A class's images are taken from all levels of confidence alike. The lowest are its oddities and wrong tags,
    which teach little about the rest.
    """
    best, count = boxes[boxes.is_best()], len(tags.classes)
    scores = dict(zip((best.image * count + best.label).tolist(), best.score.tolist(), strict=True))
    places = (0.5 + GOLDEN * np.arange(4 * most)) % 1
    queues = []
    for label, images in enumerate(tags.images_of):
        if len(images := images[~np.isin(images, list(done))]):
            own = np.array([scores.get(image * count + label, 0) for image in images.tolist()])
            ranked = images[own.argsort(stable=True)]
            spread = [*ranked[(places * len(ranked)).astype(int)].tolist(), *ranked[:most].tolist()]
            queues.append((ranks[label] if ranks else 0, np.median(own), list(dict.fromkeys(spread))))
    turns = chain.from_iterable(zip_longest(*(queue for *_, queue in sorted(queues))))
    order = list(dict.fromkeys(image for image in turns if image is not None))
    firsts = set(np.unique(group[order], return_index=True)[1].tolist())
    return [order[at] for at in sorted(range(len(order)), key=lambda at: at not in firsts)[:most]]
