import csv
import json
import ntpath
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pycocotools.coco import COCO

import lcl_torch
from lcl_torch import UserError
from lcl_torch.data.cells import as_text, from_text
from lcl_torch.data.dataset import open_dataset
from lcl_torch.data.readers import DataSource
from lcl_torch.outputs.annotated import Box, plain_stems
from lcl_torch.outputs.coco import write_coco
from lcl_torch.outputs.drawing import class_colour
from lcl_torch.outputs.exports.formats import WRITERS
from lcl_torch.structures.tags import class_key
from tests.outputs_support import files_in, rows_of

CLASSES = ["=SUM(A1)", "../../möwe <b>", "sea lion: young", "never found"]
# Each image has a width of its own, by which it is known whatever it is called. "side.jpg" lies on its side.
IMAGES = {
    "a/x.jpg": (200, [Box(0, (10.25, 20.5, 110.75, 90.25), 0.9), Box(1, (0, 0, 200, 120), 0.4)]),
    "b/X.png": (210, [Box(2, (100, 50, 180, 110), 0.8)]),
    "-rf; [1] é.webp": (220, [Box(0, (5, 6, 70, 80), 0.7)]),
    "side.jpg": (230, [Box(1, (150, 10, 229, 60), 0.6)]),
    "../outside/empty.jpg": (240, []),
}
EXPECTED = sorted((width, CLASSES[box.label], *box.xyxy) for width, boxes in IMAGES.values() for box in boxes)


def make_run(home):
    root = home / "photos"
    for name, (width, _) in IMAGES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        picture, exif = Image.new("RGB", (width, 120), "grey"), Image.Exif()
        if name == "side.jpg":
            picture, exif[ExifTags.Base.Orientation] = picture.rotate(90, expand=True), 6
        picture.save(root / name, exif=exif)
    (home / "run").mkdir()
    images = [(name, width, 120) for name, (width, _) in IMAGES.items()]
    write_coco(home / "run/boxes.json", CLASSES, images, [boxes for _, boxes in IMAGES.values()])
    (home / "run/metrics.json").write_text(json.dumps({"image_root": str(root)}))
    return home / "run"


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return lcl_torch.export(make_run(tmp_path_factory.mktemp("exports")), list(WRITERS), draw=True) / "export"


def assert_same_boxes(rows, pixels=0.02):
    rows = sorted(rows)
    assert [(row[0], class_key(row[1])) for row in rows] == [(row[0], class_key(row[1])) for row in EXPECTED]
    np.testing.assert_allclose([row[2:] for row in rows], [row[2:] for row in EXPECTED], atol=pixels)


@pytest.mark.parametrize("name", WRITERS)
def test_our_reader_gives_back_the_same_boxes(exported, engine, name):
    sizes, rows = [], []
    for split in ("train", "val") if name == "yolo" else ("train",):
        data = open_dataset(DataSource(str(exported / name)).read(split), engine)
        sizes += data.images.sizes.tolist()
        if data.truth is not None:
            own = zip(data.truth.image.tolist(), data.truth.label.tolist(), data.truth.xyxy.tolist(), strict=True)
            rows += [(data.images.sizes[image, 0], data.tags.classes[label], *box) for image, label, box in own]
    assert sorted(sizes) == [[width, 120] for width, _ in IMAGES.values()]
    assert_same_boxes(rows, 0.5 if name == "voc" else 0.02)


def test_pycocotools_reads_the_coco_export(exported):
    coco = COCO(exported / "coco/annotations.json")
    assert len(coco.loadRes(list(coco.anns.values())).anns) == len(EXPECTED)
    rows = rows_of(exported / "coco/annotations.json")
    assert_same_boxes([(Image.open(exported / "coco/images" / name).width, *rest) for name, *rest in rows])


def test_the_exports_have_what_datumaro_needs(exported, tmp_path):
    assert json.loads((exported / "voc/VOCdevkit/VOC2012/dataset_meta.json").read_text()) == {"labels": CLASSES}
    coco = shutil.copytree(exported / "coco", tmp_path / "coco")
    text = (coco / "annotations.json").read_text()
    assert (coco / "annotations/instances_default.json").read_text() == text
    assert not DataSource(str(coco)).read("train").skipped
    (coco / "annotations.json").write_text(text.replace('"iscrowd": 0', '"iscrowd": 1'))
    with pytest.raises(lcl_torch.UserError, match="several COCO files"):
        DataSource(str(coco)).read("train")


