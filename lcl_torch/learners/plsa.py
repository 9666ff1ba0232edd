"""pLSA, with topics of its own for each of many groups."""

from torch import Tensor

from lcl_torch.learners.kmeans import GroupedPoints
from lcl_torch.ops.kmeans import sum_by_group
from lcl_torch.ops.plsa import em_step, fold_in, normalised, uniform_mixing
from lcl_torch.runtime.learner import Learner, Sums


class OnlinePLSA(Learner):
    """Stepwise EM: a batch's mixing is found afresh, and its word counts join a fading total."""

    topics: Tensor  # [groups, K, W]
    counts: Tensor  # [groups, K, W]

    def __init__(self, documents: Tensor, memory: float = 0.8, fold_ins: int = 4) -> None:
        """Each topic starts from one of `documents` [groups, K, W], blended with its group's mean."""
        super().__init__()
        self.memory, self.fold_ins = memory, fold_ins
        seeds = normalised(documents.float())
        self.register_buffer("topics", (seeds + seeds.mean(dim=1, keepdim=True) + 1 / seeds.shape[-1]) / 3)
        self.register_buffer("counts", seeds.new_zeros(seeds.shape))

    def expected_words(self, batch: GroupedPoints, topics: Tensor) -> Tensor:
        mixing = fold_in(batch.x, uniform_mixing(batch.x, topics.shape[1]), topics, self.fold_ins)
        return em_step(batch.x, batch.weight, mixing, topics)[1]

    def sums(self, batch: GroupedPoints) -> Sums:
        words = self.expected_words(batch, self.topics[batch.groups[batch.slot]])
        return {"words": sum_by_group(words, batch.slot, len(batch.groups))}

    def update(self, sums: Sums, batch: GroupedPoints) -> None:
        before, counts = self.topics[batch.groups], self.counts[batch.groups] * self.memory + sums["words"]
        after = normalised(counts).where(counts.any(dim=-1, keepdim=True), before)  # an unused topic stays
        self.topics[batch.groups], self.counts[batch.groups] = after, counts
        self.curves = {"movement": (after - before).abs().sum(dim=-1).mean()}
