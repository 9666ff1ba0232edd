import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

import lcl_torch
from lcl_torch.outputs.annotated import Annotated, AnnotatedImage, Box
from lcl_torch.outputs.exports.split import validation_split
from lcl_torch.outputs.spreadsheet import write_csv
from tests.test_keeping_files import QUICK


def split_of(labels, groups, thumbnails):
    images = [
        AnnotatedImage(Path(), "", 9, 9, [Box(label, (0, 0, 5, 5), 1) for label in own], group)
        for own, group in zip(labels, groups, strict=True)
    ]
    return validation_split(Annotated(list("abc"), images), thumbnails.astype(np.uint8))


def noise(count):
    return np.random.default_rng(0).integers(20, 230, (count, 768))


@given(st.lists(st.tuples(st.sets(st.integers(0, 2)), st.none() | st.integers(0, 5)), max_size=30))
def test_groups_stay_whole_and_every_class_stays_in_training(rows):
    labels, groups = [row[0] for row in rows], [row[1] for row in rows]
    held = split_of(labels, groups, noise(len(rows))).tolist()
    sides = {(group, side) for group, side in zip(groups, held, strict=True) if group is not None}
    assert len(sides) == len(set(groups) - {None})
    assert set().union(*(own for own, side in zip(labels, held, strict=True) if not side)) == set().union(*labels)


def test_a_fifth_of_each_class_is_held_out_with_its_twins():
    thumbnails = np.tile(noise(500), (2, 1)) + np.random.default_rng(1).integers(-6, 7, (1000, 768))
    held = split_of([{int(image % 500 < 50)} for image in range(1000)], [None] * 1000, thumbnails)
    assert (held[:500] == held[500:]).all() and (held[:50].sum(), held[50:500].sum()) == (10, 90)


def test_the_pictures_of_a_fixed_camera_are_still_split():
    thumbnails = noise(1) + np.random.default_rng(1).integers(-3, 4, (20, 768))
    assert split_of([{0}] * 20, [None] * 20, thumbnails).sum() == 4


def test_the_export_keeps_groups_and_twins_together_where_yolo_finds_them(demo, tmp_path):
    rows, photos = [], tmp_path / "photos"
    photos.mkdir()
    for number in range(12):
        shutil.copy(demo / f"JPEGImages/train_{number:04}.jpg", photos / f"g{number // 2}_{number}.jpg")
        rows.append((f"g{number // 2}_{number}.jpg", "ab"[number // 6], f"lot {number // 2}"))
        twin = ImageEnhance.Brightness(Image.open(photos / rows[-1][0]).resize((240, 180))).enhance(1.04)
        twin.save(photos / f"g{number // 2}_twin{number}.jpg", quality=60)
        rows.append((f"g{number // 2}_twin{number}.jpg", rows[-1][1], f"alone {number}"))
    write_csv(photos / "tags.csv", ("image", "tags", "lot"), rows)
    run = lcl_torch.train(photos, out=tmp_path / "run", export="yolo", **QUICK, **{"data.group_column": "lot"})
    described = yaml.safe_load((run / "export/yolo/data.yaml").read_text())
    assert (described["nc"], described["names"]) == (2, ["a", "b"])
    counts = {}
    for split in ("train", "val"):
        # YOLOv5 joins `path` to its own checkout, and finds a label by replacing the last `images` in its path.
        files = list((tmp_path / "yolov5" / described["path"] / described[split]).iterdir())
        assert all(
            Path("/labels/".join(f.as_posix().rsplit("/images/", 1))).with_suffix(".txt").exists() for f in files
        )
        counts[split] = Counter(file.name[:2] for file in files)
    assert [list(own.values()) for own in counts.values()] == [[4] * 4, [4] * 2]
