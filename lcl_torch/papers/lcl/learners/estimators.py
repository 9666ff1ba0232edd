"""pLSA, k-means and linear SVMs on a plain matrix, called as scikit-learn's estimators are.

They take tensors or arrays, work on the input's device and return tensors. `precision` is as
`trainer.precision`: "auto" takes products in bf16 where the hardware has it, which is several times faster.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from lcl_torch.errors import UserError, require_at_least
from lcl_torch.learners.kmeans import GroupedPoints, OnlineKMeans
from lcl_torch.learners.plsa import OnlinePLSA
from lcl_torch.ops.kmeans import nearest_centre, spread_out
from lcl_torch.ops.plsa import fold_in, log_likelihood, normalised, uniform_mixing
from lcl_torch.papers.lcl.learners.hinge import svm_scores
from lcl_torch.papers.lcl.learners.plsa import OfflinePLSA
from lcl_torch.papers.lcl.learners.svm import Examples, OfflineSVM
from lcl_torch.runtime.hardware import choose_dtype
from lcl_torch.runtime.seeds import torch_rng

SEEDING_ROWS = 64  # for each topic or cluster: the size of the sample that the first ones are picked from
MANY_ROWS, SAMPLE_STEPS = 10_000, 8  # on so many rows, an SVM spends its first pass on 8 steps over an eighth of them
ROWS_AT_ONCE = 2048  # are centred and lowered, which spares a float32 copy of the matrix


@dataclass(kw_only=True)
class _Estimator:
    precision: str = "32-true"

    def _matrix(self, x: Any, width: int | None = None, lowest: float = -math.inf) -> Tensor:
        x, name = torch.as_tensor(x).detach(), type(self).__name__
        if x.ndim != 2 or not x.numel() or width not in (None, x.shape[1]):
            raise UserError(f"{name} takes a matrix of rows of {width or 'some'} numbers, not shape {tuple(x.shape)}.")
        x = x if x.dtype == torch.bfloat16 else x.float()
        least, most = (float(bound) for bound in x.aminmax())
        if not math.isfinite(least + most):
            raise UserError(f"{name} was given NaN or infinite values.")
        if least < lowest:
            raise UserError(f"{name} takes counts, which cannot be negative, but was given {least:g}.")
        return x

    def _lowered(self, x: Tensor) -> Tensor:
        return x.to(choose_dtype(self.precision, x.device))

    def _unfitted(self) -> UserError:
        return UserError(f"This {type(self).__name__} has learned nothing yet: fit it first.")


@dataclass(kw_only=True)
class _Clustering(_Estimator):
    max_iter: int = 100
    memory: float = 0.8  # the weight that `partial_fit` leaves to the batches before
    seed: int = 0

    def _candidates(self, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """A sample of the rows, and the random numbers by which `count` of them are picked."""
        if not 1 <= count <= len(x):
            raise UserError(f"{type(self).__name__} cannot find {count} categories in {len(x)} rows.")
        require_at_least(1, type(self).__name__, self, "max_iter")
        require_at_least(0, type(self).__name__, self, "memory")
        rng = torch_rng(self.seed)
        rows = torch.randperm(len(x), generator=rng)[: SEEDING_ROWS * count]
        return x[rows.to(x.device)].float(), torch.rand(count, 2 + int(math.log(count)), generator=rng).to(x.device)

    def _batch(self, x: Tensor) -> GroupedPoints:
        only = torch.zeros(1, dtype=torch.int64, device=x.device)
        return GroupedPoints(self._lowered(x)[None], torch.ones(1, len(x), device=x.device), only, only)


@dataclass
class PLSA(_Clustering):
    """Topics of non-negative rows, by `max_iter` steps of EM."""

    n_topics: int = 30
    _learner: OnlinePLSA | None = field(default=None, init=False, repr=False)

    @property
    def components_(self) -> Tensor:
        """[n_topics, words]: P(word | topic)."""
        if self._learner is None:
            raise self._unfitted()
        return self._learner.topics[0]

    def _seeds(self, x: Tensor) -> Tensor:
        sample, draws = self._candidates(x, self.n_topics)
        return sample[spread_out(normalised(sample).sqrt(), draws)][None]

    def fit(self, x: Any) -> Self:
        self.fit_transform(x)
        return self

    def fit_transform(self, x: Any) -> Tensor:
        """[rows, n_topics]: P(topic | row), as EM left it."""
        x = self._matrix(x, lowest=0)
        batch = self._batch(x)
        offline = OfflinePLSA(self._seeds(x), batch)
        for _ in range(self.max_iter):
            offline.learn(batch)
        self._learner = OnlinePLSA(offline.topics, self.memory)  # so that `partial_fit` can go on from here
        self._learner.topics, self._learner.counts = offline.topics, offline.counts
        return offline.mixing[0]

    def partial_fit(self, x: Any) -> Self:
        x = self._matrix(x, self.components_.shape[1] if self._learner else None, lowest=0)
        self._learner = self._learner or OnlinePLSA(self._seeds(x), self.memory)
        self._learner.learn(self._batch(x))
        return self

    def transform(self, x: Any, iterations: int = 30) -> Tensor:
        """[rows, n_topics]: P(topic | row)."""
        x = self._lowered(self._matrix(x, self.components_.shape[1], lowest=0))
        return fold_in(x, uniform_mixing(x, self.n_topics), self.components_, iterations)

    def score(self, x: Any) -> float:
        """The log-likelihood of the rows' words."""
        mixing = self.transform(x)
        return float(log_likelihood(self._matrix(x), mixing, self.components_))


