"""The trial: which images it is kept from, and the scores, thresholds and verdicts that they give."""

import json
import re
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file

import lcl_torch
from lcl_torch.data.dataset import open_dataset
from lcl_torch.data.readers import DataSource
from lcl_torch.detectors.head import training
from lcl_torch.detectors.head.batches import Batches
from lcl_torch.detectors.head.examples import Examples
from lcl_torch.detectors.operating_point import OperatingPoint
from lcl_torch.errors import UserError
from lcl_torch.evaluation.diagnosis import class_signs
from lcl_torch.evaluation.held_out import auroc, hold_out
from lcl_torch.outputs.leakage import TrainingHashes, image_hashes
from lcl_torch.outputs.trial import Trial
from lcl_torch.runtime.engine import Engine
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import Tags
from tests.conftest import TINY

QUICK = TINY | {"report": False, "audit": "none"}


def metrics_of(run):
    return json.loads((run / "metrics.json").read_bytes())


def held_out_names(run, path):
    images = open_dataset(DataSource(str(path)).read("train"), Engine.start("cpu")).images
    seen = np.isin(image_hashes(images)[:, 0], Trial.read(run / "model").seen)
    return [images.names[image] for image in np.flatnonzero(~seen)]


@given(st.integers(0, 10**6), st.integers(20, 300), st.integers(1, 8), st.floats(0.1, 0.5))
def test_whole_allowed_groups_are_held_out_and_every_class_keeps_an_image(seed, count, classes, share):
    rng = np.random.default_rng(seed)
    present = rng.random((count, classes)) < rng.random(classes) ** 2
    tags = Tags.from_pairs(list("abcdefgh")[:classes], count, *present.nonzero())
    tags, allowed = replace(tags, group=rng.integers(count, size=count)), rng.random(count) < 0.9
    held = np.isin(np.arange(count), hold_out(tags, share, allowed, rng.permutation(count)))
    assert allowed[held].all() and not set(tags.group[held]) & set(tags.group[~held])
    assert (present[~held].any(axis=0) == present.any(axis=0)).all()


def test_each_class_and_the_empty_images_give_their_share_and_a_large_set_less():
    def held(sizes):
        label = np.repeat([0, 1, 2], sizes)
        tags = Tags.from_pairs("ab", len(label), np.flatnonzero(label < 2), label[label < 2])
        return np.bincount(label[hold_out(tags, 1 / 3, np.ones(len(label), bool), np.arange(len(label)))]).tolist()

    assert held([90, 9, 30]) == [30, 3, 10]
    assert held([6000, 3000, 1000]) == [300, 150, 50]
    assert held([6, 6, 30]) == []


def test_a_target_recall_takes_the_middle_of_a_gap():
    threshold, warnings = OperatingPoint(0.95).threshold(np.linspace(0.6, 0.9, 20), np.array([0.1, 0.4, 0.7]), 0.01)
    assert threshold == pytest.approx(0.5, abs=1e-3) and not warnings


def test_verdicts_follow_from_the_tags_and_from_agreement_with_the_localizer():
    """Class 0 is found where the localizer has it, 1 elsewhere, 2 in every image alike, and 3 is in one image."""
    label = np.array([0] * 4 + [1] * 4 + [2] * 4 + [3])
    tags, held = Tags.from_pairs("abcd", 13, np.arange(13), label), np.arange(13)

    def boxes(image, label, left):
        xyxy = torch.tensor([[x, 0.0, x + 10, 10] for x in np.broadcast_to(left, len(image)).tolist()])
        return Boxes(torch.tensor(image), torch.tensor(label), xyxy, torch.ones(len(image)))

    trial = Boxes.joined([boxes(held, label, 50 * (label == 1)), boxes(held, np.full(13, 2), 0)])
    verdicts = [own.verdict() for own in class_signs(tags, held, trial, boxes(held, label, 0), np.full(13, 8))]
    assert [own.verdict for own in verdicts] == ["reliable", "failed", "failed", "doubtful"]
    assert "boxes=" in verdicts[1].next_step and "tile=" in verdicts[1].next_step and "AUROC 50" in verdicts[2].reason


def test_auroc_counts_ties_half():
    assert auroc(np.array([0.0, 0.5, 0.9]), np.array([0.0, 0.6])) == pytest.approx((0.5 + 1 + 2) / 6)


