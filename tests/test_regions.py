"""The `regions` localizer and the linear detectors."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import lcl_torch
from lcl_torch import UserError
from lcl_torch.config import compose_config, train_job
from lcl_torch.data.dataset import open_dataset
from lcl_torch.data.readers import DataSource
from lcl_torch.evaluation.corloc import corloc
from lcl_torch.evaluation.scores import ap_metric
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.bank import FeatureBank
from lcl_torch.papers.lcl.features.region_training import training_bank
from lcl_torch.papers.lcl.linear.detector import LinearDetector
from lcl_torch.papers.lcl.linear.learner import HardNegativeSVM, RegionBatch
from lcl_torch.papers.lcl.linear.targets import object_tables, sides
from lcl_torch.papers.lcl.localizer.samples import ClassRegions, Schedule
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import UNKNOWN, Tags
from tests.conftest import DINO, TINY_BACKBONE, command, overrides, public_data
from tests.test_ranks import ENVIRONMENT, assert_same_boxes

QUICK = {
    "experiment": "lcl",
    "localizer.regions.search_size": 96,
    "localizer.regions.search_scale": 50,
    "localizer.regions.most": 64,
    "localizer.K": 8,
    "localizer.online_steps": 20,
    "detector.sweeps": 40,
    "detector.batch_size": 8,
}


def job(*changes):
    return train_job(compose_config("train", ["out=unused", *overrides(QUICK), *changes]))


@pytest.fixture(scope="module")
def shared(demo_features, engine, tmp_path_factory):
    """A stage whose region features all tests share."""
    demo_features.prepare(job().localizer.needs(demo_features.backbone))
    return Stage(engine, tmp_path_factory.mktemp("state"))


def localize(features, tags, stage, *changes):
    localizer = job(*changes).localizer
    return localizer.localize(features, tags, stage.then("localizer", localizer, tags.fingerprint()))


@pytest.fixture(scope="module")
def found(demo_features, demo_data, shared):
    return localize(demo_features, demo_data.tags, shared)


def accuracy(boxes, data):
    return float(corloc(boxes, data.truth, len(data.tags.classes)).mean())


def assert_a_box_for_each_tag(found, tags):
    assert torch.stack([found.boxes.image, found.boxes.label], dim=1).tolist() == tags.pairs.tolist()
    assert found.boxes.xyxy.isfinite().all() and ((found.boxes.score >= 0.5) & (found.boxes.score <= 1)).all()
    assert all(0 <= category.score <= 1 and category.examples for category in found.categories)


def test_it_finds_the_objects_and_shows_its_categories(found, demo_data):
    assert accuracy(found.boxes, demo_data) > 0.75
    assert_a_box_for_each_tag(found, demo_data.tags)
    for label, images in enumerate(demo_data.tags.images_of):
        own = [category for category in found.categories if category.label == label]
        assert 2 <= len(own) <= 8 and own[0].score == max(category.score for category in own)
        assert {image for category in own for image, _ in category.examples} <= set(images)


@pytest.mark.parametrize(
    "changes",
    [
        "localizer.categories=kmeans",
        "experiment=lcl_online",
        "localizer.online=true",
        "localizer.criterion=selection_model",
        "localizer.criterion=final_detector localizer.T=3",
        "localizer.criterion=bag_of_words localizer.K=[4,8] localizer.T=[2,5] localizer.penalty=[1,2.5]",
        "localizer.K=auto",
    ],
)
def test_every_choice_finds_objects(demo_features, demo_data, shared, changes):
    found = localize(demo_features, demo_data.tags, shared, *changes.split())
    assert_a_box_for_each_tag(found, demo_data.tags)
    assert accuracy(found.boxes, demo_data) > 0.5


@pytest.mark.parametrize("criterion", ["consensus", "selection_model", "final_detector", "bag_of_words"])
@pytest.mark.parametrize("online", [False, True])
def test_classes_with_one_image_none_or_no_negative_and_too_few_regions(demo_features, shared, criterion, online):
    features = FeatureBank(
        demo_features.images.select(np.arange(4)), demo_features.backbone, shared.engine, demo_features.cache
    )
    tags = Tags.from_pairs(["everywhere", "nowhere", "once"], 4, np.array([0, 1, 2, 3, 2]), np.array([0, 0, 0, 0, 2]))
    changes = [f"localizer.criterion={criterion}", f"localizer.online={online}", "localizer.online_steps=2"]
    few = ["localizer.K=50", "localizer.T=100", "localizer.regions_per_image=9"]
    assert_a_box_for_each_tag(localize(features, tags, shared, *changes, *few), tags)


def test_without_negative_images_it_finds_whole_objects_and_not_their_parts(engine, tmp_path):
    data = open_dataset(DataSource(str(public_data("raccoon"))).read("train"), engine)
    data = replace(data, images=data.images.select(np.arange(24)), tags=data.tags.select(np.arange(24)))
    features = FeatureBank(data.images, Backbone(BackboneSettings(DINO, size=224), engine.hardware), engine, tmp_path)
    features.prepare(job().localizer.needs(features.backbone))
    changes = "localizer.K=20", "localizer.regions.most=500"
    found = localize(features, data.tags, Stage(engine, tmp_path / "state"), *changes)
    assert corloc(found.boxes, data.truth[data.truth.image < 24], 1) > 0.4


def test_no_model_is_scored_on_an_image_or_twin_that_it_learned_from(demo_features, demo_data, shared):
    tags = replace(demo_data.tags, group=np.arange(len(demo_data.tags)) // 2)
    unknown = np.setdiff1d(np.arange(len(tags)), tags.images_of[0])[:1]
    tags = tags.with_state(np.array([[unknown[0], 0]]), UNKNOWN)
    bank, _ = training_bank(job().localizer.regions, demo_features, shared)
    regions = ClassRegions(bank, tags, 0, Schedule(False, 200, 5, 2, 1, 1), shared)
    (sample,), everything = regions.samples(), np.arange(len(tags))
    assert regions.folds == 2 and unknown[0] not in sample.image
    assert (sample.trains.sum(dim=1) == 1).all() and not sample.trains.gather(
        1, regions.fold(sample.image)[:, None]
    ).any()
    assert torch.equal(regions.fold(everything[::2]), regions.fold(everything[1::2]))
    online = ClassRegions(bank, tags, 0, Schedule(True, 2, 5, 2, 1, 30), shared)
    assert max(len(sample.x) for sample in online.samples()) <= 16 * 5
    assert {image for sample in online.samples() for image in sample.image[: sample.positives]} == set(
        tags.images_of[0]
    )


@pytest.mark.parametrize("context", [False, True])
def test_linear_detectors_learn_from_the_boxes(demo_features, demo_data, shared, found, context):
    trainer, tags = job(f"detector.context={context}").detector, demo_data.tags
    tags = tags.with_classes([*tags.classes, "unseen"])[0]
    stage = shared.then("detector", trainer)
    trained = trainer.train(demo_features, tags, found, stage)
    detector = LinearDetector.restore(
        json.loads(json.dumps(trained.settings())), trained.weights(), demo_features.backbone
    )
    boxes = detector.detect(demo_features, stage, tags)
    assert ap_metric(boxes, demo_data.truth, tags.classes, "voc")["mean"] > 60
    assert (boxes.label < len(tags.classes) - 1).all()
    assert context == (detector.context is not None and bool(detector.context.any()))


def test_suppression_keeps_what_scores_over_minus_one_and_a_box_for_each_tag(engine):
    unused = Backbone(BackboneSettings("none"), engine.hardware)
    detector = LinearDetector(unused, job().detector.regions, 1.0, 0.5, mean=torch.empty(0), models=torch.empty(3, 1))
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 4], [20, 20, 30, 30]])
    scores = torch.tensor([[1.0, 0.5, -0.9, -1.1], [-3, -2, -3, -3], [-3, -2, -3, -3]])
    record = detector._decode(scores, boxes, torch.tensor([False, True, False]))
    assert record.labels.tolist() == [1, 0, 0]
    assert record.boxes.tolist() == boxes[[1, 0, 2]].tolist()


def test_regions_clear_of_the_found_objects_are_no_negatives():
    xyxy = np.array([[0, 0, 10, 10], [50, 50, 60, 60]], "f")
    record = Instances(xyxy, [3, 3], [0.2, 0.1])
    (table,) = object_tables([record], np.array([1, 3]), min_score=0.25)
    regions = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 5], [0, 0, 10, 2], [50, 50, 60, 60]]])
    positive, negative = sides(regions, torch.tensor(table)[None], 0.7, 0.4)
    assert positive[0].T.tolist() == [[0, 0, 0, 0], [1, 0, 0, 0]]
    assert negative[0].T.tolist() == [[False] * 4, [False, False, True, False]]


def test_the_detectors_sums_add_up_over_ranks():
    torch.manual_seed(0)
    svm, rows = HardNegativeSVM(3, 5, 0.1, 10, hard_negatives=2), torch.tensor([0, 2])
    svm.models.normal_()
    parts = (
        torch.randn(4, 9, 5),
        torch.randn(4, 9, 2),
        torch.rand(4, 9, 2).round(),
        torch.rand(4, 9, 2) < 0.3,
        torch.rand(4, 2),
    )
    whole, first, rest = (svm.sums(RegionBatch(*(part[own] for part in parts), rows)) for own in np.s_[:, :1, 1:])
    torch.testing.assert_close(whole, {name: first[name] + rest[name] for name in whole})


def test_a_whole_run_on_listed_proposals_predicts(demo, demo_data, tmp_path):
    images = [{"id": at, "file_name": name} for at, name in enumerate(demo_data.images.names)]
    listed = [{"image_id": at, "bbox": [10, 20, 70, 60]} for at in range(len(images))]
    (tmp_path / "own.json").write_text(json.dumps({"images": images, "annotations": listed}))
    own = {"localizer.proposals": tmp_path / "own.json", "localizer.vote_iou": 1, "detector.sweeps": 2}
    run = lcl_torch.train(demo, out=tmp_path / "run", **(QUICK | TINY_BACKBONE | own))
    drawn = {tuple(box["bbox"]) for box in json.loads((run / "boxes.json").read_text())["annotations"]}
    assert drawn <= {(10, 20, 70, 60), *((0, 0, *size) for size in demo_data.images.sizes.tolist())}
    assert len(lcl_torch.load(run).predict(demo_data.images.sources[0], min_score=0.01)[0]) > 0


@pytest.mark.parametrize(
    "change", ["K=0", "K=[]", "K=many", "T=[5,0]", "penalty=0", "criterion=luck", "regions.most=0"]
)
def test_bad_settings_are_refused(change):
    with pytest.raises(UserError, match=change.partition("=")[0]):
        job(f"localizer.{change}")


def test_two_ranks_learn_what_one_does(demo, tmp_path):
    settings = (
        QUICK | TINY_BACKBONE | {"detector.sweeps": 5, "trainer.accelerator": "cpu", "trainer.precision": "32-true"}
    )
    one, two = lcl_torch.train(demo, out=tmp_path / "one", **settings), tmp_path / "two"
    done = command(
        "train", f"data.path={demo}", f"out={two}", *overrides(settings), "trainer.devices=2", env=ENVIRONMENT
    )
    assert done.returncode == 0, done.stderr
    assert_same_boxes(two, one)
    weights = [load_file(run / "model" / "detector.safetensors") for run in (one, two)]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


def test_the_detector_follows_the_localizers_regions_and_has_the_same_defaults():
    def built(*changes):
        return train_job(compose_config("train", ["out=unused", *changes]))

    paper = built("experiment=lcl_paper")
    assert paper.detector.regions == paper.localizer.regions and paper.detector.regions.features == "vgg16"
    assert built("detector=linear").detector.regions == built("localizer=regions").localizer.regions


@pytest.mark.gpu
@pytest.mark.parametrize(
    "changes",
    [
        "",
        "localizer.online=true localizer.criterion=final_detector",
        "localizer.criterion=bag_of_words localizer.categories=kmeans",
    ],
)
def test_a_gpu_finds_what_the_cpu_does(demo_data, tmp_path, changes):
    rng, tags = np.random.default_rng(0), demo_data.tags
    images = [{"id": at, "file_name": name} for at, name in enumerate(demo_data.images.names)]
    listed = [
        {"image_id": at, "bbox": rng.integers(20, 90, 4).tolist()} for at in range(len(images)) for _ in range(30)
    ]
    (tmp_path / "own.json").write_text(json.dumps({"images": images, "annotations": listed}))
    settings, results = (
        job(f"localizer.proposals={tmp_path / 'own.json'}", "detector.context=true", *changes.split()),
        [],
    )
    with pytest.MonkeyPatch.context() as patch:  # the detector reads the listed proposals too: no need for OpenCV
        patch.setattr("lcl_torch.papers.lcl.features.regions.SelectiveSearch", lambda *_: settings.localizer._listed)
        for device in ("cpu", "gpu"):
            engine = Engine.start(device, precision="32-true")
            backbone = Backbone(BackboneSettings("test_vit", 128, "random"), engine.hardware)
            features, stage = FeatureBank(demo_data.images, backbone, engine, None), Stage(engine, tmp_path / device)
            found = settings.localizer.localize(features, tags, stage.then("localizer"))
            detector = settings.detector.train(
                features, tags, results[0][0] if results else found, stage.then("detector")
            )
            results.append((found, detector, detector.detect(features, stage, tags)))
    (found, detector, boxes), (gpu_found, gpu_detector, gpu_boxes) = results
    assert ((found.boxes.xyxy - gpu_found.boxes.xyxy).abs().amax(dim=1) < 2).float().mean() > 0.6
    torch.testing.assert_close(gpu_detector.weights(), detector.weights(), atol=0.03, rtol=0)
    assert abs(gpu_boxes.score.max() - boxes.score.max()) < 0.03


@pytest.mark.parametrize(
    "changes",
    [
        "localizer.regions.features=vgg16 localizer.regions.crop=96",
        "detector.regions.features=alexnet detector.regions.crop=256",
    ],
)
def test_a_crop_that_does_not_give_fc6_is_refused(changes):
    with pytest.raises(UserError, match=f"^{changes.split()[1]} does not give the fc6"):
        job(*changes.split())
    assert job(changes.split()[0]).localizer.regions.crop == 224


def test_a_run_that_leaves_the_papers_method_says_so(stage, monkeypatch, capsys):
    def warnings_of(names, *changes):
        with pytest.raises(StopIteration):
            job(*changes).localizer.localize(None, Tags.from_names(names), stage)
        return capsys.readouterr().err

    monkeypatch.setattr("lcl_torch.papers.lcl.localizer.localizer.training_bank", lambda *_: next(iter(())))
    paper = "localizer.regions.features=vgg16", "localizer.criterion=bag_of_words"
    assert warnings_of([["cat"], ["dog"]], *paper, "localizer.regions.most=500") == ""
    few, alone = warnings_of([["cat"], ["cat", "dog"]], *paper).splitlines()
    assert "most=64 leaves few regions" in few and alone.endswith("consensus takes its place for cat.")
