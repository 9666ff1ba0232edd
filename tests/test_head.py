import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lcl_torch
from lcl_torch import config
from lcl_torch.data.images import Images
from lcl_torch.detectors.head.copy_paste import Composer
from lcl_torch.detectors.head.detector import Decoding, HeadDetector
from lcl_torch.detectors.head.examples import MOST_WEIGHT, Examples
from lcl_torch.detectors.head.mosaics import Mosaics
from lcl_torch.detectors.head.network import Dense, HeadNetwork
from lcl_torch.detectors.head.targets import Targets, head_losses
from lcl_torch.detectors.thresholds import choose_thresholds
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.learners.muon import Muon
from lcl_torch.localizers.base import Localization
from lcl_torch.refiners.self_training import TeacherOutput, relabel
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import ABSENT, PRESENT, UNKNOWN, Tags
from tests.conftest import BRIEF_HEAD, TINY_BACKBONE

CPU = Hardware(torch.device("cpu"))
BACKBONE = Backbone(BackboneSettings("test_vit", 64, "random"), CPU)
SIDES = st.tuples(st.integers(2, 9), st.integers(2, 9))


def random_tokens(*grids):
    records = []
    for grid in grids:
        values = np.random.default_rng(grid).integers(-99, 99, (*grid, 8), np.int8)
        ones = np.ones(grid, np.float32)
        records.append({"last": values, "last_scale": ones[..., None] / 50, "attention": ones, "summary": ones[0, :1]})
    return TokenBatch.collate(records, ["last"], CPU)


@given(SIDES, SIDES)
def test_an_image_is_not_affected_by_its_batch(grid, other):
    torch.manual_seed(0)
    network = HeadNetwork({"last": 8}, 3, 16, [1, 2])
    torch.nn.init.normal_(network.locate.weight, std=0.1)
    for alone, batched in zip(network(random_tokens(grid)), network(random_tokens(grid, other)), strict=True):
        torch.testing.assert_close(alone[0], batched[0, : grid[0], : grid[1]], atol=1e-4, rtol=1e-4)


def test_an_unknown_tag_gives_no_loss():
    tokens, logits = random_tokens((3, 3)), torch.zeros(1, 3, 3, 2, requires_grad=True)
    empty = {"owner": np.full((3, 3), -1), "label": np.empty(0), "boxes": np.empty((0, 4)), "box_weight": np.empty(0)}
    targets = Targets.collate([empty], np.array([[ABSENT, UNKNOWN]]), CPU)
    sum(
        head_losses(Dense(logits, torch.ones(1, 3, 3, 4), torch.zeros(1, 3, 3)), targets, tokens, 1).values()
    ).backward()
    assert logits.grad[..., 0].gt(0).all()
    assert logits.grad[..., 1].eq(0).all()


@pytest.mark.parametrize("classes", [1, 20])
def test_no_sure_object_is_lost_to_a_count(classes):
    """Every patch of a 12 × 12 grid is an object of its own."""
    tokens = random_tokens((12, 12))
    corner, label = tokens.cells.flip(-1)[None].float(), torch.arange(144).view(1, 12, 12) % classes
    logits = 20.0 * torch.nn.functional.one_hot(label) - 10
    dense = Dense(logits, torch.cat([corner, corner + 1], dim=-1), torch.full((1, 12, 12), 10.0))
    detector = HeadDetector(BACKBONE, HeadNetwork({"last": 8}, classes, 4, []), Decoding())
    (found,) = detector.decode(dense, tokens, torch.tensor([[120, 120]]), torch.zeros(1, classes, dtype=torch.bool))
    assert (found.scores > 0.9).sum() == 144


@pytest.fixture(scope="module")
def composer(demo_data):
    """Composes the demo's ground truth, which has no masks."""
    each = [demo_data.truth[demo_data.truth.image == image] for image in range(len(demo_data.images))]
    found = [Instances(own.xyxy.numpy(), own.label.numpy(), np.ones(len(own))) for own in each]
    return Composer(demo_data.images, Examples.choose(found, demo_data.tags, demo_data.images.sizes), (9, 12), 8)