@dataclass
class KMeans(_Clustering):
    """Lloyd's k-means from a k-means++ start. It stops once the centres move by under `tol` of the rows' spread."""

    n_clusters: int = 30
    tol: float = field(default=1e-3, kw_only=True)
    _learner: OnlineKMeans | None = field(default=None, init=False, repr=False)
    _origin: Tensor = field(init=False, repr=False)  # rows are centred, or their mean would use up the precision

    @property
    def cluster_centers_(self) -> Tensor:
        if self._learner is None:
            raise self._unfitted()
        return self._learner.centres[0] + self._origin

    def _start(self, x: Tensor) -> tuple[OnlineKMeans, float]:
        """The learner, and the rows' typical distance from their mean."""
        sample, draws = self._candidates(x, self.n_clusters)
        self._origin = sample.mean(dim=0)
        sample -= self._origin
        return OnlineKMeans(sample[spread_out(sample, draws)][None], self.memory), float(sample.norm(dim=1).mean())

    def fit(self, x: Any) -> Self:
        x = self._matrix(x)
        learner, spread = self._start(x)
        batch, learner.memory = self._batch(x - self._origin), 0
        for _ in range(self.max_iter):
            learner.learn(batch)
            if learner.curves["movement"] <= self.tol * spread:
                break
        self._learner, learner.memory = learner, self.memory
        return self

    def partial_fit(self, x: Any) -> Self:
        x = self._matrix(x, len(self._origin) if self._learner else None)
        self._learner = self._learner or self._start(x)[0]
        self._learner.learn(self._batch(x - self._origin))
        return self

    def _centred(self, x: Any) -> tuple[Tensor, Tensor]:
        centres = self.cluster_centers_ - self._origin
        return self._matrix(x, len(self._origin)) - self._origin, centres

    def transform(self, x: Any) -> Tensor:
        """[rows, n_clusters]: the distance to each centre."""
        return torch.cdist(*self._centred(x))

    def predict(self, x: Any) -> Tensor:
        """[rows]: the nearest centre."""
        x, centres = self._centred(x)
        return nearest_centre(self._lowered(x), centres)

    def score(self, x: Any) -> float:
        """Minus the inertia."""
        return -float(self.transform(x).amin(dim=1).double().square().sum())


