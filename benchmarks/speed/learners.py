"""pLSA, k-means and linear SVMs, called as the `regions` localizer calls them, on its features.

Each row sets a level of quality, and searches both sides' settings for the quickest way there. Peers run on the CPU.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.speed.inputs import Bench
from benchmarks.speed.timing import Ladder, Race, race_to
from lcl_torch.ops.plsa import as_counts, fold_in, log_likelihood, normalised, uniform_mixing
from lcl_torch.papers.lcl.learners.estimators import PLSA, KMeans
from lcl_torch.papers.lcl.learners.hinge import balanced
from lcl_torch.papers.lcl.learners.svm import Examples, solve
from lcl_torch.runtime.seeds import torch_rng

K = 30
STEPS = (1, 2, 3, 4, 6, 8, 10, 12, 15, 18, 22, 27, 33, 40, 50, 65, 80, 100)
ONLINE_STEPS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
BATCHES = (256, 1024)  # rows, for the online methods of both sides
PEER_MODELS = 3  # scikit-learn fits SVMs one by one, so it is timed on so many and scaled
SCORED_ROWS, FOLD_INS = 2_000, 15


def features(bench: Bench, large: bool) -> Tensor:
    """The large size is that of a class with 100 images, at the default 150 regions of each."""
    return bench.regions(15_000 if large else 3_000)


@contextmanager
def stopping_early() -> Iterator[None]:
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def our_ladders(estimator: type[PLSA | KMeans], x: Tensor) -> dict[str, Ladder[Any]]:
    """The localizer's two ways, which `localizer.online` chooses between. Each gives the fitted estimator."""

    def offline(steps: int) -> PLSA | KMeans:
        return estimator(K, max_iter=steps, precision="auto").fit(x)

    def online(steps: int, size: int) -> PLSA | KMeans:
        model = estimator(K, precision="auto")
        for rows in torch.randint(len(x), (steps, size), generator=torch_rng(0)).to(x.device):
            model.partial_fit(x.index_select(0, rows))
        return model

    ladders = {f"online, batches of {size}": (partial(online, size=size), ONLINE_STEPS) for size in BATCHES}
    return {**ladders, "offline, steps": (offline, STEPS)}


