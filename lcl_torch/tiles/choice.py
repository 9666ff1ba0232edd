"""Which tiles of a tagged image show the class: the tag says only that one of them does."""

import numpy as np
from scipy import ndimage
from torch import Tensor

from lcl_torch.data.sampling import sample_per_class
from lcl_torch.data.tags import UNKNOWN, Tags
from lcl_torch.features.bank import FeatureBank
from lcl_torch.features.statistics import token_moments
from lcl_torch.localizers.patches.novelty import Novelty
from lcl_torch.localizers.patches.patches import Patches, TaggedPatches
from lcl_torch.localizers.patches.scorer import fit_scorer
from lcl_torch.ops.linear import top_share_weights
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays

# In each round a scorer is fitted to the tiles that are left, and judges all anew. A tile stays if its evidence
# is this far up from its image's median tile to the best. Where novelty is trusted, the last cut holds throughout.
CUTS = (0.2, 0.5, 0.7)
NOVELTY_SHARE = 0.5  # of the evidence, where it is trusted
TILES_PER_CLASS, SWEEPS, PENALTY, TOP_SHARE = 1000, 30, 0.001, 0.01  # of that scorer


def choose_tiles(features: FeatureBank, inherited: Tags, parent: np.ndarray, stage: Stage) -> Tags:
    """The tags of the tiles in `features`, each of which has `inherited` those of its image, `parent`.

    The tiles with the most evidence are PRESENT, at least one for each tag, and the image's others UNKNOWN.
    """
    pairs = inherited.pairs
    tag = np.unique(parent[pairs[:, 0]] * len(inherited.classes) + pairs[:, 1], return_inverse=True)[1]

    novel = Novelty.among(features, inherited, stage, parent).cue()
    trust = novel.trust[pairs[:, 1]]
    peaks = np.array([novel.map_of(tile, label).max() if novel.trust[label] else 0 for tile, label in pairs.tolist()])
    novelty, share = _standing(peaks, tag), NOVELTY_SHARE * trust
    ordinary = peaks < trust * novel.ordinary[pairs[:, 1]]  # such a tile is chosen only as its image's best

    def above(cut: float, evidence: np.ndarray) -> Tags:
        least = np.where(ordinary, 1, np.maximum(cut, trust * CUTS[-1]))
        return inherited.with_state(pairs[evidence < least], UNKNOWN)

    chosen = above(0, novelty)
    mean, _ = token_moments(features, stage)["last"]
    for number, cut in enumerate(CUTS):
        own_stage = stage.then(stage.name, number)
        sample = sample_per_class(chosen, TILES_PER_CLASS, own_stage.rng("sample", number))
        scorer = fit_scorer(Patches(features, chosen, own_stage, mean, sample), SWEEPS, PENALTY, TOP_SHARE)
        scores = _standing(_score_tiles(Patches(features, inherited, own_stage, mean, sample), scorer), tag)
        chosen = above(cut, _standing(share * novelty + (1 - share) * scores, tag))
    return chosen


def _score_tiles(patches: Patches, scorer: Tensor) -> np.ndarray:
    """For each of the tags' `pairs`, the mean score of the tile's top patches."""

    def score(batch: TaggedPatches) -> list[Arrays]:
        scores = scorer[batch.labels] @ batch.x.mT
        top = (scores * top_share_weights(scores, batch.tokens.valid.flatten(1), TOP_SHARE)).sum(dim=2).cpu().numpy()
        return [{"score": own[tagged]} for own, tagged in zip(top, (batch.labels >= 0).cpu().numpy(), strict=True)]

    tiles = np.unique(patches.tags.pairs[:, 0])
    records = patches.stage.map(
        "tile scores", tiles, patches.load_tagged, score, 64 if patches.stage.hardware.on_gpu else 4
    )
    return np.concatenate([record["score"] for record in records.each(tiles)])


def _standing(values: np.ndarray, tag: np.ndarray) -> np.ndarray:
    """Each tile's value on a scale from the median tile of its `tag` (0) to the best (1)."""
    index = np.arange(tag.max() + 1)
    best, usual = (np.asarray(measure(values, tag, index))[tag] for measure in (ndimage.maximum, ndimage.median))
    return (1 - (best - values) / (best - usual).clip(1e-9)).clip(0)
