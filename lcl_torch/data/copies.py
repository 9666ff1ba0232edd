"""Files with the same bytes: when they are one image, and what that image's tags are."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from lcl_torch.data.images import Images
from lcl_torch.structures.tags import Tags


def merge_copies(images: Images, tags: Tags) -> tuple[np.ndarray, Tags]:
    """Each file's new number, counting up, and the tags under those numbers. `images` are sorted by digest.

    Copies become one image where they differ in their tags, as in two class folders. Copies that agree stay
    apart, so that each file gets its boxes, but they share a group: neither may vouch for the other.
    """
    _, starts, content, counts = np.unique(images.digests, return_index=True, return_inverse=True, return_counts=True)
    first = np.arange(len(images))  # the row that each is merged with
    pairs_from = np.searchsorted(tags.pairs[:, 0], np.arange(len(images) + 1))

    def labels(rows: list[int]) -> frozenset[int]:
        return frozenset(label for row in rows for label in tags.pairs[pairs_from[row] : pairs_from[row + 1], 1])

    for start, count in zip(starts[counts > 1], counts[counts > 1], strict=True):
        rows, namesakes = list(range(start, start + count)), defaultdict(list)
        for row in rows:
            namesakes[images.names[row].rpartition("/")[2]].append(row)
        # The finest division into images that all have the same tags.
        for parts in ([[row] for row in rows], list(namesakes.values()), [rows]):
            if len(set(map(labels, parts))) == 1:
                break
        for part in parts:
            first[part] = part[0]
    into = np.unique(first, return_inverse=True)[1]
    return into, replace(tags, group=tags.merged(content).group[content]).merged(into)