def test_torchvision_reads_the_voc_export(exported):
    from torchvision.datasets import VOCDetection

    rows = [
        (picture.width, found["name"], *np.subtract([int(edge) for edge in found["bndbox"].values()], [1, 1, 0, 0]))
        for picture, target in VOCDetection(exported / "voc")
        for found in target["annotation"]["object"]
    ]
    assert_same_boxes(rows, 0.5)


@pytest.mark.parametrize("name", ["yolo", "coco", "voc"])
def test_supervision_reads_the_exports(exported, name):
    datasets = pytest.importorskip("supervision").DetectionDataset
    load, *parts = {
        "yolo": (datasets.from_yolo, "images/train", "labels/train", "data.yaml"),
        "coco": (datasets.from_coco, "images", "annotations.json"),
        "voc": (datasets.from_pascal_voc, "VOCdevkit/VOC2012/JPEGImages", "VOCdevkit/VOC2012/Annotations"),
    }[name]
    splits = ("train", "val") if name == "yolo" else ("train",)
    loaded = [load(*(str(exported / name / part.replace("train", split)) for part in parts)) for split in splits]
    rows = [
        (pixels.shape[1], data.classes[label], *box)
        for data in loaded
        for _, pixels, boxes in data
        for label, box in zip(boxes.class_id, boxes.xyxy, strict=True)
    ]
    assert_same_boxes(rows, 1.5 if name == "voc" else 0.02)  # it takes 1 from VOC's right and bottom too


def test_label_studios_tasks_fit_their_configuration(exported):
    view = ElementTree.parse(exported / "label_studio/labeling_config.xml")
    assert [label.get("value") for label in view.iter("Label")] == CLASSES
    tasks = json.loads((exported / "label_studio/tasks.json").read_text())
    regions = [region for task in tasks for region in task["predictions"][0]["result"]]
    names = (view.find("RectangleLabels").get("name"), view.find("Image").get("name"))
    assert [(region["from_name"], region["to_name"]) for region in regions] == [names] * len(EXPECTED)


def test_label_studios_tasks_lead_back_to_the_originals(exported, tmp_path):
    file, photos = shutil.copy(exported / "label_studio/tasks.json", tmp_path), exported.parent.parent / "photos"
    assert sorted(DataSource(file, root=str(photos)).read("train").names) == sorted(IMAGES)


def test_names_stay_text_and_lead_nowhere(exported):
    with (exported / "csv/boxes.csv").open(encoding="utf-8", newline="") as lines:
        assert "'=SUM(A1)" in [row["class"] for row in csv.DictReader(lines)]
    outside = {name for name in files_in(exported.parent.parent) if not name.startswith("run/")}
    assert outside == {f"photos/{name}".replace("photos/../", "") for name in IMAGES}


def test_a_drawn_copy_is_upright_and_has_its_box(exported):
    assert len(files_in(exported.parent / "drawn")) == len(IMAGES)
    picture = Image.open(exported.parent / "drawn/side.jpg")
    assert picture.size == (230, 120)
    assert np.abs(np.subtract(picture.getpixel((190, 40)), 128)).max() < 8
    edge = np.array(picture.getpixel((150, 40)))
    assert np.abs(edge - class_colour(1)).sum() < np.abs(edge - 128).sum()


@given(st.lists(st.text("aA/._ 2é\x00\n", max_size=8) | st.text(min_size=70, max_size=90), max_size=30))
def test_stems_are_plain_and_distinct(names):
    stems = plain_stems(names)
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert all(stem.replace("_", "").replace("-", "").isalnum() and len(stem.encode()) < 250 for stem in stems)


@given(st.text("=+-@ a\t", max_size=4))
def test_a_cell_is_never_a_formula_and_reads_back(cell):
    assert not as_text(cell).lstrip().startswith(tuple("=+-@"))
    assert from_text(as_text(cell)) == cell


def test_originals_are_copied_or_linked_untouched(run, tmp_path):
    copy = lcl_torch.export(run, "coco") / "export/coco/images/a_x.jpg"
    link = lcl_torch.export(run, "coco", export_images="link", out=tmp_path / "o") / "export/coco/images/a_x.jpg"
    assert (copy.is_symlink(), link.is_symlink()) == (False, True)
    assert copy.read_bytes() == link.read_bytes() == (tmp_path / "photos/a/x.jpg").read_bytes()


