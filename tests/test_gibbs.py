"""The sampler against exact enumeration, on models small enough to list every assignment."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch._subclasses import FakeTensorMode

from lcl_torch.papers.shared_parts import gibbs
from lcl_torch.papers.shared_parts.gibbs import Mixture, Tokens, conditional, count, log_joint, sweep
from lcl_torch.papers.shared_parts.positions import PositionPrior
from lcl_torch.papers.shared_parts.sampler import GibbsSampler
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage

PRIOR = PositionPrior(0.1, kappa=0.3, nu=4)
CHAINS = 20_000


def paper_model(seed=0, size=6, parts=2, prior=PRIOR):
    """One scene, two classes and three words."""
    rng = np.random.default_rng(seed)
    word, group = (torch.tensor(rng.integers(n, size=(1, size))) for n in (3, 2))
    tokens = Tokens(word, group, torch.tensor(rng.uniform(-0.5, 0.5, (1, size, 2))), *torch.ones(2, 1, size))
    return Mixture(torch.full((1, 2, parts), 1.5), word[:, :0], 3, parts, 0.7, prior), tokens


def moving_model(seed=0):
    """Two images of three tokens: a uniform background part, and an object part of one class."""
    word, group, position, weight, _ = (column.unflatten(1, (2, 3))[0] for column in paper_model(seed)[1])
    tokens = Tokens(word, group * 0, position, weight, torch.tensor([[1, 2, 0.7], [1.5, 1, 3]]))
    return Mixture(torch.full((2, 1, 2), 1.5), torch.ones(2, 1, dtype=torch.int64), 3, 2, 0.7, PRIOR, True), tokens


MODELS = pytest.mark.parametrize("model", [paper_model, moving_model])


def chain_rule(mixture, tokens, slots):
    """The log joint as a product of textbook predictive densities, token after token."""
    seen, total, prior = [], 0.0, mixture.positions
    for scene, at in np.ndindex(*slots.shape):
        slot, word, group = (int(column[scene, at]) for column in (slots, tokens.word, tokens.group))
        part, alpha, v = int(mixture.part_of_slot[scene, slot]), mixture.alpha[scene, group], tokens.position[scene, at]
        peers = [t["slot"] for t in seen if (t["scene"], t["group"]) == (scene, group)]
        words = [t["word"] for t in seen if t["part"] == part]
        total += math.log((peers.count(slot) + alpha[slot]) / (len(peers) + alpha.sum()))
        total += math.log((words.count(word) + mixture.beta) / (len(words) + mixture.words * mixture.beta))
        if slot >= mixture.shared:
            total += math.log(tokens.salience[scene, at])
        if slot >= mixture.shared or not mixture.uniform_shared:
            x = np.array([t["v"] for t in seen if (t["scene"], t["slot"]) == (scene, slot)]).reshape(-1, 2)
            kappa, freedom = prior.kappa + len(x), prior.nu + len(x) - 1
            mean = x.sum(axis=0) / kappa
            scatter = prior.scatter * np.eye(2) + x.T @ x - kappa * np.outer(mean, mean)
            total += stats.multivariate_t.logpdf(v.numpy(), mean, scatter * (kappa + 1) / (kappa * freedom), freedom)
        seen.append({"scene": scene, "group": group, "slot": slot, "part": part, "word": word, "v": v.numpy()})
    return total


def enumerated(mixture, tokens):
    """All 64 assignments, each the binary digits of its row, and their log joints."""
    slots = torch.tensor(list(itertools.product(range(2), repeat=6))).view(64, *tokens.word.shape)
    return slots, log_joint(mixture, count(mixture, tokens, slots), tokens, slots)


def chi_square(mixture, tokens):
    """Of the states that many chains end in, against the exact posterior."""
    expected = CHAINS * enumerated(mixture, tokens)[1].softmax(dim=0)
    generator = torch.Generator().manual_seed(0)
    slots = torch.randint(2, (CHAINS, *tokens.word.shape), generator=generator)
    counts = count(mixture, tokens, slots)
    for _ in range(12):
        sweep(mixture, counts, tokens.split(6), slots, torch.rand(slots.shape, generator=generator))
    observed = torch.bincount(slots.flatten(1) @ 2 ** torch.arange(5, -1, -1), minlength=64)
    return float(((observed - expected) ** 2 / expected).sum())


CHI_SQUARE_LIMIT = stats.chi2.isf(1e-4, 63)


@MODELS
def test_the_log_joint_is_the_chain_rule(model):
    slots, joints = enumerated(*model())
    np.testing.assert_allclose(joints[::7], [chain_rule(*model(), own) for own in slots[::7]], atol=1e-5)


@given(st.integers(0, 10**6), st.sampled_from(["paper", "tight prior", "moving"]))
def test_conditionals_are_ratios_of_the_joint(seed, kind):
    prior = PositionPrior(6 / 128**2) if kind == "tight prior" else PRIOR
    mixture, tokens = moving_model(seed) if kind == "moving" else paper_model(seed, prior=prior)
    slots, joints = enumerated(mixture, tokens)
    odds = conditional(mixture, count(mixture, tokens, slots), tokens, slots).flatten(1, 2).double()
    rows, digit = torch.arange(64)[:, None], 2 ** torch.arange(5, -1, -1)
    exact = joints[rows | digit] - joints[rows & ~digit]
    torch.testing.assert_close((odds[..., 1] / odds[..., 0]).log(), exact, atol=2e-3, rtol=0)


def test_chains_end_in_the_exact_posterior():
    assert chi_square(*paper_model()) < CHI_SQUARE_LIMIT


@pytest.mark.parametrize("left_in", ["mixing", "words", "position"])
def test_enumeration_notices_a_count_that_is_left_in(left_in, monkeypatch):
    right = gibbs._conditional

    def wrong(mixture, counts, block, slots):
        """Counting the token once more undoes its removal."""
        token = Tokens(block.word, block.group, block.terms[:, 1:3].mT, block.moves[:, 1], block.salience)
        doubled = count(mixture, token, slots)
        if left_in == "mixing":
            counts = counts._replace(mixing=counts.mixing + doubled.mixing)
        elif left_in == "words":
            counts = counts._replace(words=counts.words + doubled.words)
        else:
            counts = counts._replace(moments=counts.moments + doubled.moments - PRIOR.moments("cpu"))
        return right(mixture, counts, block, slots)

    monkeypatch.setattr(gibbs, "_conditional", wrong)
    assert chi_square(*paper_model()) > 3 * CHI_SQUARE_LIMIT


def test_learned_words_stay_as_they_are_and_hold_no_token():
    mixture, tokens = moving_model()
    learned, slots = torch.tensor([[[9.0, 1], [0, 5], [2, 0]]]), torch.tensor([[[0, 1, 1], [1, 0, 1]]])
    counts, flat = count(mixture, tokens, slots, learned.clone()), count(mixture, tokens, slots, learned * 0)
    shares = (learned[0] + mixture.beta) / (learned[0] + mixture.beta).sum(dim=0)
    gain = conditional(mixture, counts, tokens, slots) / conditional(mixture, flat, tokens, slots)
    torch.testing.assert_close(gain[0], shares[tokens.word] * mixture.words)
    sweep(mixture, counts, tokens.split(2), slots, torch.zeros(1, 2, 3))
    assert torch.equal(counts.words, learned) and not slots.any()


@given(st.integers(1, 9), st.integers(0, 10**6))
def test_a_sweep_keeps_its_counts_and_respects_padding_and_closed_slots(blocks, seed):
    torch.manual_seed(seed)
    weight, salience = (torch.arange(7) < torch.tensor([[7], [4], [0]])).float(), torch.randint(2, (3, 7)).float()
    word = torch.randint(5, (3, 7))
    tokens = Tokens(word, word * 0, torch.rand(3, 7, 2).double() - 0.5, weight, salience)
    alpha = torch.tensor([[1.0, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0]])[:, None]
    mixture = Mixture(alpha, torch.tensor([[2, 3], [3, 2], [2, 2]]), 5, 4, 0.1, PositionPrior(0.002), True)
    slots = torch.randint(2, (8, 3, 7))
    counts = count(mixture, tokens, slots)
    for _ in range(2):
        sweep(mixture, counts, tokens.split(blocks), slots, torch.rand(slots.shape))
    torch.testing.assert_close(counts[:3], count(mixture, tokens, slots)[:3])
    assert (counts.sizes.sum(dim=1) == 11).all() and not counts.mixing[:, alpha == 0].any()
    assert (slots[:, (salience == 0) & (weight > 0)] < 2).all()
    assert log_joint(mixture, counts, tokens, slots).isfinite().all()


def test_a_point_far_from_every_part_still_has_odds():
    mixture, tokens = paper_model(size=3000, prior=PositionPrior(1e-4))
    counts = count(mixture, tokens._replace(position=tokens.position / 500), tokens.group[None])
    assert (conditional(mixture, counts, tokens) > 0).all()


def planted(device="cpu"):
    """Three parts, each with a word and a place of its own."""
    mixture, tokens = paper_model(size=240, parts=3, prior=PositionPrior(0.01))
    tokens = tokens._replace(position=tokens.position / 8 + (tokens.word[..., None] - 1) / 3)
    slots = torch.randint(3, (4, 1, 240), generator=torch.Generator().manual_seed(0))
    mixture = replace(mixture, alpha=mixture.alpha.to(device), owned=mixture.owned.to(device))
    return mixture, Tokens(*(column.to(device) for column in tokens)), slots.to(device)


def test_the_learner_finds_planted_parts_and_resumes_exactly(stage):
    first = GibbsSampler(*planted()).fit(1, stage)
    resumed = GibbsSampler(*planted()).fit(30, stage)
    whole = GibbsSampler(*planted()).fit(30, replace(stage, state=None))
    assert torch.equal(resumed.slots, whole.slots) and torch.equal(resumed.log_joint, whole.log_joint)
    assert whole.log_joint.mean() > first.log_joint.mean() + 100
    torch.testing.assert_close(whole.counts[:3], count(whole.mixture, whole.tokens, whole.slots)[:3])
    words = whole.counts.words[whole.log_joint.argmax()]
    assert words.amax(dim=1).sum() == 240 and words.argmax(dim=1).unique().numel() == 3


def test_ranks_that_share_out_the_chains_add_up_to_one_rank():
    sampler, uniform, chains = GibbsSampler(*planted()), torch.rand(4, 1, 240), torch.arange(4)
    whole, shares = sampler.sums((chains, uniform)), [sampler.sums((chains[r::3], uniform[r::3])) for r in range(3)]
    torch.testing.assert_close({name: sum(share[name] for share in shares) for name in whole}, whole)


@MODELS
def test_a_sweep_makes_no_tensor_elsewhere_and_never_waits_for_the_device(model):
    mixture, tokens = model()
    with FakeTensorMode():
        alpha, owned, *columns = (
            torch.empty(t.shape, dtype=t.dtype, device="meta") for t in (mixture.alpha, mixture.owned, *tokens)
        )
        mixture, tokens = replace(mixture, alpha=alpha, owned=owned), Tokens(*columns)
        slots = torch.zeros_like(tokens.word)[None]
        counts = count(mixture, tokens, slots)
        sweep(mixture, counts, tokens.split(2), slots, slots.float())
        assert log_joint(mixture, counts, tokens, slots).device.type == "meta"


@pytest.mark.gpu
def test_the_sampler_matches_the_cpu(engine):
    on_cpu = GibbsSampler(*planted()).fit(3, Stage(engine))
    on_gpu = GibbsSampler(*planted("cuda")).fit(3, Stage(Engine.start("gpu")))
    assert (on_cpu.slots == on_gpu.slots.cpu()).float().mean() > 0.95
    joint = log_joint(
        on_cpu.mixture, count(on_cpu.mixture, on_cpu.tokens, slots := on_gpu.slots.cpu()), on_cpu.tokens, slots
    )
    torch.testing.assert_close(on_gpu.log_joint.cpu(), joint)
