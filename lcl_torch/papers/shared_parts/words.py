"""A k-means codebook, and every image as visual words with positions."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lcl_torch.learners.kmeans import GroupedPoints, OnlineKMeans
from lcl_torch.ops.kmeans import nearest_centre
from lcl_torch.papers.shared_parts.descriptors import Describe, Descriptors, stack_rows
from lcl_torch.runtime.records import Records, chunked
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays
from lcl_torch.structures.tags import PRESENT, Tags

STEPS, BATCH = 24, 32  # of k-means; images in a step
POINTS_PER_IMAGE = 256  # in a step: more of one image would say little that is new
FIRST_IMAGES = 96  # that the first centres are picked from


@dataclass(frozen=True)
class WordBatch:
    """B images, padded to N ≥ 1 words and T ≥ 1 tags each."""

    images: np.ndarray  # [B]
    labels: Tensor  # [B, T]: each image's tags, then -1
    weight: Tensor  # [B, N] float32: 1, or 0 for padding
    arrays: dict[str, Tensor]  # [B, N, ...]: `word`, `position`, and the descriptors' other extras
    lengths: list[int]  # each image's number of words

    @property
    def word(self) -> Tensor:
        return self.arrays["word"].long()

    @property
    def position(self) -> Tensor:
        return self.arrays["position"].double()


@dataclass(frozen=True)
class Corpus:
    """The visual words of all images."""

    records: Records
    words: int  # in the codebook
    stage: Stage

    def batch(self, images: np.ndarray, tags: Tags) -> WordBatch:
        records = list(self.records.each(images))
        lengths = [len(record["word"]) for record in records]
        return WordBatch(
            images,
            stack_rows([np.flatnonzero(states == PRESENT) for states in tags.states(images)], self.stage, fill=-1),
            stack_rows([np.ones(length, np.float32) for length in lengths], self.stage),
            {name: stack_rows([record[name] for record in records], self.stage) for name in records[0]},
            lengths,
        )


def fit_codebook(describe: Describe, images: np.ndarray, words: int, stage: Stage) -> Tensor:
    """[words, D] centres of length 1, from the descriptors of `images`."""

    def draw(step: int, size: int = BATCH) -> np.ndarray:
        return stage.rng("codebook", step).choice(images, min(size, len(images)), replace=False)

    def points(own: np.ndarray, step: int) -> Tensor:
        """[P, D]. What is picked from an image does not depend on its batch, and so not on the ranks."""
        x, valid, _ = describe(own)
        places = [np.flatnonzero(row) + at * len(row) for at, row in enumerate(valid.cpu().numpy())]
        each = zip(own.tolist(), places, strict=True)
        picked = [stage.rng("points", step, image).permutation(rows)[:POINTS_PER_IMAGE] for image, rows in each]
        return x.flatten(0, 1)[stage.hardware.put(np.concatenate(picked))]

    def load(own: np.ndarray, step: int) -> GroupedPoints:
        x = points(own, step)[None]
        only_group = torch.zeros(1, dtype=torch.int64, device=x.device)
        return GroupedPoints(x, torch.ones_like(x[..., 0]), only_group, only_group)

    pool = torch.cat([points(own, STEPS) for own in chunked(draw(STEPS, FIRST_IMAGES), BATCH)])
    if not len(pool):  # blank images have no region
        pool = pool.new_zeros(1, pool.shape[1])
    first = pool[np.resize(stage.rng("first centres").permutation(len(pool)), words)]
    return stage.fit("codebook", OnlineKMeans(first[None], spherical=True), STEPS, draw, load).centres[0]


def quantize(describe: Describe, order: np.ndarray, codebook: Tensor, per_image: int, stage: Stage) -> Corpus:
    """Each descriptor becomes its nearest word. An image has up to `per_image` descriptors."""

    def words(batch: Descriptors) -> list[Arrays]:
        with stage.hardware.autocast():
            word = nearest_centre(batch.x, codebook)
        arrays = {name: value.cpu().numpy() for name, value in {"word": word.int(), **batch.extras}.items()}
        each = enumerate(batch.valid.cpu().numpy())
        return [{name: array[at, valid] for name, array in arrays.items()} for at, valid in each]

    # For each descriptor: three float32 copies of it, and of its distances to the words.
    chunk_size = stage.hardware.chunk_size(per_image * 3 * 4 * sum(codebook.shape), most=64)
    return Corpus(stage.map("visual words", order, describe, words, chunk_size), len(codebook), stage)