@given(st.integers(0, 10**6))
def test_each_patch_of_a_pasted_object_touches_its_box(composer, seed):
    pixels, scene = composer.compose(np.random.default_rng(seed))
    assert pixels.shape == (72, 96, 3)
    assert (scene["owner"] >= 0).any()
    for number in np.flatnonzero(scene["box_weight"] == 1):
        left, top, right, bottom = scene["boxes"][number]
        assert 0 <= left < right <= 12
        assert 0 <= top < bottom <= 9
        rows, columns = np.nonzero(scene["owner"] == number)
        assert ((rows + 1 > top) & (rows < bottom) & (columns + 1 > left) & (columns < right)).all()


@pytest.mark.parametrize("best", [0.9, 0.05])
def test_only_good_objects_weigh_and_are_cut_out_however_poor_the_set(best):
    found = [Instances(np.ones((2, 4)), [0, 0], [0.9, 0.6], np.ones((2, 3, 3)), quality=[best / 4, best])] * 4
    examples = Examples.choose(found, tags_of(1, 4), np.full((4, 2), 9))
    assert examples.objects(0).weights.tolist() == pytest.approx([0, MOST_WEIGHT])
    assert examples.cutouts[0].tolist() == [[0, 1], [1, 1]]


def test_a_drawn_box_has_full_weight_and_given_weights_are_kept():
    found = Instances(np.ones((2, 4)), [0, 0], [0.9, 0.1], np.ones((2, 3, 3)), quality=[0.9, 0], drawn=[False, True])
    each = [found, replace(found, weights=[0.25, 0.5]), replace(found, drawn=False)]
    examples = Examples.choose(each, tags_of(1, 3), np.full((3, 2), 9))
    assert examples.objects(0).weights.tolist() == pytest.approx([MOST_WEIGHT, 1])
    assert examples.objects(1).weights.tolist() == [0.25, 0.5]


def test_a_class_of_tiny_objects_is_pasted_at_their_size(demo_data):
    records = []
    for states in demo_data.tags.states(np.arange(len(demo_data.tags))):
        label = np.flatnonzero(states == PRESENT)
        xyxy = np.tile(np.float32([50, 50, 60, 58]), (len(label), 1))
        records.append(Instances(xyxy, label, np.ones(len(label))))
    examples = Examples.choose(records, demo_data.tags, demo_data.images.sizes)
    composer = Composer(demo_data.images, examples, (24, 32), 10)
    scenes = [composer.compose(np.random.default_rng(seed))[1] for seed in range(12)]
    boxes = np.concatenate([scene["boxes"][scene["box_weight"] == 1] for scene in scenes])
    assert np.quantile(boxes[:, 2] - boxes[:, 0], 0.1) < 1 < np.quantile(boxes[:, 2] - boxes[:, 0], 0.9)


@given(st.integers(0, 10**6), st.integers(12, 60))
def test_the_boxes_of_a_mosaic_lie_on_their_objects(seed, side):
    picture = Image.new("RGB", (160, 100))
    picture.paste("white", (20, 30, 20 + side, 30 + side))
    images = Images(["a"], [picture], np.array([picture.size]), ["a"])
    examples = Examples.choose([Instances([20, 30, 20 + side, 30 + side], [0], [1])], tags_of(1, 1), images.sizes)
    pixels, scene = Mosaics(images, examples, (10, 16), 10, 160).compose(np.random.default_rng(seed))
    assert pixels.shape == (100, 160, 3)
    for left, top, right, bottom in (scene["boxes"] * 10).round().astype(int):
        assert (pixels[top + 1 : bottom - 1, left + 1 : right - 1] > 127).all()
    assert not (pixels[5::10, 5::10, 0] > 190)[scene["owner"] == -1].mean() > 0.1


@pytest.mark.parametrize(("side", "size"), [(60, 128), (8, 192)])
def test_the_input_is_enlarged_for_small_objects(demo, tmp_path, side, size):
    @dataclass
    class Squares:
        def needs(self, backbone):
            return []

        def localize(self, features, tags, stage):
            labels = [np.flatnonzero(own == PRESENT) for own in tags.states(np.arange(len(tags)))]
            box = [20, 20, 20 + 2 * side, 20 + 2 * side]
            return Localization([Instances([box] * len(own), own, [1] * len(own)) for own in labels])

    run = lcl_torch.train(demo, out=tmp_path, localizer=Squares(), report=False, **TINY_BACKBONE, **BRIEF_HEAD)
    assert json.loads((run / "model/model.json").read_bytes())["backbone"]["size"] == size
    assert len(lcl_torch.load(run).predict(demo / "JPEGImages/val_0000.jpg", min_score=0)[0])


