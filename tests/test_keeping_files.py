"""No command replaces or removes an input, or a file that it did not write."""

import json
import os
import shutil

import pytest

import lcl_torch
from lcl_torch import UserError
from lcl_torch.outputs import manifest
from tests.conftest import TINY_BACKBONE
from tests.outputs_support import as_written_by_0_3_0, files_in, read_json

QUICK = {
    **TINY_BACKBONE,
    "localizer": "patches",
    "localizer.sweeps": 2,
    "detector": "none",
    "audit": "none",
    "report": False,
}


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


@pytest.fixture
def project(demo, tmp_path):
    """Six images in `project/photos`, and their tags in `project/images.csv`."""
    (tmp_path / "project/photos").mkdir(parents=True)
    for number in range(6):
        shutil.copy(demo / f"JPEGImages/train_000{number}.jpg", tmp_path / f"project/photos/{number}.jpg")
    rows = "".join(f"photos/{number}.jpg,{'ab'[number % 2]}\n" for number in range(6))
    (tmp_path / "project/images.csv").write_text("image,tags\n" + rows)
    return tmp_path / "project"


def assert_refused(folder, cause, call, *arguments, **settings):
    def contents():
        return {name: (folder / name).read_bytes() for name in files_in(folder)}

    before = contents()
    with pytest.raises(UserError, match=cause):
        call(*arguments, overwrite=True, **settings)
    assert contents() == before


def test_the_table_that_is_read_stays(project):
    assert_refused(project, r"holds images\.csv", lcl_torch.train, project / "images.csv", out=project, **QUICK)


@pytest.mark.parametrize("name", ["config.yaml", "metrics.json", "boxes.json/a", "model/model.json", "export"])
def test_a_users_file_with_one_of_our_names_stays(project, tmp_path, name):
    (file := tmp_path / "out" / name).parent.mkdir(parents=True)
    file.write_text("mine")
    settings = {"out": tmp_path / "out", "export": "csv", **QUICK}
    assert_refused(tmp_path, "not among the results", lcl_torch.train, project / "images.csv", **settings)


def test_a_label_file_made_by_hand_stays(run):
    labels = lcl_torch.export(run, "yolo") / "export/yolo/labels/train"
    name = min(labels.iterdir()).relative_to(run).as_posix()
    listed = read_json(run / manifest.NAME)
    del listed[name]
    (run / manifest.NAME).write_text(json.dumps(listed))
    assert_refused(run, "not among the results", lcl_torch.export, run, "yolo")
    (run / manifest.NAME).unlink()
    assert_refused(run, "not among the results", lcl_torch.export, run, "yolo")


def test_the_detections_that_are_read_stay(run, demo, tmp_path):
    out = lcl_torch.evaluate(run, demo, out=tmp_path / "ev", report=False, min_score=0.0)
    (tmp_path / "link.json").symlink_to(out / "boxes.json")
    for detections in (out / "boxes.json", tmp_path / "link.json"):
        assert_refused(out, "would replace it", lcl_torch.evaluate, None, demo, detections=detections, out=out)


@pytest.mark.parametrize("name", ["boxes.json", "images.csv", ""])
def test_a_runs_own_files_stay_while_they_are_the_data(run, demo, name):
    settings = {"out": run, "data.root": demo, **QUICK}
    assert_refused(run, "is read, but", lcl_torch.train, run / name, **settings)


def test_images_that_are_links_into_the_results_stay(run, tmp_path):
    for number, file in enumerate(sorted((lcl_torch.export(run, draw=True) / "drawn").iterdir())[:4]):
        (tmp_path / "links" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "links" / "ab"[number % 2] / file.name).symlink_to(file)
    assert_refused(run, "which is for results", lcl_torch.train, tmp_path / "links", out=run, **QUICK)


def test_a_table_that_was_corrected_in_place_stays(run, project):
    with (run / "images.csv").open("a") as table:
        table.write("mine.jpg,ball,1\n")
    assert_refused(run, r"images\.csv was edited", lcl_torch.train, project / "images.csv", out=run, **QUICK)


def test_a_run_of_0_3_0_is_exported_and_replaced(run, project):
    assert files_in(lcl_torch.export(as_written_by_0_3_0(run), "coco") / "export/coco/images")
    lcl_torch.train(project / "images.csv", out=run, overwrite=True, **QUICK)
    assert read_json(run / "metrics.json")["images"] == 6 and not (run / "export").exists()


def test_names_in_latin_1_work_or_are_refused_before_the_work(project, tmp_path):
    odd, photos = os.fsdecode(b"caf\xe9"), tmp_path / "classes"
    for number in range(6):
        (home := photos / ("a", odd)[number % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(project / f"photos/{number}.jpg", home / f"{odd}{number}.jpg")
    assert_refused(tmp_path, "UTF-8", lcl_torch.train, photos, out=tmp_path / "out", **QUICK)
    (photos / odd).rename(photos / "b")
    assert_refused(tmp_path, "UTF-8", lcl_torch.train, photos, out=tmp_path / "out", export="csv", **QUICK)
    run = lcl_torch.train(photos.rename(tmp_path / odd), out=tmp_path / f"{odd} run", **QUICK | {"report": True})
    assert len(files_in(lcl_torch.export(run, draw=True) / "drawn")) == 6