def test_the_operating_point_holds_on_new_scores():
    rng, recalls, alarms = np.random.default_rng(0), [], []
    for _ in range(300):
        tagged, empty = rng.uniform(0.3, 0.9, 39), rng.uniform(0.1, 0.5, 19)
        recalls.append((0.9 - OperatingPoint(0.9).threshold(tagged, empty[:0], 0.01)[0]) / 0.6)
        alarms.append((0.5 - OperatingPoint(None, 0.1).threshold(tagged, empty, 0.01)[0]) / 0.4)
    assert np.mean(recalls) == pytest.approx(0.9, abs=0.01) and np.mean(alarms) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    ("point", "lowest", "said"),
    [
        (OperatingPoint(0.99), 0.4, "needs 99 held-out images with a tag, and there are 20"),
        (OperatingPoint(None, 0.01), 0.4, "needs 99 held-out images that show no class"),
        (OperatingPoint(0.95, 0.05), 0.4, "cannot both be met"),
        (OperatingPoint(0.95), 0, "cannot be reached"),
    ],
)
def test_an_operating_point_says_what_the_data_cannot_support(point, lowest, said):
    _, (warning,) = point.threshold(np.linspace(lowest, 0.9, 20), np.linspace(0.1, 0.5, 20), 0.01)
    assert said in warning


def test_false_alarms_are_not_limited_without_a_held_out_empty_image():
    threshold, (warning,) = OperatingPoint(None, 0.1).threshold(np.ones(9), np.empty(0), 0.01)
    assert threshold is None and warning.endswith("it is not applied.")


def test_the_trial_is_shown_no_held_out_image_and_the_detector_is(demo, tmp_path, monkeypatch):
    shown, load, turns = [], Batches.load, training.HeadTrainer.train_in_turns

    def watch_load(self, items, step):
        made = self.composites.each(items[items >= len(self.tags)] - len(self.tags))
        shown.append((self.stage.name, {*items[items < len(self.tags)], *(i for m in made for i in m["backdrops"])}))
        return load(self, items, step)

    def watch_turns(self, features, tags, found, stage, held_out, start):
        held.update(held_out)
        return turns(self, features, tags, found, stage, held_out, start)

    held = set()
    monkeypatch.setattr(Batches, "load", watch_load)
    monkeypatch.setattr(training.HeadTrainer, "train_in_turns", watch_turns)
    run = lcl_torch.train(demo, out=tmp_path / "run", target_recall=0.8, **QUICK)
    trial, final = (set().union(*(own for name, own in shown if name == turn)) for turn in ("trial", "detector"))
    assert len(shown) == TINY["detector.steps"] and trial and not trial & held and final & held

    metrics, model = metrics_of(run), json.loads((run / "model/model.json").read_bytes())
    assert metrics["held_out"]["images"] == len(held) and set(metrics["verdicts"]) == set(model["classes"])
    assert len(set(model["thresholds"])) == 1 and metrics["held_out"]["pass_or_fail"]["recall"]["share"] >= 80


def test_a_window_keeps_tokens_owners_and_boxes_together(demo_features, demo_data, stage):
    tags, sizes = demo_data.tags, demo_data.images.sizes
    labels = [np.flatnonzero(row == 1)[:1] for row in tags.states(np.arange(len(tags)))]
    found = [
        Instances([np.tile(size, 2) * [0.6, 0.6, 0.8, 0.8]] * len(own), own, [1] * len(own))
        for size, own in zip(sizes, labels, strict=True)
    ]
    image, examples = tags.pairs[:1, 0], Examples.choose(found, tags, sizes)
    whole, small = (
        Batches(
            demo_features,
            examples,
            (training.make_composites(demo_features, [], 6, stage), 0),
            stage,
            1,
            ["last"],
            0,
            side,
        )
        for side in (99, 6)
    )
    full, seen = whole.load(image, 0), 0
    for step in range(10):
        part = small.load(image, step)
        assert part.targets.label.shape == (1, 6, 6)
        for row, column in (part.targets.label[0] >= 0).nonzero().tolist():
            shift = full.targets.boxes[full.targets.label >= 0][0] - part.targets.boxes[0, row, column]
            left, top = shift[:2].round().int().tolist()
            assert torch.equal(part.tokens.layer()[0, row, column], full.tokens.layer()[0, row + top, column + left])
            seen += 1
    assert seen


def test_start_from_goes_on_and_keeps_the_old_trial_s_images_out_of_its_scores(tiny_run, demo, tmp_path, capsys):
    still = {"detector.learning_rate": 0, "seed": 5}
    run = lcl_torch.train(demo, out=tmp_path / "run", start_from=tiny_run, **QUICK | still)
    old, new = Trial.read(tiny_run / "model"), Trial.read(run / "model")
    assert set(old.seen) <= set(new.seen) < set(TrainingHashes.read(run).images)
    weights = load_file(run / "model/detector.safetensors")
    assert all(np.array_equal(weights[name], old.weights[name]) for name in weights)
    assert metrics_of(run)["start"]["held_out"] == metrics_of(tiny_run)["held_out"]
    assert "(was " in capsys.readouterr().out


