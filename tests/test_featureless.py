"""A tagged picture of one plain colour gets no box, teaches nothing, and is listed as suspect."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import lcl_torch
from lcl_torch.data.featureless import is_featureless
from lcl_torch.data.images import Images
from tests.conftest import TINY, TINY_BACKBONE
from tests.test_pipeline import boxes_of, tags_by_name


def add_plain(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for colour in ("black", "white", "grey", "navy"):
        Image.new("RGB", (320, 240), colour).save(folder / f"plain-{colour}.jpg")


@pytest.mark.parametrize("settings", [TINY, {**TINY_BACKBONE, "experiment": "parts"}], ids=["default", "parts"])
def test_four_plain_pictures_change_no_box_and_are_suspect(demo, tmp_path, settings):
    (tmp_path / "data" / "ball").mkdir(parents=True)
    for name in [name for name, tags in tags_by_name(demo).items() if "ball" in tags][:10]:
        shutil.copy(demo / name, tmp_path / "data" / "ball")
    without = lcl_torch.train(tmp_path / "data", out=tmp_path / "without", report=False, **settings)
    add_plain(tmp_path / "data" / "ball")
    run = lcl_torch.train(tmp_path / "data", out=tmp_path / "with", **settings)
    assert boxes_of(run) == boxes_of(without)
    with (run / "images.csv").open(encoding="utf-8-sig") as table:
        rows = [row for row in csv.DictReader(table) if "plain" in row["image"]]
    assert [(row["suspect"], float(row["wrong_probability"])) for row in rows] == [("1", 1)] * 4


def test_a_class_of_plain_pictures_gets_no_box(demo, tmp_path):
    shutil.copytree(demo / "JPEGImages", tmp_path / "data" / "thing", ignore=shutil.ignore_patterns("train*"))
    add_plain(tmp_path / "data" / "void")
    assert {box[1] for box in boxes_of(lcl_torch.train(tmp_path / "data", out=tmp_path / "run", **TINY))} == {1}


def test_nothing_but_plain_pictures_is_refused(tmp_path):
    add_plain(tmp_path / "data" / "cat")
    with pytest.raises(lcl_torch.UserError, match="one plain colour, as cat/plain-"):
        lcl_torch.train(tmp_path / "data", out=tmp_path / "run", **TINY)


@pytest.mark.parametrize(("speck", "expected"), [(0, True), (3, False)])
def test_noise_is_no_feature_but_a_speck_is(tmp_path, speck, expected):
    pixels = np.random.default_rng(0).normal(60, 2, (900, 1200)).astype(np.uint8)
    pixels[403 : 403 + speck, 611 : 611 + speck] += 60
    Image.fromarray(pixels).save(file := tmp_path / "a.jpg", quality=90)
    assert is_featureless(Images(["a"], [str(file)], np.array([[1200, 900]]), ["a"]), 0) == expected


@pytest.mark.parametrize("shading", ["gradient", "vignette"])
@pytest.mark.parametrize(("stain", "expected"), [(0, True), (15, False)])
def test_shading_is_no_feature_but_a_faint_stain_is(tmp_path, shading, stain, expected):
    y, x = np.mgrid[-1:1:300j, -1:1:400j]
    pixels = 150 + 40 * (x + y / 2 if shading == "gradient" else -(x**2) - y**2) + stain * (np.hypot(x, y) < 0.5)
    Image.fromarray(pixels.astype(np.uint8)).save(file := tmp_path / "a.jpg", quality=90)
    assert is_featureless(Images(["a"], [str(file)], np.array([[400, 300]]), ["a"]), 0) == expected
