import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import lcl_torch
from lcl_torch.config import build, compose_config
from lcl_torch.data.images import Images
from lcl_torch.errors import UserError
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.bank import FeatureBank
from lcl_torch.localizers.base import Localization
from lcl_torch.ops.boxes import box_iou
from lcl_torch.papers.lcl.dpm.detector import PartModelDetector
from lcl_torch.papers.lcl.dpm.examples import Examples, features
from lcl_torch.papers.lcl.dpm.model import mirror_roots
from lcl_torch.papers.lcl.dpm.objects import findable
from lcl_torch.papers.lcl.dpm.pyramid import Pyramid, View
from lcl_torch.papers.lcl.dpm.scanning import Scanner
from lcl_torch.papers.lcl.dpm.starts import blank_model, facing_one_way, with_parts
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import UNKNOWN, Tags
from tests.conftest import TINY_BACKBONE

CPU = Hardware(torch.device("cpu"))
SMALL = {"components": 1, "parts": 2, "root_area": 25, "size": 128, "root_rounds": 3, "part_rounds": 2, "steps": 30}
SMALL |= {"negative_images": 16}


def trainer(**changes):
    return build({**compose_config("train", ["detector=dpm"]).detector, **SMALL, **changes}, "detector")


def random_model():
    torch.manual_seed(0)
    shapes = np.array([[[4, 6], [5, 5]], [[7, 4], [4, 4]]])
    model = with_parts(blank_model(shapes, 30, np.random.default_rng(0)), 3)
    costs = model.costs + torch.randn_like(model.costs) / 200
    parts = torch.randn_like(model.parts) / 20
    return replace(model, bias=torch.randn(2, 2), roots=model.roots * 500, parts=parts, costs=costs)


def sheet(picture):
    return Pyramid.of([View(picture, np.array([0, 0, 96, 80]), np.array([[10, 12]]))], CPU)


def speckles():
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(80, 96), dtype=np.uint8)).convert("RGB")


def scenes(count, seed, names=("cross", "ring")):
    """Noisy pictures that each show one shape, their tags, and the shapes' boxes."""
    rng, pictures, boxes = np.random.default_rng(seed), [], []
    for number in range(count):
        side, (left, top) = int(rng.integers(44, 60)), rng.integers(4, [64, 32])
        y, x = np.abs(np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j])
        shape = abs(x - y) < 0.25 if names[number % len(names)] == "cross" else abs(np.hypot(x, y) - 0.8) < 0.18
        pixels = rng.integers(60, 120, (96, 128), dtype=np.uint8)
        pixels[top : top + side, left : left + side][shape] = 230
        pictures.append(Image.fromarray(pixels))
        boxes.append([left, top, left + side, top + side])
    return pictures, Tags.from_names([[names[at % len(names)]] for at in range(count)]), np.array(boxes, np.float32)


def bank(pictures, engine):
    names = [str(at) for at in range(len(pictures))]
    return FeatureBank(Images(names, pictures, np.array([p.size for p in pictures]), names), None, engine, None)


def train(pictures, tags, boxes, stage, trusted=None, **changes):
    found = Localization([Instances(boxes[image], [label], [1]) for image, label in tags.pairs])
    return trainer(**changes).train(bank(pictures, stage.engine), trusted or tags, found, stage)


def share_found(detector, stage, names=("cross", "ring")):
    """Of new pictures, the share whose top box has the right class and place."""
    pictures, tags, boxes = scenes(10, 1, names)
    found = detector.detect(bank(pictures, stage.engine), stage.then("new"))
    right = [
        len(own) > 0 and bool(own.label[0] == label and box_iou(own.xyxy[0], torch.from_numpy(box)) > 0.6)
        for own, label, box in zip(found.by_image(10), tags.pairs[:, 1], boxes, strict=True)
    ]
    return np.mean(right)


@pytest.fixture(scope="module")
def detector(engine, tmp_path_factory):
    return train(*scenes(16, 0), Stage(engine, tmp_path_factory.mktemp("dpm")).then("detector"))


def test_a_windows_score_is_the_product_of_its_features_and_the_weights():
    model, pyramid = random_model(), sheet(speckles())
    scanner = Scanner(model, torch.float32)
    scan = scanner.scan(pyramid)
    windows = scan.scores.isfinite().nonzero()[::3]
    label, template = windows[:, 0], windows[:, 1]
    cells, moves = scanner.describe(pyramid, scan, label, template, windows[:, 2:])
    row = 2 * label + template % 2
    product = (features(cells, moves) * model.flat()[row]).sum(dim=1) + model.bias.flatten()[row]
    assert moves.any() and set(template.tolist()) == {0, 1, 2, 3}
    torch.testing.assert_close(product, scan.scores[*windows.T], atol=0.02, rtol=0)  # cells are rounded to bytes


def test_a_flipped_picture_gives_the_flipped_boxes():
    scanner = Scanner(random_model(), torch.float32)
    boxes, scores = scanner.best_windows(sheet(speckles()), 5)
    flipped, flipped_scores = scanner.best_windows(sheet(ImageOps.mirror(speckles())), 5)
    torch.testing.assert_close(flipped_scores, scores, atol=1e-3, rtol=0)
    torch.testing.assert_close(96 - flipped[..., [2, 0]], boxes[..., [0, 2]])