def test_a_12_bit_colour_png_is_exported_as_it_was_seen(run, tmp_path):
    cv2 = pytest.importorskip("cv2")
    cv2.imwrite(tmp_path / "photos/b/X.png", np.random.default_rng(0).integers(0, 4096, (120, 210, 3), np.uint16))
    assert np.mean(Image.open(lcl_torch.export(run, "coco") / "export/coco/images/b_X.jpg")) == pytest.approx(
        128, abs=9
    )


def test_an_export_is_replaced_only_when_asked_and_leaves_the_others(run):
    lcl_torch.export(run, ["coco", "csv"])
    with pytest.raises(UserError, match="already exists"):
        lcl_torch.export(run, "coco")
    lcl_torch.export(run, "coco", overwrite=True, min_score=0.75)
    assert len(rows_of(run / "export/coco/annotations.json")) == 2
    assert (run / "export/csv/boxes.csv").exists()


def test_corrected_labels_are_never_overwritten(run):
    (label,) = lcl_torch.export(run, "yolo").glob("export/yolo/labels/*/empty.txt")
    label.write_text("0 0.5 0.5 0.2 0.2\n")
    with pytest.raises(UserError, match=r"empty\.txt was edited"):
        lcl_torch.export(run, "yolo", overwrite=True)
    assert label.read_text()


def test_images_that_have_moved_are_found_again(run, tmp_path):
    moved = Path(shutil.move(tmp_path / "photos", tmp_path / "moved"))
    with pytest.raises(UserError, match="pass images=FOLDER"):
        lcl_torch.export(run, "coco")
    assert len(files_in(lcl_torch.export(run, "coco", images=moved) / "export/coco/images")) == len(IMAGES)


def test_a_write_that_stops_short_is_an_error(run):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=r"too large.*\.jpg"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (900, limits[1]))
        try:
            lcl_torch.export(run, draw=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (run / "drawn").exists()


def test_the_table_names_images_on_another_drive_in_full(run, monkeypatch):
    monkeypatch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("D:/photos", "C:/run"))
    with (lcl_torch.export(run, "csv") / "export/csv/boxes.csv").open(encoding="utf-8", newline="") as lines:
        paths = {Path(row["image"]) for row in csv.DictReader(lines)}
    assert len(paths) == len(IMAGES) and all(path.is_absolute() and path.is_file() for path in paths)


def test_a_suspect_tag_is_left_out_for_training_and_marked_for_review(run, capsys):
    """One is marked on its weak box, as 0.3.0 did, and one has no box."""
    content = json.loads((run / "boxes.json").read_text())
    content["annotations"][-1]["suspect"], content["images"][-1]["suspect_tags"] = True, [CLASSES[2]]
    (run / "boxes.json").write_text(json.dumps(content))
    exported = lcl_torch.export(run, list(WRITERS), draw=True, min_score=0.65) / "export"
    assert "Left out of coco, yolo, voc: 2 images with a suspect tag" in capsys.readouterr().err
    for name in ("coco", "yolo", "voc"):
        stems = [file.stem for file in (exported / name).rglob("*") if file.suffix in (".jpg", ".png")]
        assert len(stems) == 3 and not {"side", "empty"} & set(stems)
    with (exported / "csv/boxes.csv").open(encoding="utf-8", newline="") as lines:
        assert [Path(row["image"]).stem for row in csv.DictReader(lines) if row["suspect"] == "1"] == ["side", "empty"]
    tasks = json.loads((exported / "label_studio/tasks.json").read_text())
    assert [task["data"]["suspect"] for task in tasks] == ["", "", "", *CLASSES[1:3]]
    red, green, _ = Image.open(run / "drawn/empty.jpg").getpixel((235, 116))
    assert red > green + 100


def test_a_failed_export_leaves_nothing(run, tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "photos/side.jpg")
    with pytest.raises(UserError, match=r"side\.jpg has changed its size"):
        lcl_torch.export(run, ["csv", "voc"])
    assert {path.name for path in run.iterdir()} == {"boxes.json", "metrics.json"}