def test_start_from_a_model_without_a_trial_maps_its_classes_and_scores_nothing(tiny_run, demo, tmp_path):
    model = shutil.copytree(tiny_run / "model", tmp_path / "old", ignore=shutil.ignore_patterns("trial.*"))
    described = json.loads((model / "model.json").read_bytes())
    first, _, *rest = described["classes"]
    (model / "model.json").write_text(json.dumps(described | {"classes": ["gone", first.upper(), *rest]}))
    run = lcl_torch.train(demo, out=tmp_path / "run", start_from=model, **QUICK | {"detector.learning_rate": 0})
    old, new = (load_file(own / "detector.safetensors")["classify.weight"] for own in (model, run / "model"))
    assert torch.equal(new[0], old[1]) and not (new[1] == old).all(dim=1).any()
    lost, unscored = metrics_of(run)["warnings"]
    assert "no longer finds gone" in lost and "no held-out scores" in unscored and "held_out" not in metrics_of(run)
    assert "leave out start_from" in unscored


def test_start_from_tells_what_the_new_model_loses(tiny_run, demo, tmp_path, capsys):
    old = shutil.copytree(tiny_run, tmp_path / "old")
    (old / "config.yaml").write_text("target_recall: 0.9")
    (old / "metrics.json").write_text(json.dumps({"drawn_images": 3, "held_out": {"images": 99}}))
    lcl_torch.train(demo, out=tmp_path / "run", start_from=old, **QUICK | {"detector.steps": 2})
    said = capsys.readouterr().out
    assert "set by target_recall=0.9" in said and "from 3 drawn images" in said and "of 99 held-out images" in said


@pytest.mark.parametrize("foreign", [False, True])
def test_a_trial_that_ends_in_zeros_or_is_another_model_s_is_refused(foreign, tiny_run, demo, tmp_path):
    file = shutil.copytree(tiny_run / "model", tmp_path / "old") / "trial.safetensors"
    if foreign:
        save_file(load_file(file) | {"classify.bias": torch.zeros(9)}, file)
    else:
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(UserError, match=r"trial\.safetensors is damaged"):
        lcl_torch.train(demo, out=tmp_path / "run", start_from=file.parent, **QUICK)


def test_twins_are_held_out_together_when_every_image_is_drawn(demo, tmp_path):
    data = shutil.copytree(demo, tmp_path / "data")
    stems = [f"train_{number:04}" for number in range(16)]
    for stem in stems:
        Image.open(data / f"JPEGImages/{stem}.jpg").save(data / f"JPEGImages/{stem}_twin.jpg", quality=85)
        shutil.copy(data / f"Annotations/{stem}.xml", data / f"Annotations/{stem}_twin.xml")
    (data / "ImageSets/Main/train.txt").write_text("".join(f"{stem}\n{stem}_twin\n" for stem in stems))
    run = lcl_torch.train(data, out=tmp_path / "run", boxes=data, report=False, **TINY | {"detector.steps": 2})
    held = held_out_names(run, data)
    assert held and set(Counter(name.replace("_twin", "") for name in held).values()) == {2}


def test_the_review_offers_held_out_images_last(tiny_run, demo):
    content = re.search(r'application/json">(.*?)</script>', (tiny_run / "review.html").read_text(encoding="utf-8"))
    names = held_out_names(tiny_run, demo)
    held = [image["file_name"] in names for image in json.loads(content[1])["images"]]
    assert held == sorted(held) and any(held) and not all(held)


def test_scoring_gives_no_advice_for_training(tiny_run, demo, tmp_path, capsys):
    lcl_torch.evaluate(tiny_run, demo, out=tmp_path / "scores", report=False)
    said = capsys.readouterr().err
    assert "Read 12 images" in said and "expect poor results" not in said


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"target_recall": 95}, "not a share"),
        ({"held_out": 0.9}, "from 0 to 0.5"),
        ({"target_recall": 0.9, "min_score": 0.3}, "each sets the threshold"),
        ({"target_recall": 0.9, "held_out": 0}, "needs held-out scores"),
        ({"start_from": True, "detector.channels": 32}, "detector.channels=128"),
        ({"start_from": True, "tile": 64}, "tile=null"),
        ({"start_from": ""}, "start_from is empty"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_work(settings, said, tiny_run, demo, tmp_path):
    settings = {name: tiny_run if value is True else value for name, value in settings.items()}
    with pytest.raises(UserError, match=said):
        lcl_torch.train(demo, out=tmp_path / "run", **QUICK | settings)
    assert not (tmp_path / "run").exists()
