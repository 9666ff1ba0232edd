"""The audit as a stage, on images whose tokens are made to order."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from omegaconf import OmegaConf

from lcl_torch.config import CONF, build
from lcl_torch.errors import UserError
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import ABSENT, UNKNOWN, Tags

AUDIT = build(OmegaConf.to_container(OmegaConf.load(CONF / "audit" / "default.yaml")), "audit")
WIDTH = 96
LOOKS = np.random.default_rng(0).normal(size=(200, WIDTH))


def pictures(subjects, spread=0.7, seed=1):
    return LOOKS[subjects] + spread * np.random.default_rng(seed).normal(size=(len(subjects), WIDTH))


def review(vectors, tags, stage, audit=AUDIT):
    def tokens(images):
        one = np.ones((1, 1, 1), np.float32)
        records = [
            {"summary": x, "last": x * one, "last_scale": one, "attention": one[0]}
            for x in vectors[images].astype(np.float32)
        ]
        return TokenBatch.collate(records, ["last"], stage.hardware)

    backbone = SimpleNamespace(order=lambda images: images)
    features = SimpleNamespace(images=np.arange(len(vectors)), backbone=backbone, tokens=tokens, chunk_size=lambda: 32)
    return audit.review(features, tags, stage)


def noisy_set(classes=4, each=40, every=5):
    """Every few images show something that is no class at all."""
    label = np.arange(classes * each) // each
    wrong = np.arange(len(label)) % every == 0
    vectors = pictures(np.where(wrong, classes + np.arange(len(label)), label))
    return vectors, Tags.from_names([[f"class {own}"] for own in label]), wrong


@pytest.mark.parametrize("classes", [1, 2, 4])
def test_wrong_tags_are_caught_and_right_ones_kept(classes, stage):
    vectors, tags, wrong = noisy_set(classes)
    found = review(vectors, tags, stage)
    assert wrong[found.suspect[:, 0]].all()
    assert len(found.suspect) >= 0.8 * wrong.sum()
    assert found.recognition["recall"]["mean"] == pytest.approx(80, abs=3)
    assert found.unjudged == ()


def test_dropped_tags_are_listed_as_missing_unless_the_class_is_unknown_or_the_image_trusted(stage):
    label = np.arange(160) % 4
    vectors, whole = pictures(label), Tags.from_names([[str(own)] for own in label])
    vectors[:12] = pictures(label[:12], spread=0.6, seed=2)  # plainer than most
    assert review(vectors, whole, stage.then("whole")).missing == {}
    tags = whole.with_state(whole.pairs[:8], ABSENT).with_state(whole.pairs[8:12], UNKNOWN)
    found = review(vectors, tags, stage)
    assert set(found.missing) <= set(map(tuple, whole.pairs[:8].tolist())) and len(found.missing) >= 4
    assert found.trusting(range(8), tags).missing == {}


def test_only_the_wrong_one_of_an_images_tags_is_suspect(stage):
    label = np.arange(120) % 3
    names = [[str(own), str((own + 1) % 3)] if image < 12 else [str(own)] for image, own in enumerate(label)]
    found = review(pictures(label), Tags.from_names(names), stage)
    assert found.suspect.tolist() == [[image, (image + 1) % 3] for image in range(12)]


@pytest.mark.parametrize(("spread", "grouped", "caught"), [(0.1, False, True), (0.7, True, True), (0.7, False, False)])
def test_a_burst_cannot_vouch_for_itself_if_it_is_twins_or_a_group(spread, grouped, caught, stage):
    vectors, tags, _ = noisy_set()
    vectors[:10] = pictures([199] * 10, spread, seed=2)
    tags = replace(tags, group=np.where(grouped & (tags.group < 10), 0, tags.group))
    suspect = review(vectors, tags, stage).suspect[:, 0]
    assert (suspect < 10).sum() == 10 * caught


def test_look_alike_classes_keep_their_tags(stage):
    label = np.arange(160) % 8
    assert not len(review(pictures(label // 2), Tags.from_names([[str(own)] for own in label]), stage).suspect)


def test_unknown_tags_do_not_speak_against_a_class(stage):
    label = np.arange(240) % 3
    tags = Tags.from_names([[str(own)] for own in label])
    found = review(pictures(label), tags.with_state(tags.pairs[60:], UNKNOWN), stage)
    assert len(found.wrong) == 60
    assert found.wrong.max() < 0.05
    assert found.recognition["precision"]["mean"] == 100


def test_tiny_classes_are_left_alone_and_said_to_be(stage):
    vectors, tags, _ = noisy_set()
    names = [[tags.classes[label]] for label in tags.pairs[:, 1]] + [["one"], ["two"], ["two"], [], []]
    tags, _ = Tags.from_names(names).with_classes([*tags.classes, "one", "two", "none"])
    found = review(np.concatenate([vectors, pictures(np.arange(190, 195), seed=2)]), tags, stage)
    assert found.unjudged == ("one", "two")
    assert found.suspect[:, 1].max() == 3
    assert list(found.recognition["ap"]["per_class"]) == list(tags.classes[:4])
    assert found.recognition["false_alarms"]["empty_images"] == 2


@pytest.mark.parametrize("count", [1, 20])
def test_nothing_is_judged_where_nothing_can_be_held_out(count, stage):
    found = review(pictures([0] * count, spread=0), Tags.from_names([["a"]] * count), stage)
    assert (found.suspect.shape, found.unjudged) == ((0, 2), ("a",))
    assert json.loads(json.dumps(found.recognition, allow_nan=False))["recall"]["mean"] is None


def test_a_second_run_resumes_without_reading_an_image_and_the_cut_only_cuts(stage):
    vectors, tags, _ = noisy_set()
    first = review(vectors, tags, stage)
    second = review(vectors * np.nan, tags, stage, replace(AUDIT, cut=1))
    np.testing.assert_array_equal(first.wrong, second.wrong)
    assert len(first.suspect) > len(second.suspect) == 0


@pytest.mark.parametrize("setting", [{"cut": 0}, {"folds": 1}, {"folds": 999}, {"penalty": 0}, {"twin_similarity": 2}])
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(UserError, match=f"audit.{next(iter(setting))}"):
        replace(AUDIT, **setting)


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu(stage, tmp_path):
    vectors, tags, _ = noisy_set()
    on_gpu = review(vectors, tags, Stage(Engine.start("gpu"), tmp_path / "gpu").then("test"))
    np.testing.assert_allclose(on_gpu.wrong, review(vectors, tags, stage).wrong, atol=0.02)
