"""pLSA, k-means and the linear SVMs: their own properties, and scikit-learn's objectives on the same data."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn import cluster, decomposition, svm

from lcl_torch import PLSA, KMeans, LinearSVM, UserError
from lcl_torch.learners.kmeans import GroupedPoints
from lcl_torch.learners.plsa import OnlinePLSA
from lcl_torch.ops import plsa
from lcl_torch.papers.lcl.learners import estimators
from lcl_torch.papers.lcl.learners.hinge import balanced, svm_sums
from lcl_torch.papers.lcl.learners.plsa import OfflinePLSA
from lcl_torch.papers.lcl.learners.svm import Examples, OfflineSVM, OnlineSVM

PRECISIONS = pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])


def corpus(seed=0, documents=400, topics=5, words=60):
    rng = np.random.default_rng(seed)
    planted = rng.dirichlet(np.full(words, 0.1), topics)
    counts = rng.poisson(200 * rng.dirichlet(np.full(topics, 0.2), documents) @ planted)
    return torch.tensor(counts).float(), torch.tensor(planted).float()


def blobs(seed=0, rows=600, spread=1.0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(6, size=rows)
    return (300 + 2 * rng.normal(size=(6, 12))[labels] + spread * rng.normal(size=(rows, 12))).astype("f"), labels


def worst_match(planted, found):
    """The total variation between a planted topic and the nearest one found."""
    return torch.cdist(planted, found, p=1).amin(dim=1).max() / 2


@given(st.integers(0, 10**6), st.integers(1, 6), st.floats(0.05, 1))
def test_plsa_likelihood_never_falls(seed, topics, density):
    rng = np.random.default_rng(seed)
    x = torch.tensor(rng.exponential(size=(1, 20, 9)) * (rng.random((1, 20, 9)) < density)).float()
    batch = GroupedPoints(x, torch.ones(1, 20), torch.tensor([0]), torch.tensor([0]))
    learner, values = OfflinePLSA(x[:, :topics], batch), []
    for _ in range(12):
        learner.learn(batch)
        values.append(float(plsa.log_likelihood(x, learner.mixing, learner.topics)))
    assert np.diff(values).min() >= -1e-5 * (1 + abs(values[0]))


def test_em_step_is_the_textbook_one_in_any_chunks(monkeypatch):
    torch.manual_seed(0)
    x, weight = torch.rand(2, 300, 7), torch.rand(2, 300)
    mixing, topics = torch.randn(2, 300, 3).softmax(-1), torch.randn(2, 3, 7).softmax(-1)
    joint = mixing[..., None] * topics[:, None]
    assigned = x[:, :, None] * joint / joint.sum(dim=2, keepdim=True)
    monkeypatch.setattr(plsa, "CPU_CHUNK", 1)
    after, words = plsa.em_step(x, weight, mixing, topics)
    torch.testing.assert_close(after, assigned.sum(dim=3) / x.sum(dim=2, keepdim=True))
    torch.testing.assert_close(words, (assigned * weight[..., None, None]).sum(dim=1))
    torch.testing.assert_close(plsa.fold_in(x, mixing, topics, 1), after)


@PRECISIONS
def test_plsa_recovers_planted_topics_and_reaches_the_likelihood_of_nmf(precision):
    x, planted = corpus()
    model = PLSA(n_topics=5, precision=precision).fit(x)
    assert worst_match(planted, model.components_) < 0.05
    nmf = decomposition.NMF(5, beta_loss="kullback-leibler", solver="mu", init="nndsvda", max_iter=500)
    theirs = torch.tensor(nmf.fit_transform(x.numpy()) @ nmf.components_)
    likelihood = float(torch.xlogy(x, theirs / theirs.sum(dim=1, keepdim=True)).sum())
    assert model.score(x) >= likelihood - 1e-3 * abs(likelihood)
    torch.testing.assert_close(model.transform(x).sum(dim=1), torch.ones(len(x)))


def test_online_plsa_finds_the_topics_too():
    x, planted = corpus(documents=3000)
    model = PLSA(5)
    for batch in x.split(100):
        model.partial_fit(batch)
    assert worst_match(planted, model.components_) < 0.1


def test_online_plsa_keeps_groups_apart_and_ignores_padding():
    sets = torch.stack([corpus(seed, 50)[0] for seed in range(3)])
    together, alone = OnlinePLSA(sets[:, :5]), OnlinePLSA(sets[2:, :5])
    untouched, weight = together.topics[1].clone(), (torch.arange(50) < 40).float().expand(2, -1)
    together.learn(GroupedPoints(sets[[2, 0]], weight, torch.tensor([1, 0]), torch.tensor([0, 2])))
    alone.learn(GroupedPoints(sets[2:, :40], torch.ones(1, 40), torch.tensor([0]), torch.tensor([0])))
    torch.testing.assert_close(together.topics[2], alone.topics[0])
    assert torch.equal(together.topics[1], untouched)


@PRECISIONS
def test_kmeans_reaches_the_inertia_of_scikit_learn_offline_and_online(precision):
    x, _ = blobs()
    inertia = cluster.KMeans(6, n_init=3, random_state=0).fit(x).inertia_
    offline, online = KMeans(6, precision=precision).fit(x), KMeans(6, precision=precision)
    for batch in np.split(np.tile(x, (2, 1)), 8):
        online.partial_fit(batch)
    assert -offline.score(x) <= 1.005 * inertia
    assert -online.score(x) <= 1.02 * inertia
    np.testing.assert_allclose(
        offline.transform(x), torch.cdist(torch.tensor(x).double(), offline.cluster_centers_.double()), atol=1e-2
    )
    assert (offline.predict(x) == offline.transform(x).argmin(dim=1)).float().mean() > 0.99


@PRECISIONS
@pytest.mark.parametrize("penalty", [1.0, 0.01])
def test_svms_reach_the_objective_of_scikit_learn(precision, penalty):
    x, labels = blobs(spread=2.5)
    x, sides = x - 300, np.where(labels[:, None] == np.arange(6), 1, -1)

    def objective(model):
        weights, bias = np.asarray(model.coef_), np.asarray(model.intercept_)
        return penalty / 2 * (weights**2).sum(1) + ((1 - sides * (x @ weights.T + bias)).clip(0) ** 2).mean(0)

    theirs = svm.LinearSVC(C=1 / (penalty * len(x)), intercept_scaling=100, tol=1e-6).fit(x, labels)
    ours = LinearSVM(penalty=penalty, precision=precision).fit(x, labels + 10)
    np.testing.assert_allclose(objective(ours), objective(theirs), rtol=0.01)
    assert (ours.predict(x).numpy() == theirs.predict(x) + 10).mean() > 0.97


def svm_objective(model, x, labels):
    sides = torch.where(labels[:, None] == model.classes_, 1, -1)
    slack = (1 - sides * model.decision_function(x)).clamp_min(0)
    return float(model.penalty / 2 * model.coef_.square().sum() + slack.square().mean(dim=0).sum())


@pytest.mark.parametrize("order", ["sorted", "in turns", "no signal", "outliers"])
def test_on_many_rows_the_start_on_a_sample_gains_and_leaves_the_optimum_the_same(order, monkeypatch):
    labels = torch.arange(12_000) // 2000 if order == "sorted" else torch.arange(12_000) % 6
    torch.manual_seed(0)
    x = (
        50
        + torch.randn(12_000, 40) * torch.linspace(0.2, 3, 40)
        + (order != "no signal") * torch.randn(6, 40)[labels] / 3
    )
    x[1::1100] += 100 * torch.randn(11, 40) * (order == "outliers")  # none is in the sample that sets the scale
    quick, full = (svm_objective(LinearSVM(0.05, passes).fit(x, labels), x, labels) for passes in (2, 200))
    monkeypatch.setattr(estimators, "MANY_ROWS", 10**9)
    plain, best = (svm_objective(LinearSVM(0.05, passes).fit(x, labels), x, labels) for passes in (2, 200))
    assert full <= 1.005 * best
    assert order in ("no signal", "outliers") or quick < 0.9 * plain


@given(st.integers(0, 10**6), st.sampled_from([0.3, np.inf]))
def test_with_a_prior_and_floors_svms_reach_the_optimum_that_scipy_finds(seed, knee):
    generator = torch.Generator().manual_seed(seed)
    x, prior = torch.randn(2, 60, 4, generator=generator), torch.tensor([0.5, 0, 0, 0, -1])
    target = (x[..., 0] - x[..., 1] + torch.randn(2, 60, generator=generator)).sign() / 60
    target[1, 40:] = 0
    floor = torch.tensor([0.1, 0.1, 0, -torch.inf, -torch.inf])
    penalty = 0.01 + torch.rand(2, 1, 5, generator=generator) / 5
    learner = OfflineSVM(torch.zeros(2, 1, 5), penalty, prior, floor, knee)
    for _ in range(45):
        learner.learn(Examples(x, target[..., None]))

    def objective(w, row):
        slack = (1 - target[row].sign().numpy() * (x[row].numpy() @ w[:-1] + w[-1])).clip(min=0)
        loss = slack**2 - (slack - knee).clip(min=0) ** 2
        return penalty[row, 0].numpy() @ (w - prior.numpy()) ** 2 / 2 + target[row].abs().numpy() @ loss

    for row in range(2):
        best = minimize(objective, np.ones(5), args=(row,), bounds=[(least, None) for least in floor.tolist()])
        np.testing.assert_allclose(learner.models[row, 0], best.x, atol=5e-3)
        assert learner.objective[row].item() == pytest.approx(best.fun, rel=1e-4)


@pytest.mark.parametrize("penalty", [0, 1e-3])
def test_many_equal_rows_give_the_best_bias(penalty):
    model = LinearSVM(penalty).fit(torch.ones(10_000, 3), torch.arange(10_000) % 4 == 0)
    torch.testing.assert_close(model.intercept_, torch.tensor([0.5, -0.5]), atol=0.01, rtol=0)


def test_l_bfgs_adds_up_over_ranks_and_resumes():
    x, labels = map(torch.tensor, blobs())
    x, target = x - x.mean(dim=0), torch.where(labels[:, None] == torch.arange(6), 1, -1) / len(x)
    whole, shared, resumed = (OfflineSVM(torch.zeros(6, 13), 0.1) for _ in range(3))
    for _ in range(6):
        whole.learn(Examples(x, target))
        first, second = (shared.sums(Examples(x[rank::2], target[rank::2])) for rank in range(2))
        shared.update({name: first[name] + second[name] for name in first}, None)
    assert whole.models.abs().max() > 0.1
    torch.testing.assert_close(shared.models, whole.models)
    resumed.restore(whole.snapshot())
    for learner in (whole, resumed) * 3:
        learner.learn(Examples(x, target))
    assert torch.equal(resumed.models, whole.models)


def test_sgd_reaches_the_objective_of_the_offline_solver():
    x, labels = blobs(spread=2.5)
    x, member = torch.tensor(x - 300) / 10, (torch.tensor(labels)[:, None] == torch.arange(6)).float()
    whole, offline, online = (
        Examples(x, balanced(member, 1 - member)),
        OfflineSVM(torch.zeros(6, 13), 0.1),
        OnlineSVM(6, 12, 0.1, 120),
    )
    for step in range(120):
        rows = slice(step % 3, None, 3)
        offline.learn(whole)
        online.learn(Examples(x[rows], 3 * whole.target[rows]))
    objective = svm_sums(x, online.models, whole.target)[1] + 0.1 / 2 * online.models[:, :-1].square().sum(dim=1)
    torch.testing.assert_close(objective, offline.objective[:, 0], rtol=0.01, atol=0)


@pytest.mark.parametrize("kind", [PLSA, KMeans])
@pytest.mark.parametrize("x", [torch.zeros(8, 4), torch.ones(8, 4), torch.eye(2).repeat(4, 2), torch.eye(8, 4) * 1e9])
def test_empty_categories_and_rows_give_numbers(kind, x):
    for model in (kind(5).fit(x), kind(5).partial_fit(x), kind(5).fit(x).partial_fit(x[:1])):
        assert model.transform(x).isfinite().all()
        assert np.isfinite(model.score(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PLSA(2).fit(-torch.ones(4, 3)), "cannot be negative"),
        (lambda: PLSA(2).fit(torch.ones(4, 3)).transform(-torch.ones(4, 3)), "cannot be negative"),
        (lambda: PLSA(5).fit(torch.ones(4, 3)), "5 categories in 4 rows"),
        (lambda: KMeans(5).partial_fit(torch.ones(4, 3)), "5 categories in 4 rows"),
        (lambda: KMeans(2).fit(torch.full((4, 3), torch.nan)), "NaN"),
        (lambda: KMeans(2).fit(torch.ones(4)), "matrix"),
        (lambda: KMeans(2).fit(torch.ones(4, 3)).partial_fit(torch.ones(4, 2)), "rows of 3 numbers"),
        (lambda: KMeans(2).predict(torch.ones(4, 3)), "fit it first"),
        (lambda: PLSA(2).transform(torch.ones(4, 3)), "fit it first"),
        (lambda: LinearSVM().predict(torch.ones(4, 3)), "fit it first"),
        (lambda: LinearSVM().fit(torch.ones(4, 3), [0, 1]), "a label for each"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.gpu
def test_a_gpu_learns_what_the_cpu_does():
    counts, (x, labels) = corpus()[0], map(torch.tensor, blobs(spread=2.5))

    def learned(device):
        return (
            PLSA(5, max_iter=20).fit(counts.to(device)).partial_fit(counts.to(device)).transform(counts.to(device)),
            KMeans(6).fit(torch.tensor(blobs()[0]).to(device)).cluster_centers_,
            LinearSVM(penalty=1.0).fit(x.to(device), labels).decision_function(x.to(device)),
        )

    for on_gpu, on_cpu in zip(learned("cuda"), learned("cpu"), strict=True):
        assert on_gpu.is_cuda
        torch.testing.assert_close(on_gpu.cpu(), on_cpu, atol=0.02, rtol=0)
