"""The audit's regression, twin search and mixture, each against a plain reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from lcl_torch.audit.mixture import HISTOGRAM_BINS, HISTOGRAM_RANGE, Absent, wrong_probability
from lcl_torch.audit.twins import SKETCH_BITS, deal_folds, join_close_twins, join_twins
from lcl_torch.learners.ridge import FoldBatch, HeldOutRidge
from lcl_torch.structures.tags import Tags

ABSENT_SCORES = Absent(np.zeros(10), np.full(10, 0.06))


def test_each_fold_gets_the_ridge_regression_of_the_others():
    rng = np.random.default_rng(0)
    x, member, fold = rng.normal(size=(60, 7)), rng.random((60, 4)) < 0.3, np.arange(60) % 3
    ridge = HeldOutRidge(3, 4, 7)
    for rows in np.split(fold.argsort(), 6):
        ridge.learn(FoldBatch(torch.tensor(x[rows]), torch.tensor(member[rows]), fold[rows[0]]))
    for own in range(3):
        seen, members = x[fold != own], member[fold != own]
        expected = Ridge(2.0, fit_intercept=False).fit(seen, members.astype(float)).coef_
        expected /= (seen @ expected.T).mean(axis=0, where=members)[:, None]
        models, count = ridge.without(own, 2.0)
        np.testing.assert_allclose(models, expected, rtol=1e-5)
        np.testing.assert_array_equal(count, members.sum(axis=0))


def test_twins_are_found_among_many_images_and_no_others():
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (20_000, SKETCH_BITS), np.uint8)
    bits[10_000:] = bits[:10_000] ^ (rng.random((10_000, SKETCH_BITS), np.float32) < np.arccos(0.97) / np.pi)
    group = join_twins(np.packbits(bits, axis=1), np.arange(20_000), 0.9)
    assert (group[:10_000] == group[10_000:]).mean() > 0.999
    assert len(np.unique(group[:10_000])) == 10_000


@given(st.integers(0, 10**6), st.integers(2, 10))
def test_no_fold_parts_a_group_or_identical_images(seed, folds):
    rng = np.random.default_rng(seed)
    content, given_group = rng.integers(0, 150, 40), rng.integers(0, 150, 40)
    sketches = rng.integers(0, 256, (150, SKETCH_BITS // 8), np.uint8)[content]
    tags = Tags.from_pairs("abc", 40, np.arange(30), rng.integers(0, 3, 30))
    fold = deal_folds(join_twins(sketches, given_group, 1.0), tags, folds, rng)
    together = (content == content[:, None]) | (given_group == given_group[:, None])
    assert (fold == fold[:, None])[together].all()
    assert set(fold) == set(range(folds))


def test_a_small_class_has_a_fold_for_each_image():
    tags = Tags.from_names([["common", "rare"]] * 5 + [["common"]] * 95)
    assert len(set(deal_folds(tags.group, tags, 5, np.random.default_rng(0))[:5])) == 5


def test_quartiles_recover_the_absent_scores_despite_look_alikes():
    scores = np.append(np.random.default_rng(0).logistic(0.1, 0.05, 9_700), np.ones(300))
    absent = Absent.from_histograms(np.histogram(scores, HISTOGRAM_BINS, HISTOGRAM_RANGE)[0][None])
    assert (absent.centre[0], absent.scale[0]) == pytest.approx((0.1, 0.05), abs=0.008)


def simulate(wrong_share, faint_share, count=20_000):
    rng = np.random.default_rng(0)
    label = np.arange(count) % 10
    wrong, faint = rng.random(count) < np.broadcast_to(wrong_share, 10)[label], rng.random(count) < faint_share
    noise = rng.logistic(0, 0.06, count)
    right = np.where(faint, rng.uniform(0.1, 1, count) + noise, rng.normal(1, 0.15, count))
    return wrong_probability(np.where(wrong, noise, right), label, ABSENT_SCORES)[0], wrong, label


@pytest.mark.parametrize("share", [0.05, 0.2, 0.4])
def test_probabilities_are_calibrated(share):
    probability, wrong, _ = simulate(share, 0.3)
    for some in (probability < 0.2, (probability >= 0.2) & (probability < 0.7), probability >= 0.7):
        assert wrong[some].mean() == pytest.approx(probability[some].mean(), abs=0.05)


def test_a_class_that_is_hard_to_see_keeps_its_tags_beside_a_noisy_one():
    probability, wrong, label = simulate([0.3] + [0] * 9, 0.6)
    assert (probability[wrong] > 0.7).mean() > 0.8
    assert (probability[label > 0] > 0.7).mean() < 0.001


@pytest.mark.parametrize("lift", [0, 0.1, 0.2, 0.3])
def test_classes_that_can_hardly_be_learned_keep_their_tags(lift):
    scores = np.random.default_rng(0).normal(lift, 0.1, 2000)
    assert wrong_probability(scores, np.arange(2000) % 10, ABSENT_SCORES)[0].max() < 0.5


@given(st.lists(st.floats(-5, 5) | st.just(np.nan), max_size=30))
def test_any_scores_give_probabilities(scores):
    probability, judged = wrong_probability(np.array(scores), np.arange(len(scores)) % 3, ABSENT_SCORES)
    assert ((probability >= 0) & (probability <= 1)).all()
    assert not judged[np.isnan(scores)].any()


def test_a_chain_of_similar_images_is_parted_for_holding_out_and_its_copies_are_not():
    rng = np.random.default_rng(0)
    scene = rng.standard_normal(64)
    frames = np.repeat(scene + 0.3 * rng.standard_normal((40, 64)), 2, axis=0)
    sketches, own = np.packbits(frames @ rng.standard_normal((64, SKETCH_BITS)) > 0, axis=1), np.arange(80)
    assert np.bincount(join_twins(sketches, own, 0.9)).max() > 40
    joined = join_close_twins(sketches, own, 0.9)
    assert np.bincount(joined).max() <= 8 and (joined[::2] == joined[1::2]).all()