def test_mirror_images_are_turned_to_face_one_way():
    model, rng = blank_model(np.array([[[4, 5]]]), 20, np.random.default_rng(0)), np.random.default_rng(1)
    cells = torch.from_numpy(rng.integers(100, size=(20, 32)) + rng.integers(10, size=(8, 20, 32))).byte()
    cells[::2] = mirror_roots(cells[::2], model.shapes[0])
    turned = facing_one_way(replace(Examples.none(model), row=np.zeros(8, np.int64), cells=cells.numpy()), model)
    assert np.ptp(turned.cells, axis=0).max() < 10


def test_it_finds_the_shapes_in_new_pictures(detector, stage):
    assert share_found(detector, stage) >= 0.9


def test_a_class_with_no_negative_image_learns_from_its_own_background(stage):
    assert share_found(train(*scenes(8, 0, ["ring"]), stage), stage, ["ring"]) >= 0.9


def test_one_image_is_enough_and_an_unknown_tag_teaches_nothing(stage):
    pictures, tags, boxes = scenes(2, 0)
    detector = train(pictures, tags, boxes, stage, tags.with_state(tags.pairs[:1], UNKNOWN), components=3)
    assert detector.labels.tolist() == [1]
    assert all(value.isfinite().all() for value in detector.weights().values())


def test_a_second_run_resumes_to_the_same_model(stage):
    first, second = (train(*scenes(4, 0), stage).weights() for _ in range(2))
    torch.testing.assert_close(second, first, atol=0, rtol=0)


def test_any_picture_gets_a_box_inside_it_for_each_tag(detector, stage):
    sizes = [(1, 1), (900, 3), (2, 700), (64, 64)]
    images = bank([Image.new("RGB", size, "grey") for size in sizes], stage.engine)
    found = detector.detect(images, stage, Tags.from_names([["cross", "ring"]] * 4))
    assert found.is_best().sum() == 8
    assert (found.xyxy[:, 2:] > found.xyxy[:, :2]).all() and found.xyxy.min() >= 0
    assert (found.xyxy[:, 2:] <= torch.tensor(sizes)[found.image] + 1e-3).all()


def test_a_restored_detector_finds_the_same_boxes(detector, stage):
    restored = PartModelDetector.restore(
        json.loads(json.dumps(detector.settings())),
        detector.weights(),
        Backbone(BackboneSettings("none"), stage.hardware),
    )
    images = bank(scenes(2, 2)[0], stage.engine)
    before, after = detector.detect(images, stage.then("before")), restored.detect(images, stage.then("after"))
    assert len(before) and torch.equal(before.xyxy, after.xyxy) and torch.equal(before.score, after.score)


def test_each_class_has_a_picture_of_its_filters(detector):
    pictures = detector.pictures(["cross", "ring"])
    assert list(pictures) == ["Part model of cross", "Part model of ring"]
    cross, ring = pictures.values()
    assert cross.dtype == np.uint8 and cross.shape[2] == 3 and not np.array_equal(cross, ring)


@pytest.mark.parametrize("setting", [{"components": 0}, {"root_area": 9}, {"size": 50000}, {"cost": 0}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(UserError, match=f"detector.{next(iter(setting))}="):
        trainer(**setting)


def test_a_whole_run_predicts_without_a_backbone(demo, tmp_path):
    settings = {
        **TINY_BACKBONE,
        "localizer": "patches",
        "localizer.sweeps": 4,
        **{f"detector.{key}": value for key, value in SMALL.items()},
    }
    run = lcl_torch.train(demo, out=tmp_path / "run", detector="dpm", **settings)
    assert json.loads((run / "model" / "model.json").read_text())["backbone"] is None
    assert len(lcl_torch.load(run).predict(demo / "JPEGImages" / "val_0000.jpg", min_score=0.01)[0])


@pytest.mark.gpu
def test_a_gpu_trains_as_well_and_scores_as_the_cpu_does(detector, stage, tmp_path):
    on_gpu = Stage(Engine.start("gpu"), tmp_path / "gpu").then("detector")
    assert share_found(train(*scenes(16, 0), on_gpu), on_gpu) >= 0.9
    pictures, tags, _ = scenes(4, 2)
    ours, theirs = (detector.detect(bank(pictures, own.engine), own, tags) for own in (stage, on_gpu))
    torch.testing.assert_close(theirs.score[theirs.is_best()].max(), ours.score.max(), atol=0.02, rtol=0)
    for mine, other in zip(ours.by_image(4), theirs.by_image(4), strict=True):
        assert box_iou(mine.xyxy[0], other.xyxy[0]) > 0.9


def test_new_false_alarms_do_not_evict_the_support_vectors():
    score = np.array([-0.9, -1.0, -2.0, 3, 2, 1, 0.5], np.float32)
    pool = Examples(np.zeros(7, np.int64), np.arange(7), score, np.zeros((7, 1, 32)), np.zeros((7, 0, 2)))
    assert pool.hardest(4, carried=3).window.tolist() == [0, 1, 3, 4]


def test_objects_that_no_level_shows_are_not_learnt_from():
    side = torch.tensor([100.0] * 12 + [20.0] * 5)
    xyxy = torch.stack([0 * side, 0 * side, side, side], dim=1)
    label = torch.tensor([0] * 15 + [1] * 2)
    kept = findable(Boxes(torch.zeros(17, dtype=torch.int64), label, xyxy, side / 100), np.array([[500, 375]]), 0.015)
    assert kept.label.tolist() == [0] * 12 + [1] * 2
