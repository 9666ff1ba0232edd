"""An evaluation scores a model on what is new to it, against boxes that are not its own."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

import lcl_torch
from lcl_torch import UserError
from lcl_torch.evaluation.class_names import near_miss
from lcl_torch.outputs.origin import original_digest
from tests.conftest import TINY
from tests.outputs_support import as_written_by_0_3_0, read_json


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def class_folders(folder, **classes):
    for name, files in classes.items():
        (folder / name).mkdir(parents=True)
        for number, file in enumerate(files):
            shutil.copy(file, folder / name / f"renamed {number}{file.suffix}")
    return folder


def images(demo, pattern):
    return sorted((demo / "JPEGImages").glob(f"{pattern}.jpg"))


def metrics(run, data, out, **settings):
    return read_json(lcl_torch.evaluate(run, data, out=out, report=False, **settings) / "metrics.json")


@pytest.mark.parametrize("kept", ["run", "model", "0.3.0"])
def test_training_images_are_left_out_and_counted(run, demo, tmp_path, kept):
    if kept == "model":
        run = shutil.copytree(run / "model", tmp_path / "copy")
    if kept == "0.3.0":
        as_written_by_0_3_0(run)
    new = {"ball": images(demo, "val_000[04]"), "crate": images(demo, "val_000[15]")}
    mixed = new | {"ball": new["ball"] + images(demo, "train_000[048]")}
    clean, scored = (
        metrics(run, class_folders(tmp_path / name, **classes), tmp_path / f"{name} scores")
        for name, classes in {"new": new, "mixed": mixed}.items()
    )
    assert (scored["images"], scored["training_images_left_out"], clean["training_images_left_out"]) == (4, 3, 0)
    assert scored["detector"] == clean["detector"]
    assert (tmp_path / "mixed scores/skipped.csv").read_text().count("the model learned from it") == 3


def test_only_the_training_split_by_name_scores_training_images(run, demo, tmp_path):
    with pytest.raises(UserError, match="learned from all 2"):
        metrics(run, class_folders(tmp_path / "old", ball=images(demo, "train_000[04]")), tmp_path / "out")
    assert metrics(run, demo, tmp_path / "out", **{"data.split": "train"})["images"] == 40


def test_a_model_that_cannot_know_its_images_says_so(run, demo, tmp_path, capsys):
    model = shutil.copytree(as_written_by_0_3_0(run) / "model", tmp_path / "copy")
    assert metrics(model, demo, tmp_path / "out")["images"] == 12
    assert "does not record its training images" in capsys.readouterr().err


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("name", ["yolo", "voc", "coco"])
def test_a_runs_export_is_never_its_ground_truth(run, tmp_path, name, old):
    exported = lcl_torch.export(as_written_by_0_3_0(run) if old else run, name) / "export" / name
    with pytest.raises(UserError, match="this model's own"):
        metrics(run, exported, tmp_path / "out", **{} if name == "coco" else {"data.split": "train"})


def test_exported_predictions_are_not_ground_truth(run, demo, tmp_path):
    settings = {"run": run, "images": demo / "JPEGImages/val_*.jpg", "out": tmp_path / "found", "min_score": 0.01}
    found = lcl_torch.api._execute("predict", settings | {"export": ["coco", "voc"], "report": False})
    for name, settings in {"coco": {}, "voc": {"data.split": "train"}}.items():
        with pytest.raises(UserError, match="this model's own"):
            metrics(run, shutil.move(found / "export" / name, tmp_path / name), tmp_path / f"{name} scores", **settings)


@pytest.mark.parametrize("detections", ["boxes.json", "export/csv/boxes.csv"])
def test_a_runs_boxes_are_not_scored_against_its_own_export(run, tmp_path, detections):
    lcl_torch.export(run, "csv")
    with pytest.raises(UserError, match="this model's own"):
        metrics(None, run / "export/csv", tmp_path / "out", detections=run / detections)


def test_a_copy_that_an_export_encoded_anew_is_known(demo, tmp_path):
    for number, file in enumerate(images(demo, "train_000?")):
        (home := tmp_path / "photos" / ("ball", "crate")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.open(file).save(home / f"{number}.png")
    run = lcl_torch.train(tmp_path / "photos", out=tmp_path / "run", export="voc", report=False, **TINY)
    copies = sorted(run.glob("export/voc/**/*.jpg"))
    data = class_folders(tmp_path / "data", ball=copies, crate=images(demo, "val_0001"))
    assert metrics(run, data, tmp_path / "out")["training_images_left_out"] == len(copies) > 0


def test_an_exports_digest_is_the_data_sets(demo_data):
    assert original_digest(Path(demo_data.images.sources[0])) == demo_data.images.digests[0]


def test_a_near_miss_of_a_class_is_refused_and_another_class_is_named(run, demo, tmp_path, capsys):
    data = class_folders(tmp_path / "data", balls=images(demo, "val_0000"), crate=images(demo, "val_0001"))
    with pytest.raises(UserError, match="class balls is not the model's ball"):
        metrics(run, data, tmp_path / "out")
    (data / "balls").rename(data / "zebra")
    metrics(run, data, tmp_path / "out")
    said = capsys.readouterr().err
    assert "taken as background: zebra" in said and "in no image here: ball, kite, star" in said


@pytest.mark.parametrize(
    "pair", ["cats cat", "box boxes", "puppies puppy", "Sea-lion sea_lions", "buses bus", "aeroplane airplane"]
)
def test_near_misses(pair):
    ours, theirs = pair.split()
    assert near_miss([ours, "dog"], [theirs, "dog"]) == (ours, theirs)


@pytest.mark.parametrize("pair", ["Cat cat", "car cat", "house mouse", "defect_1 defect_2"])
def test_other_classes_are_no_near_miss(pair):
    ours, theirs = pair.split()
    assert near_miss([ours], [theirs]) is None
