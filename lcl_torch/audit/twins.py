"""Find near twins, and deal the images into folds that part neither twins nor groups."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lcl_torch.structures.tags import Tags

SKETCH_BITS = 512
KEY_BYTES, KEY_STEP = 4, 2  # each search sorts the sketches by these bytes, then moves along by those
WINDOW = 3  # neighbours in that order to which a sketch is compared
LARGEST_SHARE = 0.1  # of the images, in one group
ANGLE_SHARES = (1, 0.8, 0.6, 0.4, 0.2)  # of the usual angle between twins


def join_twins(sketches: np.ndarray, group: np.ndarray, similarity: float) -> np.ndarray:
    """[images]: group numbers from 0, after joining the groups of any two similar images.

    A sketch [SKETCH_BITS / 8] uint8 says on which side of random planes a vector lies, so two differ in
    about angle / π of their bits. Sorting brings close ones together without comparing all pairs.
    """
    most = SKETCH_BITS * np.arccos(similarity) / np.pi
    group = np.unique(group, return_inverse=True)[1]
    for start in range(0, sketches.shape[1] - KEY_BYTES + 1, KEY_STEP):
        order = np.argsort(sketches[:, start : start + KEY_BYTES].copy().view(">u4")[:, 0], kind="stable")
        words, links = sketches.view(np.uint64)[order], []
        for gap in range(1, WINDOW + 1):
            close = np.flatnonzero(np.bitwise_count(words[gap:] ^ words[:-gap]).sum(axis=1) <= most)
            links.append(group[order[np.stack([close, close + gap])]])
        ends = np.concatenate(links, axis=1)
        graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(group.max() + 1,) * 2)
        group = connected_components(graph, directed=False)[1][group]
    return group.astype(np.int64)


def join_close_twins(sketches: np.ndarray, group: np.ndarray, similarity: float) -> np.ndarray:
    """As `join_twins`, but more strictly while a group is too large to be held out.

    A fixed camera's images chain into one group. Without it, the few that are left would speak for the whole set.
    """
    most = max(LARGEST_SHARE * len(group), np.unique(group, return_counts=True)[1].max())
    for share in ANGLE_SHARES:
        joined = join_twins(sketches, group, np.cos(share * np.arccos(similarity)))
        if np.bincount(joined).max() <= most:
            break
    return joined


def deal_folds(group: np.ndarray, tags: Tags, folds: int, rng: np.random.Generator) -> np.ndarray:
    """[images]: each one's fold. Groups are dealt out by their rarest class, which spreads small classes evenly."""
    rarest = tags.strata(group)
    return np.lexsort((rng.permutation(len(rarest)), rarest)).argsort()[group] % folds
