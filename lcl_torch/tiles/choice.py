"""Which tiles of a tagged image show the class: the tag says only that one of them does."""

from functools import partial

import numpy as np
from scipy import ndimage

from lcl_torch.data.sampling import ClassBatches
from lcl_torch.features.bank import FeatureBank
from lcl_torch.localizers.patches.anomaly import AnomalyScorer
from lcl_torch.localizers.patches.patches import BATCH
from lcl_torch.localizers.patches.scorer import fit_bag_scorer
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.tags import UNKNOWN, Tags
from lcl_torch.tiles.prototypes import PER_TILE, Prototypes

CUT = 0.8  # a tile is chosen if its evidence is this far up from its image's median tile to the best
ANOMALY_SHARE = 0.5  # of the evidence, where it is trusted
SWEEPS, PENALTY, TOP = 50, 0.001, 2  # of the scorer: an image of the usual size scores the mean of its TOP prototypes
TILES_IN_STEP = 4096  # fewer images make a batch if they are very large


def choose_tiles(features: FeatureBank, tags: Tags, parent: np.ndarray, stage: Stage) -> Tags:
    """The tags of the tiles in `features`, from the `tags` of the images that they are cut from, `parent`.

    The tiles with the most evidence are PRESENT, at least one for each tag, and the image's others UNKNOWN.
    """
    inherited = tags.select(parent)
    tile, label = (pairs := inherited.pairs).T
    tag = np.unique(parent[tile] * len(tags.classes) + label, return_inverse=True)[1]

    cue = AnomalyScorer.among(features, inherited, stage, parent).cue()
    peaks = np.array([cue.map_of(*pair).max() if cue.trust[pair[1]] else 0 for pair in pairs.tolist()])
    anomaly, share = _standing(peaks, tag), ANOMALY_SHARE * cue.trust[label]
    # Free to choose among all tiles of a few images, the scorer would learn their specks of dust by heart.
    counted = ~np.isin(np.arange(len(parent)), tile)
    counted[tile[anomaly >= CUT * cue.trust[label]]] = True
    scores = _score(Prototypes.compute(features, parent, stage), counted, tags, pairs)
    evidence = _standing(share * anomaly + (1 - share) * _standing(scores, tag), tag)
    ordinary = peaks < (cue.trust * cue.ordinary)[label]  # such a tile is chosen only as its image's best
    return inherited.with_state(pairs[evidence < np.where(ordinary, 1, CUT)], UNKNOWN)


def _score(prototypes: Prototypes, counted: np.ndarray, tags: Tags, pairs: np.ndarray) -> np.ndarray:
    """For each tile and class in `pairs`, its best prototype's score under a scorer fitted to whole images."""
    stage, counts = prototypes.stage, np.bincount(prototypes.parent)
    size = int(np.clip(TILES_IN_STEP // counts.max(), 5, BATCH))
    batches = ClassBatches(tags.images_of, size, partial(stage.rng, "scorer"))
    top_share = min(1, TOP / PER_TILE / float(np.median(counts)))
    bags = partial(prototypes.of_images, counted=counted)
    scorer = fit_bag_scorer(tags, batches, bags, prototypes.width, stage, SWEEPS, PENALTY, top_share)

    def score(rows: np.ndarray) -> list[Arrays]:
        x, label = (stage.hardware.put(a) for a in (prototypes.of_tiles(pairs[rows, 0]), pairs[rows, 1]))
        return [{"score": own} for own in (x.float() @ scorer[label, :, None]).amax(dim=1).cpu().numpy()]

    rows = np.arange(len(pairs))
    records = stage.map("tile scores", rows, lambda chunk: chunk, score, TILES_IN_STEP)
    return np.concatenate([record["score"] for record in records.each(rows)])


def _standing(values: np.ndarray, tag: np.ndarray) -> np.ndarray:
    """Each tile's value on a scale from the median tile of its `tag` (0) to the best (1)."""
    index = np.arange(tag.max() + 1)
    best, usual = (np.asarray(measure(values, tag, index))[tag] for measure in (ndimage.maximum, ndimage.median))
    return (1 - (best - values) / (best - usual).clip(1e-9)).clip(0)
