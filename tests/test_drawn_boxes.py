import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lcl_torch
from lcl_torch.corrections import read_drawn, with_drawn
from lcl_torch.data.readers import DataSource
from lcl_torch.detectors.head.batches import _odds
from lcl_torch.detectors.head.examples import DRAWN_ODDS, Examples
from lcl_torch.errors import UserError
from lcl_torch.localizers.proposals.regions import Pooler
from lcl_torch.localizers.proposals.teaching import fit_class
from lcl_torch.ops.boxes import box_offsets, offset_boxes
from lcl_torch.outputs.annotated import read_annotated
from lcl_torch.outputs.leakage import TrainingHashes
from lcl_torch.structures.instances import Instances
from lcl_torch.structures.tags import ABSENT, PRESENT, UNKNOWN, Tags
from tests.conftest import BRIEF_HEAD, TINY, TINY_BACKBONE, TINY_PROPOSALS, TINY_TAGS_ONLY

CORNERS = [10, 20, 50, 70]


def box_file(folder, boxes, **more):
    """`boxes` are each image's class names."""
    classes = sorted({name for own in boxes.values() for name in own})
    each = [(at, classes.index(name)) for at, own in enumerate(boxes.values()) for name in own]
    content = {
        "images": [{"id": at, "file_name": name} for at, name in enumerate(boxes)],
        "categories": [{"id": at, "name": name} for at, name in enumerate(classes)],
        "annotations": [{"image_id": at, "category_id": label, "bbox": [10, 20, 40, 50], **more} for at, label in each],
    }
    (folder / "drawn.json").write_text(json.dumps(content))
    return folder / "drawn.json"


@pytest.fixture
def apply(demo, demo_data):
    listing = DataSource(str(demo)).read("train")
    return lambda path: with_drawn(demo_data, read_drawn(path, listing), listing.root, path)


@pytest.fixture(scope="module")
def names(demo_data):
    """Those of the images with the tag ball and no other."""
    alone = np.flatnonzero(np.bincount(demo_data.tags.pairs[:, 0]) == 1)
    return [demo_data.images.names[image] for image in np.intersect1d(alone, demo_data.tags.images_of[0])]


def test_a_drawn_box_wins_over_a_tag_and_says_so(apply, names, tmp_path):
    data, notes = apply(box_file(tmp_path, {names[0]: ["Kite"]}))
    image = data.images.names.index(names[0])
    assert list(data.drawn) == [image] and data.drawn[image].boxes.tolist() == [CORNERS]
    assert data.tags.states(np.array([image])).tolist() == [[ABSENT, ABSENT, PRESENT, ABSENT]]
    assert f"{names[0]} has no box of ball" in notes[0] and f"{names[0]} has a box of kite" in notes[1]


def test_bad_box_files_are_refused(apply, names, demo_data, tmp_path):
    with pytest.raises(UserError, match=r"boxes of bal, .* did you mean ball"):
        apply(box_file(tmp_path, {names[0]: ["bal"]}))
    with pytest.raises(UserError, match=r"other images .* elsewhere\.jpg"):
        apply(box_file(tmp_path, {"elsewhere.jpg": ["ball"]}))
    with pytest.raises(UserError, match="no drawn boxes"):
        apply(box_file(tmp_path, {names[0]: ["ball"]}, score=0.9))
    with pytest.raises(UserError, match="tagged images without a box"):
        apply(box_file(tmp_path, dict.fromkeys(demo_data.images.names, ()) | {names[0]: ["ball"]}))
    _, notes = apply(box_file(tmp_path, {names[0]: ["ball"], "elsewhere.jpg": ["ball"]}))
    assert notes == ["Not used, being no training images: elsewhere.jpg."]


def test_only_the_edited_part_of_an_export_counts_as_drawn(apply, tiny_run, tmp_path):
    formats = {"coco": "", "voc": "", "yolo": "", "csv": "boxes.csv", "label_studio": "tasks.json"}
    export = lcl_torch.export(tiny_run, list(formats), out=tmp_path / "out") / "export"
    for path in (tiny_run / "boxes.json", *(export / name / file for name, file in formats.items())):
        with pytest.raises(UserError, match="no drawn boxes"):
            apply(path)
    min(export.glob("yolo/labels/train/*.txt")).write_text("0 0.5 0.5 0.5 0.5\n")
    data, _ = apply(export / "yolo")
    ((image, own),) = data.drawn.items()
    assert own.boxes[0] == pytest.approx(np.tile(data.images.sizes[image], 2) * [0.25, 0.25, 0.75, 0.75])


def test_images_beside_the_boxes_are_matched_by_content(apply, demo_data, names, tmp_path):
    image = demo_data.images.names.index(names[0])
    shutil.copy(demo_data.images.sources[image], tmp_path / "renamed.jpg")
    box_file(tmp_path, {"renamed.jpg": ["ball"]})
    assert list(apply(tmp_path)[0].drawn) == list(apply(tmp_path / "drawn.json")[0].drawn) == [image]


