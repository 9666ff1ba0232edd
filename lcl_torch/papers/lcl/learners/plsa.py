"""pLSA on one fixed batch."""

from torch import Tensor

from lcl_torch.learners.kmeans import GroupedPoints
from lcl_torch.learners.plsa import OnlinePLSA
from lcl_torch.ops.plsa import em_step, uniform_mixing


class OfflinePLSA(OnlinePLSA):
    """Exact EM: every step takes the same batch, whose mixing is kept, so the likelihood never falls."""

    mixing: Tensor  # [P, N, K]

    def __init__(self, documents: Tensor, batch: GroupedPoints) -> None:
        super().__init__(documents, memory=0)
        self.register_buffer("mixing", uniform_mixing(batch.x, documents.shape[1]))

    def expected_words(self, batch: GroupedPoints, topics: Tensor) -> Tensor:
        self.mixing, words = em_step(batch.x, batch.weight, self.mixing, topics)
        return words