@dataclass
class LinearSVM(_Estimator):
    """One class against the rest, for all at once: each minimises `penalty` / 2 × |w|² + the mean squared hinge.

    That is scikit-learn's `LinearSVC` with C = 1 / (`penalty` × rows), but for the bias, which is free here.
    `max_iter` counts passes over the rows. They are steps of L-BFGS, which on many rows starts on a sample.
    """

    penalty: float = 1e-3
    max_iter: int = 200
    tol: float = 1e-3  # it stops once five steps gain less than this share of the objective
    classes_: Tensor = field(init=False, repr=False)
    _models: Tensor | None = field(default=None, init=False, repr=False)

    @property
    def coef_(self) -> Tensor:
        return self._fitted()[:, :-1]

    @property
    def intercept_(self) -> Tensor:
        return self._fitted()[:, -1]

    def _fitted(self) -> Tensor:
        if self._models is None:
            raise self._unfitted()
        return self._models

    def fit(self, x: Any, labels: Any) -> Self:
        x = self._matrix(x)
        labels = torch.as_tensor(labels, device=x.device)
        if labels.shape != x.shape[:1]:
            raise UserError(f"LinearSVM takes a label for each of the {len(x)} rows, not shape {tuple(labels.shape)}.")
        require_at_least(0, "LinearSVM", self, "penalty")
        self.classes_, label, counts = labels.unique(return_inverse=True, return_counts=True)
        # Centred and scaled rows are the same problem, better conditioned. At a length of D ** ¼, the variance along
        # their widest direction is within a factor of √D of 1, which is that of the bias's constant feature.
        sample = x[:: max(1, len(x) // 1024)].float()
        origin = sample.mean(dim=0)
        length = float((sample - origin).square().sum(dim=1).mean().sqrt()) / x.shape[1] ** 0.25 or 1.0
        scaled = torch.empty_like(x, dtype=choose_dtype(self.precision, x.device))
        for rows, lowered in zip(x.split(ROWS_AT_ONCE), scaled.split(ROWS_AT_ONCE), strict=True):
            lowered.copy_(torch.add(-origin / length, rows, alpha=1 / length))
        target = origin.new_full((len(x), len(counts)), -1 / len(x)).scatter_(1, label[:, None], 1 / len(x))
        start = origin.new_zeros(len(counts), x.shape[1] + 1)
        start[:, -1] = 2 * counts / len(x) - 1  # the best bias while there are no weights
        models = self._minimise(OfflineSVM(start, self.penalty / length**2), Examples(scaled, target))
        weights = models[:, :-1] / length
        self._models = torch.cat([weights, models[:, -1:] - weights @ origin[:, None]], dim=1)
        return self

    def _minimise(self, svm: OfflineSVM, batch: Examples) -> Tensor:
        before, steps, count = math.inf, self.max_iter, len(batch.x)
        if count >= MANY_ROWS and steps > 0:
            rows = torch.randperm(count, generator=torch_rng(0))[: count // SAMPLE_STEPS].to(batch.x.device)
            sample = Examples(batch.x[rows], batch.target[rows] * SAMPLE_STEPS)
            for _ in range(SAMPLE_STEPS):
                svm.learn(sample)
            svm.change_batch()
            steps -= 1
        for step in range(1, steps + 1):
            svm.learn(batch)
            if step % 5 == 0:
                now = float(svm.curves["objective"])
                if step > 10 and before - now <= self.tol * now:
                    break
                before = now
        return svm.models

    def decision_function(self, x: Any) -> Tensor:
        """[rows, classes]."""
        return svm_scores(self._matrix(x, self.coef_.shape[1]).float(), self._fitted())

    def predict(self, x: Any) -> Tensor:
        best = self.decision_function(x).argmax(dim=1)
        return self.classes_[best]