@pytest.mark.parametrize("settings", [TINY, TINY_TAGS_ONLY, TINY | {"tile": 300}], ids=["default", "masks", "tiles"])
def test_drawn_boxes_stay_and_are_not_scored(demo, demo_data, names, tmp_path, settings):
    file = box_file(tmp_path, {names[0]: ["kite", "ball"], names[1]: []})
    run = lcl_torch.train(demo, out=tmp_path / "run", boxes=file, **settings)
    found = {image.source.name: image.boxes for image in read_annotated(run / "boxes.json", demo).images}
    first, second = (found[name.rpartition("/")[2]] for name in names[:2])
    assert sorted(box[:4] for box in first) == [(label, tuple(CORNERS), 1, False) for label in (0, 2)] and not second
    metrics = json.loads((run / "metrics.json").read_bytes())
    assert metrics["drawn_images"] == 2 and "corloc" in metrics["localizer"]


def test_boxes_on_every_image_need_no_proposal_model(demo, demo_data, tmp_path):
    missing = {"localizer.model.weights": tmp_path / "missing"}
    run = lcl_torch.train(demo, out=tmp_path / "run", boxes=demo, tile=300, **TINY_BACKBONE, **BRIEF_HEAD, **missing)
    metrics = json.loads((run / "metrics.json").read_bytes())
    assert "localizer" not in metrics and (run / "model/model.json").exists()  # nothing is left for CorLoc
    assert len(json.loads((run / "boxes.json").read_bytes())["annotations"]) == len(demo_data.truth)
    TrainingHashes.read(run).refuse_found_boxes(demo_data)  # they are not taken for the model's own


def test_other_images_get_the_margin_of_the_drawn_boxes(demo, demo_data, names, tmp_path, monkeypatch):
    def pooled(self, images, pool=Pooler.__call__):
        own = pool(self, images)
        return own._replace(boxes=torch.tensor([0.4, 0.4, 0.6, 0.6]).expand_as(own.boxes))

    monkeypatch.setattr(Pooler, "__call__", pooled)
    file = box_file(tmp_path, dict.fromkeys(names[:3], ("ball",)))
    content = json.loads(file.read_bytes())
    for box, name in zip(content["annotations"], names, strict=False):
        size = demo_data.images.sizes[demo_data.images.names.index(name)]
        box["bbox"] = (np.tile(size, 2) * [0.35, 0.35, 0.3, 0.3]).tolist()
    file.write_text(json.dumps(content))
    run = lcl_torch.train(demo, out=tmp_path / "run", boxes=file, detector="none", **TINY_BACKBONE, **TINY_PROPOSALS)
    for image in read_annotated(run / "boxes.json", demo).images:
        for label, (left, _, right, _), *_ in image.boxes:
            assert (right - left) / image.width == pytest.approx(0.2 if label else 0.3, abs=0.01)


def test_a_box_with_no_area_does_not_empty_its_image(apply, names, tmp_path):
    file = box_file(tmp_path, {names[0]: ["ball"], names[1]: ["ball"]})
    file.write_text(file.read_text().replace("40, 50", "0, 50", 1))
    data, notes = apply(file)
    assert [data.images.names[image] for image in data.drawn] == [names[1]] and "no area" in notes[0]


def test_a_class_learns_the_cue_that_marks_its_boxes_and_their_margin():
    boxes = torch.tensor([[0.1, 0.1, 0.2, 0.2], [0.6, 0.6, 0.7, 0.7]]).expand(4, 2, 4)
    cue = torch.tensor([0.0, 1.0]).expand(4, 2)[..., None]
    scores, drawn = torch.tensor([0.5, 0.0]).expand(4, 2), torch.tensor([0.55, 0.55, 0.75, 0.75]).expand(4, 1, 4)
    change, offsets = fit_class(cue, scores, boxes, drawn)
    assert (scores + cue @ change).argmax(dim=1).tolist() == [1] * 4
    assert offsets.tolist() == pytest.approx([0, 0, np.log(2), np.log(2)], abs=0.02)


@given(st.integers(0, 1000))
def test_offsets_lead_from_a_box_to_its_target(seed):
    start = torch.from_numpy(np.random.default_rng(seed).uniform(0.01, 0.5, (2, 2, 2)))
    boxes, targets = start.cumsum(dim=1).flatten(1)
    assert offset_boxes(boxes, box_offsets(boxes, targets)).tolist() == pytest.approx(targets.tolist())


def test_overruling_leaves_other_images_alone():
    tags = Tags.from_names([["a"], ["a", "b"], []]).with_state(np.array([[2, 0]]), UNKNOWN)
    states = tags.overruled({0: np.array([1, 1]), 2: np.array([], int)}).states(np.arange(3))
    assert states.tolist() == [[ABSENT, PRESENT], [PRESENT, PRESENT], [ABSENT, ABSENT]]


def test_the_head_sees_drawn_images_and_objects_most():
    found = [Instances([CORNERS], [0], [1], drawn=drawn) for drawn in (False, True)]
    tags = Tags.from_names([["a"], ["a"]])
    examples = Examples.choose(found, tags, np.full((2, 2), 100))
    odds = _odds(tags, examples.drawn)
    assert odds[1] / odds[0] == DRAWN_ODDS and np.bincount(examples.cutouts[0][:, 0]).tolist() == [1, DRAWN_ODDS]