def relabelled(boxes, scores, votes):
    """The localizer has found one object of class 0 in the columns 2 to 8 of 10. A patch has 10 pixels."""
    mask = np.zeros((1, 4, 10), np.uint8)
    mask[:, :, 2:8] = 255
    output = TeacherOutput(Instances(boxes, [0] * len(scores), scores), {0: torch.tensor(mask[0]) / 400}, votes)
    return relabel(output, Instances([20, 0, 80, 40], [0], [1], mask), np.float32([0.6]), np.array([100, 40]))


def test_a_merged_object_is_parted_by_the_votes_and_the_rest_teaches_no_box():
    boxes = torch.tensor([[2.0, 0, 4, 4], [4, 0, 7, 4], [7, 0, 8, 4]])
    votes = boxes[torch.tensor([0, 0, 0, 0, 1, 1, 1, 2, 2, 2])].expand(4, -1, -1)
    record = relabelled(boxes.numpy() * 10, [0.6, 0.5, 0.1], votes)
    assert [np.flatnonzero(mask[0] > 127).tolist() for mask in record.masks] == [[2, 3], [4, 5, 6], [7]]
    assert record.boxes[:2].tolist() == [[20, 0, 40, 40], [40, 0, 70, 40]]
    assert record.quality[0] > record.quality[1] > record.quality[2] == 0


def test_a_box_that_both_found_is_their_mean():
    record = relabelled([[30, 0, 80, 36]], [0.6], torch.tensor([3.0, 0, 8, 3.6]).expand(4, 10, -1))
    assert record.boxes[0].tolist() == [25, 0, 80, 38]


@given(st.integers(0, 10**6), st.integers(0, 4))
def test_a_tag_keeps_an_object_whatever_the_teacher_says(seed, count):
    rng = np.random.default_rng(seed)
    boxes, votes = (np.sort(rng.random((*shape, 2, 2)), axis=-2) * (10, 4) for shape in ([count], [4, 10]))
    record = relabelled(boxes * 10, rng.random(count), torch.tensor(votes).flatten(2).float())
    assert len(record.labels)
    assert (record.masks.max(axis=(1, 2)) > 127).all()
    assert (record.boxes[:, 2:] > record.boxes[:, :2]).all()


def test_muon_steps_as_pytorchs_does():
    torch.manual_seed(0)
    theirs = [torch.zeros(shape) for shape in [(8, 18), (8, 18), (12, 4)]]
    ours = [torch.zeros(shape) for shape in [(8, 2, 3, 3), (8, 2, 3, 3), (12, 4)]]
    descents = Muon(ours, 0.1, 0.5, torch.float32), torch.optim.Muon(theirs, 0.1, 0.5, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for own, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn_like(other)
            own.grad = other.grad.view_as(own).clone()
        for descent in descents:
            descent.step()
    for own, other in zip(ours, theirs, strict=True):
        assert (own.flatten(1) - other).norm() < 0.03 * other.norm()


def tags_of(classes, each, empty=0):
    count = classes * each
    return Tags.from_pairs(
        [str(c) for c in range(classes)], count + empty, np.arange(count), np.arange(count) % classes
    )


def test_training_grows_with_the_tags_up_to_a_limit():
    trainer = config.train_job(config.compose_config("train", ["out=unused"])).detector
    sizes = [(1, 1), (20, 100), (200, 600), (200, 6000)]
    tiny, small, large, larger = (trainer.schedule(tags_of(*size)) for size in sizes)
    assert tiny == (200, 500, 8)
    assert tiny.of_teacher(0.3, 1) == (200, 400, 8)
    assert large.of_teacher(0.3, 200).steps == round(0.3 * large.steps)
    assert tiny < small < large == larger


def test_thresholds_rise_above_false_alarms_on_empty_images():
    tags = tags_of(2, 20, empty=20)
    image, label = torch.arange(60), torch.cat([torch.arange(40) % 2, torch.zeros(20, dtype=torch.int64)])
    score = torch.cat([torch.full((40,), 0.8), torch.full((20,), 0.7)])
    noisy, quiet = choose_thresholds(Boxes(image, label, torch.zeros(60, 4), score), tags)
    assert quiet < 0.7 < noisy < 0.8