def plsa(bench: Bench, large: bool) -> Race:
    from sklearn.decomposition import NMF, MiniBatchNMF

    x = as_counts(features(bench, large))
    host, scored = x.float().numpy(force=True), x[:: max(1, len(x) // SCORED_ROWS)].float()

    def by_nmf(steps: int, kind: Any, **settings: Any) -> Any:
        with stopping_early():
            return kind(K, beta_loss="kullback-leibler", max_iter=steps, tol=0, random_state=0, **settings).fit(host)

    def likelihood(topics: Any) -> float:
        topics = normalised(torch.as_tensor(topics).to(scored))
        mixing = fold_in(scored, uniform_mixing(scored, len(topics)), topics, FOLD_INS)
        return float(log_likelihood(scored, mixing, topics))

    one_topic, converged = likelihood(scored.sum(dim=0, keepdim=True)), PLSA(K, max_iter=40).fit(x)
    level = one_topic + 0.95 * (likelihood(converged.components_) - one_topic)
    online = partial(by_nmf, kind=MiniBatchNMF, max_no_improvement=None)
    peers: dict[str, Ladder[Any]] = {"NMF, steps": (partial(by_nmf, kind=NMF, solver="mu"), STEPS)}
    for size in BATCHES:
        peers[f"MiniBatchNMF, batches of {size}, passes"] = partial(online, batch_size=size), STEPS
    return race_to(lambda own: likelihood(own.components_) >= level, our_ladders(PLSA, x), peers, bench, shape_of(x))


def kmeans(bench: Bench, large: bool) -> Race:
    import faiss
    from sklearn import cluster

    x = features(bench, large)
    host = x.float().numpy(force=True)

    def by_faiss(steps: int, rows: int) -> Any:
        model = faiss.Kmeans(x.shape[1], K, niter=steps, max_points_per_centroid=rows)
        model.train(host)
        return SimpleNamespace(cluster_centers_=model.centroids)

    def by_scikit_learn(steps: int, kind: Any, **settings: Any) -> Any:
        return kind(K, max_iter=steps, random_state=0, **settings).fit(host)

    def inertia(model: Any) -> float:
        centres = torch.as_tensor(model.cluster_centers_, device=x.device)
        return float(torch.cdist(x.float(), centres).amin(dim=1).square().sum())

    level = 1.01 * inertia(by_faiss(25, 256))  # its defaults
    peers: dict[str, Ladder[Any]] = {
        f"faiss on {rows} rows a centre, steps": (partial(by_faiss, rows=rows), STEPS) for rows in (256, 128, 64)
    }
    online = partial(by_scikit_learn, kind=cluster.MiniBatchKMeans, compute_labels=False)
    for size in BATCHES:
        peers[f"MiniBatchKMeans, batches of {size}, passes"] = partial(online, batch_size=size), STEPS[:6]
    peers["scikit-learn's KMeans, steps"] = partial(by_scikit_learn, kind=cluster.KMeans), STEPS
    return race_to(lambda model: inertia(model) <= level, our_ladders(KMeans, x), peers, bench, shape_of(x))


def svm(bench: Bench, large: bool) -> Race:
    """The selection models of one fold: each category against the rest, the two sides weighing the same."""
    from joblib import Parallel, delayed
    from sklearn.linear_model import SGDClassifier
    from sklearn.svm import LinearSVC

    x, penalty = features(bench, large), bench.defaults("localizer", "localizer=regions").penalty
    member = F.one_hot(KMeans(K, max_iter=5).fit(x).predict(x).unique(return_inverse=True)[1]).float()
    target, host = balanced(member, 1 - member), x.float().numpy(force=True)
    scored = target[:, : max(PEER_MODELS, bench.threads)]
    columns, doubles = scored.T.contiguous().numpy(force=True), host.astype(float)  # as liblinear wants them

    def each_model(fit: Callable[[np.ndarray, np.ndarray], Any]) -> Tensor:
        with stopping_early():
            models = Parallel(bench.threads, prefer="threads")(delayed(fit)(own > 0, np.abs(own)) for own in columns)
        return torch.from_numpy(np.stack([np.append(own.coef_, own.intercept_) for own in models]))

    def by_liblinear(tol: float, dual: bool) -> Tensor:
        # A large `intercept_scaling` all but frees the bias, as the objective has it.
        model = partial(LinearSVC, C=1 / penalty, tol=tol, dual=dual, intercept_scaling=10, random_state=0)
        return each_model(lambda side, weight: model().fit(doubles, side, weight))

    def by_sgd(passes: int, **rate: Any) -> Tensor:
        model = partial(SGDClassifier, "squared_hinge", alpha=penalty, max_iter=passes, tol=None, random_state=0)
        return each_model(lambda side, weight: model(**rate).fit(host, side, sample_weight=weight * len(x)))

    def ours(steps: int) -> Tensor:
        return solve(Examples(x, target), penalty, steps)

    def objective(models: Tensor) -> float:
        weights, bias = models[: len(columns)].to(target).tensor_split([-1], dim=1)
        slack = (1 - scored.sign() * (x.float() @ weights.T + bias.T)).clamp_min(0)
        return float(penalty / 2 * weights.square().sum() + (scored.abs() * slack.square()).sum())

    level = 1.01 * objective(ours(20))
    peers: dict[str, Ladder[Tensor]] = {
        "SGDClassifier, passes": (by_sgd, STEPS[:6]),
        "SGDClassifier at a constant rate, passes": (
            partial(by_sgd, learning_rate="constant", eta0=0.5 / len(x)),
            STEPS[:6],
        ),
        "LinearSVC, primal, tol": (partial(by_liblinear, dual=False), (0.9, 0.1, 0.001)),
        "LinearSVC, dual, tol": (partial(by_liblinear, dual=True), (3, 1, 0.1)),
    }
    race = race_to(lambda models: objective(models) <= level, {"steps": (ours, STEPS)}, peers, bench, shape_of(x))
    return race._replace(peer_share=len(columns) / target.shape[1])


def shape_of(x: Tensor) -> str:
    return f"{len(x):,} x {x.shape[1]}"
