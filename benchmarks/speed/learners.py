"""pLSA, k-means and linear SVMs on the backbone's tokens. The peers run on the CPU."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from benchmarks.speed.inputs import Bench
from benchmarks.speed.timing import Ladder, NotRun, Race, Unmatched, quickest, seconds_of
from lcl_torch.learners.kmeans import GroupedPoints, OnlineKMeans
from lcl_torch.ops.plsa import log_likelihood, normalised
from lcl_torch.papers.lcl.learners.estimators import PLSA, KMeans, LinearSVM
from lcl_torch.runtime.seeds import torch_rng

K, CLASSES, PENALTY = 30, 20, 1e-3
NEAR = 1.01  # of the best inertia or objective
STEPS = (1, 2, 3, 4, 6, 8, 10, 12, 15, 18, 22, 27, 33, 40, 50, 65, 80, 100, 150)
NMF_STEPS = 20


@contextmanager
def stopping_early() -> Iterator[None]:
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def plsa(bench: Bench, large: bool) -> Race:
    from sklearn.decomposition import NMF

    rows, words = (40_000 if bench.hardware.on_gpu else 20_000, 4096) if large else (4_000, 1024)
    tokens = bench.tokens(rows)
    host = (tokens @ torch.randn(tokens.shape[1], words, generator=torch_rng(0))).sub_(0.43).relu_()  # a third is left
    x = host.to(bench.hardware.device)

    def peer() -> tuple[Tensor, Tensor]:
        nmf = NMF(K, solver="mu", beta_loss="kullback-leibler", max_iter=NMF_STEPS, tol=0, random_state=0)
        with stopping_early():
            mixing, topics = map(torch.from_numpy, (nmf.fit_transform(host.numpy()), nmf.components_))
        return normalised(mixing * topics.sum(dim=1)), normalised(topics)

    def ours(steps: int) -> tuple[Tensor, Tensor]:
        model = PLSA(K, max_iter=steps, precision="auto")
        return model.fit_transform(x), model.components_

    def likelihood(model: tuple[Tensor, Tensor]) -> float:
        return float(log_likelihood(x, *(factor.to(x.device) for factor in model)))

    level = likelihood(peer())
    best = quickest({"EM": (ours, STEPS)}, lambda model: likelihood(model) >= level, bench)
    if best is None:
        raise Unmatched(f"{STEPS[-1]} steps did not reach the likelihood of scikit-learn's {NMF_STEPS}")

    def bandwidth(seconds: float, _: float) -> str:
        """An EM step cannot do with less than one reading of the counts."""
        copy = x.clone()
        card = 2 * x.nbytes * 100 / seconds_of(lambda: [copy.copy_(x) for _ in range(100)], bench.clock)
        read = best.setting * x.numel() * bench.hardware.dtype.itemsize / seconds
        return f"one reading of the counts a step is {read / card:.0%} of the {card / 1e9:.0f} GB/s of a plain copy"

    note = f"{rows:,} x {words:,}, {K} topics: {best.setting} steps against {NMF_STEPS} of scikit-learn's KL-NMF"
    return Race(best.work, peer, note, remark=bandwidth if bench.hardware.on_gpu else None)


def kmeans(bench: Bench, large: bool) -> Race:
    import faiss
    from sklearn.cluster import MiniBatchKMeans

    rows = 8_000 if large else 1_500
    host = bench.tokens(CLASSES * rows).view(CLASSES, rows, -1)
    x = host.to(bench.hardware.device)

    def by_faiss(steps: int) -> Tensor:
        models = [faiss.Kmeans(host.shape[2], K, niter=steps) for _ in host]
        for model, points in zip(models, host.numpy(), strict=True):
            model.train(points)
        return torch.from_numpy(np.array([model.centroids for model in models]))

    def by_mini_batches(passes: int) -> Tensor:
        model = MiniBatchKMeans(K, max_iter=passes, compute_labels=False, random_state=0)
        return torch.from_numpy(np.stack([model.fit(points).cluster_centers_ for points in host.numpy()]))

    def in_turn(steps: int) -> Tensor:
        return torch.stack([KMeans(K, max_iter=steps, precision="auto").fit(points).cluster_centers_ for points in x])

    def at_once(steps: int) -> Tensor:
        """As the localizers call it."""
        groups = torch.arange(CLASSES, device=x.device)
        batch = GroupedPoints(x.to(bench.hardware.dtype), torch.ones_like(x[..., 0]), groups, groups)
        learner = OnlineKMeans(x[:, torch.randperm(rows, generator=torch_rng(0))[:K]], memory=0)
        for _ in range(steps):
            learner.learn(batch)
        return learner.centres

    def inertia(centres: Tensor) -> float:
        return float(torch.cdist(x, centres.to(x.device)).amin(dim=2).square().sum())

    level = NEAR * inertia(by_faiss(25))  # its default

    def good(centres: Tensor) -> bool:
        return inertia(centres) <= level

    peer = quickest({"faiss": (by_faiss, STEPS), "MiniBatchKMeans": (by_mini_batches, STEPS[1:])}, good, bench)
    best = quickest({"all classes at once": (at_once, STEPS), "KMeans on each class": (in_turn, STEPS)}, good, bench)
    if peer is None or best is None:
        raise Unmatched("the inertia of faiss's defaults was not reached")
    note = f"{CLASSES} x {rows:,} x {x.shape[2]}, {K} centres each: {best.setting} steps, {best.name}"
    return Race(best.work, peer.work, f"{note}, against {peer.setting} of {peer.name}")


def svm(bench: Bench, large: bool) -> Race:
    from joblib import parallel_config
    from sklearn.linear_model import SGDClassifier
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    rows = 40_000 if large else 4_000
    host = bench.tokens(rows)
    category = KMeans(K, max_iter=5).fit(host).predict(host).unique(return_inverse=True)[1]
    x, labels = host.to(bench.hardware.device), category.to(bench.hardware.device)
    sides = 2.0 * torch.nn.functional.one_hot(labels) - 1
    doubles = host.double().numpy()  # as liblinear wants them

    def by_liblinear(tol: float, dual: bool) -> Tensor:
        # A large `intercept_scaling` all but frees the bias, as the objective has it.
        model = LinearSVC(C=1 / (PENALTY * rows), tol=tol, dual=dual, intercept_scaling=3, random_state=0)
        with stopping_early(), parallel_config("threading"):
            each = OneVsRestClassifier(model, n_jobs=bench.threads).fit(doubles, category.numpy()).estimators_
        return torch.from_numpy(np.stack([np.append(own.coef_, own.intercept_) for own in each]))

    def by_sgd(passes: int) -> Tensor:
        model = SGDClassifier("squared_hinge", alpha=PENALTY, max_iter=passes, tol=None, random_state=0)
        model.set_params(learning_rate="constant", eta0=0.05, average=rows // 2, n_jobs=bench.threads)
        model.fit(host.numpy(), category.numpy())
        return torch.from_numpy(np.column_stack([model.coef_, model.intercept_]))

    def ours(steps: int, precision: str = "auto") -> Tensor:
        model = LinearSVM(PENALTY, steps, tol=0, precision=precision).fit(x, labels)
        return torch.column_stack([model.coef_, model.intercept_])

    def objective(models: Tensor) -> float:
        weights, bias = models.to(x).tensor_split([-1], dim=1)
        slack = (1 - sides * (x @ weights.T + bias.T)).clamp_min(0)
        return float(PENALTY / 2 * weights.square().sum() + slack.square().mean(dim=0).sum())

    level = NEAR * objective(ours(60, "32-true"))

    def good(models: Tensor) -> bool:
        return objective(models) <= level

    peers: dict[str, Ladder[Tensor]] = {
        "SGDClassifier, averaged, passes": (by_sgd, (1, 2, 3, 4, 6, 8)),
        "LinearSVC, dual, tol": (lambda tol: by_liblinear(tol, True), (3, 1, 0.3, 0.1, 0.01)),
        "LinearSVC, primal, tol": (lambda tol: by_liblinear(tol, False), (0.1, 0.03, 0.01, 0.001)),
    }
    peer, best = quickest(peers, good, bench), quickest({"LinearSVM": (ours, STEPS)}, good, bench)
    if peer is None:
        raise NotRun("no peer came within 1% of the objective")
    if best is None:
        raise Unmatched(f"{STEPS[-1]} passes did not come within 1% of the objective")
    return Race(
        best.work, peer.work, f"{rows:,} x {x.shape[1]}: {best.setting} passes against {peer.name} {peer.setting}"
    )
