"""Training and evaluating on videos that are tagged as a whole."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import lcl_torch
from lcl_torch.data.dataset import open_dataset
from lcl_torch.data.readers import DataSource
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.structures.instances import Instances
from lcl_torch.tiles.frames import with_chosen_frames
from tests.conftest import TINY
from tests.outputs_support import read_json, run_command
from tests.test_video import write_clip

COLOURS = {"red": (230, 20, 20), "blue": (20, 20, 230), "empty": None}
FRAMES = 6


def shown_in(number):
    """The one frame of each tagged video that shows its class."""
    return number % FRAMES


def write_videos(folder, numbers):
    scene = np.random.default_rng(0).integers(90, 160, size=(6, 8, 3), dtype=np.uint8)
    for kind, (name, colour) in enumerate(COLOURS.items()):
        (folder / name).mkdir(parents=True)
        for number in numbers:
            pictures = [Image.fromarray(scene + number + kind).resize((128, 96)) for _ in range(FRAMES)]
            if colour:
                pictures[shown_in(number)].paste(colour, (10 * number, 30, 10 * number + 40, 70))
            write_clip(folder / name / f"{number}.mp4", pictures)
    return folder


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = write_videos(tmp_path_factory.mktemp("videos"), range(4))
    (folder / "red/broken.mp4").write_bytes((folder / "red/0.mp4").read_bytes()[:900])
    Image.radial_gradient("L").resize((128, 96)).save(folder / "blue/still.png")
    return folder


@pytest.fixture(scope="module")
def run(videos, tmp_path_factory):
    return lcl_torch.train(videos, out=tmp_path_factory.mktemp("trained") / "run", export="coco", draw=True, **TINY)


def read(path, engine, **settings):
    return open_dataset(DataSource(str(path), **settings).read("train"), engine)


def tagged(data):
    return {(data.images.names[image], data.tags.classes[label]) for image, label in data.tags.pairs}


EXPECTED = {(f"{name}/{n}.mp4#{shown_in(n):07}", name) for name in ("red", "blue") for n in range(4)}
EXPECTED |= {("blue/still.png", "blue")}


def test_training_takes_the_frames_that_show_the_tag(run):
    with (run / "images.csv").open(encoding="utf-8-sig") as file:
        assert {(row["image"], row["class"]) for row in csv.DictReader(file) if row["tagged"] == "1"} == EXPECTED
    images = read_json(run / "boxes.json")["images"]
    empty = [image for image in images if image["file_name"].startswith("empty/0.mp4")]
    assert len(images) == len(EXPECTED) + 4 * len(empty) and [image["frame"] for image in empty] == [0, 4]
    assert empty[0]["group"] == empty[1]["group"]
    assert "red/broken.mp4,cannot be decoded as a video" in (run / "skipped.csv").read_text()


def test_tiles_choose_the_frames_and_a_drawn_frame_settles_its_video(videos, engine, stage, cache):
    data, backbone = read(videos, engine), Backbone(BackboneSettings("test_vit", 128, "random"), engine.hardware)
    drawn, box = "red/1.mp4#0000005", Instances(np.array([[1.0, 1, 9, 9]]), np.array([1]), np.ones(1))
    data = with_chosen_frames(replace(data, drawn={data.images.names.index(drawn): box}), backbone, cache, stage, 96)
    assert tagged(data) == EXPECTED - {("red/1.mp4#0000001", "red")} | {(drawn, "red")}
    assert [data.images.names[image] for image in data.drawn] == [drawn]


def test_evaluation_scores_whole_videos_and_leaves_out_the_training_ones(run, videos, tmp_path):
    new = write_videos(tmp_path / "new", (4, 5))
    shutil.copy(videos / "red/2.mp4", new / "red/renamed.mp4")
    metrics = read_json(lcl_torch.evaluate(run, new, out=tmp_path / "scores", min_score=0) / "metrics.json")
    assert metrics["training_images_left_out"] == FRAMES
    assert metrics["detector"]["recognition"]["false_alarms"]["empty_images"] == 2


def test_exported_frames_are_known_as_the_models_own(run, tmp_path):
    with pytest.raises(lcl_torch.UserError, match="this model's own"):
        lcl_torch.evaluate(run, shutil.copytree(run / "export/coco", tmp_path / "coco"), out=tmp_path / "scores")


def test_the_check_counts_videos(videos, tmp_path, capsys):
    assert run_command("check", f"data.path={videos}", f"out={tmp_path}") == 0
    printed = capsys.readouterr().out
    assert "Read 1 image and 12 videos" in printed and "blue 5, red 4" in printed and "red/broken.mp4" in printed
    assert len(DataSource(str(tmp_path / "tags.csv")).read("train").names) == 13


def test_a_table_tags_videos_and_a_copy_adds_its_tag(videos, engine, tmp_path):
    for name in ("a.mp4", "b.mp4"):
        shutil.copy(videos / "red/0.mp4", tmp_path / name)
    for name in ("c.mov", "d.mov"):
        shutil.copy(videos / "red/1.mp4", tmp_path / name)
    shutil.copy(videos / "blue/still.png", tmp_path / "d.png")
    (tmp_path / "tags.csv").write_text("image,tags\na.mp4,fox\nb.mp4,hare\nc,fox\nd,hare\ngone.mp4,fox\n")
    data = read(tmp_path, engine, frames=2)
    pairs = {("a.mp4", "fox"), ("a.mp4", "hare"), ("c.mov", "fox")}
    assert tagged(data) == {(f"{name}#{at:07}", tag) for name, tag in pairs for at in (0, 3)} | {("d.png", "hare")}
    assert len(set(data.tags.group)) == 3 and data.copies["b.mp4#0000003"] == "a.mp4#0000003"
    assert data.skipped == {"gone.mp4": "the file does not exist", "d.mov": "the annotations do not name it"}
    with pytest.raises(lcl_torch.UserError, match=r"data\.frames=0 is not valid"):
        read(tmp_path, engine, frames=0)
