import json
import shutil
from types import SimpleNamespace

import pytest

import lcl_torch
from lcl_torch import UserError
from lcl_torch.data.readers import DataSource
from lcl_torch.evaluation.image_names import match_images
from lcl_torch.outputs.spreadsheet import write_csv
from tests.conftest import public_data
from tests.outputs_support import files_in, read_json

HEADER = ("image", "class", "score", "xmin", "ymin", "xmax", "ymax")


def score(detections, data, out, **settings):
    out = lcl_torch.evaluate(path=data, detections=detections, out=out, report=False, **settings)
    return read_json(out / "metrics.json")["detector"]


@pytest.mark.parametrize(("protocol", "known"), [("voc07", 26.84), ("voc", 24.57)])
def test_known_voc_ap(tmp_path, protocol, known):
    """The rows are `class [score] left top width height`, and the devkit counts both edges as inside."""
    source, lines = public_data("known_ap") / "voc", []
    for part in ("Annotations", "JPEGImages"):
        (tmp_path / "data" / part).mkdir(parents=True)
    for file in sorted((source / "gts").iterdir()):
        objects = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{int(x) + int(w)}</xmax><ymax>{int(y) + int(h)}</ymax></bndbox></object>"
            for name, x, y, w, h in map(str.split, file.read_text().strip().splitlines())
        )
        (tmp_path / "data/Annotations" / f"{file.stem}.xml").write_text(f"<annotation>{objects}</annotation>")
        for name, value, x, y, w, h in map(str.split, (source / "dets" / file.name).read_text().strip().splitlines()):
            lines.append(f"{file.stem} {name} {value} {x} {y} {int(x) + int(w)} {int(y) + int(h)}\n")
    (tmp_path / "found.txt").write_text("".join(lines))
    scores = score(tmp_path / "found.txt", tmp_path / "data", tmp_path / "out", protocol=protocol, iou=0.3)
    assert scores["ap"]["mean"] == pytest.approx(known, abs=0.005)


def test_known_coco_ap(tmp_path):
    source = public_data("known_ap") / "coco"
    scores = score(source / "detections.json", source / "ground_truth.json", tmp_path)
    assert [scores[key]["mean"] for key in ("ap", "ap50", "ap75")] == pytest.approx(
        [50.3647, 69.6973, 57.1667], abs=2e-4
    )


def test_the_ilsvrc_devkits_detections_are_scored_without_images(tmp_path):
    source = public_data("ilsvrc_det_sample")
    out = lcl_torch.evaluate(path=source, detections=source / "demo_detections.txt", out=tmp_path)
    scores = read_json(out / "metrics.json")["detector"]
    as_voc = score(source / "demo_detections.txt", source, tmp_path / "voc", protocol="voc")
    assert scores["ap"]["protocol"].startswith("ILSVRC")
    assert scores["ap"]["mean"] >= as_voc["ap"]["mean"] > 0
    assert "not there to show" in (out / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def perfect(demo):
    """The ground truth of `val`, as rows under `HEADER`."""
    listing = DataSource(str(demo)).read("val")
    rows = zip(listing.truth.image.tolist(), listing.truth.label.tolist(), listing.truth.xyxy.tolist(), strict=True)
    return [(listing.names[image], listing.tags.classes[label], 0.9, *box) for image, label, box in rows]


def as_csv(rows, folder):
    rows = [("C:\\elsewhere\\" + name.replace("/", "\\"), label.upper(), *rest) for name, label, *rest in rows]
    write_csv(folder / "found.csv", [name.title() for name in HEADER], [*rows, ("other.jpg", "ball", 1, 0, 0, 9, 9)])
    return folder / "found.csv"


def as_whole_coco(rows, folder):
    names, classes = (sorted({row[column] for row in rows}, reverse=True) for column in (0, 1))
    content = {
        "images": [{"id": 7 * at, "file_name": name.rpartition("/")[2]} for at, name in enumerate(names)],
        "categories": [{"id": at, "name": name} for at, name in enumerate(classes)],
        "annotations": [
            {"image_id": 7 * names.index(n), "category_id": classes.index(c), "score": s, "bbox": [x, y, r - x, b - y]}
            for n, c, s, x, y, r, b in rows
        ],
    }
    (folder / "found.json").write_text(json.dumps(content))
    return folder / "found.json"


def as_voc_devkit(rows, folder):
    for name, label, value, left, top, right, bottom in rows:
        with (folder / f"comp4_det_val_{label}.txt").open("a") as file:
            print(name.rpartition("/")[2].removesuffix(".jpg"), value, left + 1, top + 1, right, bottom, file=file)
    return folder


@pytest.mark.parametrize("write", [as_csv, as_whole_coco, as_voc_devkit])
def test_the_ground_truth_boxes_score_a_hundred_in_every_form(demo, perfect, tmp_path, write):
    scores = score(write(perfect, tmp_path), demo, tmp_path / "out", iou=0.999)
    assert [scores[key]["mean"] for key in ("ap", "corloc", "f1")] == [100, 100, 100]


@pytest.mark.parametrize(("name", "content"), [("a.json", "[]"), ("a.csv", ",".join(HEADER)), ("a.txt", "")])
def test_an_empty_detections_file_scores_zero(demo, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    out = lcl_torch.evaluate(path=demo, detections=tmp_path / name, out=tmp_path / "out", protocol="coco")
    assert read_json(out / "metrics.json")["detector"]["ap"]["mean"] == 0


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", "{", "cannot be read as detections"),
        ("a.json", '[{"image_id": 1, "category_id": 1, "bbox": [0, 0, 5, 5]}]', "it lacks 'score'"),
        ("a.csv", "image,x\nval_0000.jpg,1", "it lacks 'class'"),
        ("a.txt", "val_0000 ball nan 1 1 5 5", "not a finite number"),
        ("a.txt", "zebra_1 ball 0.5 1 1 5 5", "None of the images .* such as zebra_1"),
        ("a.txt", "val_0000 zebra 0.5 1 1 5 5", "None of the classes .* such as zebra"),
        ("a.txt", "val_0000 balls 0.5 1 1 5 5\nval_0001 crate 0.5 1 1 5 5", "balls in .* is not the data's ball"),
    ],
)
def test_a_bad_detections_file_is_refused_by_its_cause(demo, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=cause):
        score(tmp_path / name, demo, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["siteA/1.jpg", "siteA/2.jpg"], {"siteB/1.jpg": -1, "siteB/1": -1, "2": 1, "D:\\all\\siteA\\1.png": 0}),
        (["a/1.jpg", "b/1.jpg"], {"1.jpg": -1, "../b/1.jpg": 1, "./a/1": 0}),
        (["1.jpg", "1.png"], {"1.png": 1, "1": -1}),
        (["1.jpg", "2.jpg"], {"/x/siteA/1.jpg": 0, "/x/siteB/1.jpg": -1, "/x/siteB/2.jpg": -1}),
        (["1.jpg", "v1.2.jpg"], {"/content/images/1.jpg": 0, "v1.2": 1}),
        (["1.jpg"], {"b/1.jpg": -1, "c/1.jpg": -1}),
    ],
)
def test_a_detection_belongs_to_an_image_only_if_their_folders_agree(tmp_path, names, expected):
    listing = SimpleNamespace(root=tmp_path / "siteA", names=names, image_ids=None)
    assert match_images(expected.keys(), listing) == expected


def test_a_detection_of_another_file_with_the_same_name_is_left_out(tmp_path):
    for site, content in {"siteA": "one", "siteB": "another", "copy": "one"}.items():
        (tmp_path / site).mkdir()
        (tmp_path / site / "1.jpg").write_text(content)
    listing = SimpleNamespace(root=tmp_path / "siteA", names=["1.jpg"], image_ids=None)
    assert [match_images([name], listing)[name] for name in ("siteB/1.jpg", "copy/1.jpg")] == [-1, 0]


@pytest.fixture(scope="module")
def evaluated(tiny_run, demo, tmp_path_factory):
    run = shutil.copytree(tiny_run, tmp_path_factory.mktemp("evaluated") / "run")
    return lcl_torch.evaluate(run, demo, min_score=0.0)


def test_a_run_is_scored_into_its_eval_folder(evaluated):
    assert evaluated.parts[-3:] == ("run", "eval", "val")
    assert {"boxes.json", "images.csv", "metrics.json", "report.html", "config.yaml"} <= files_in(evaluated)


def test_the_files_that_people_share_hold_no_absolute_path(evaluated, tiny_run, demo, perfect, tmp_path):
    home = tmp_path / "my secret home"
    shutil.copytree(demo / "JPEGImages", home / "JPEGImages")
    rows = [(home / name, label) for name, label, *_ in perfect] + [(home / "gone/a.jpg", "ball")]
    (tmp_path / "tables").mkdir()
    write_csv(tmp_path / "tables/tags.csv", ("image", "tags"), rows)
    settings = {"out": home / "out", "min_score": 0.0, "data.background": "good"}
    for out in (tiny_run, evaluated, lcl_torch.evaluate(tiny_run, tmp_path / "tables/tags.csv", **settings)):
        for name in ("report.html", "metrics.json"):
            text = (out / name).read_text(encoding="utf-8")
            assert tmp_path.parent.name not in text and "my secret" not in text


def test_a_runs_own_boxes_score_the_same_as_a_detections_file(evaluated, demo, tmp_path):
    own, again = read_json(evaluated / "metrics.json")["detector"], score(evaluated / "boxes.json", demo, tmp_path)
    assert own["mabo"]["mean"] > 0
    for key in ("ap", "corloc", "mabo"):
        assert again[key]["per_class"] == pytest.approx(own[key]["per_class"], abs=0.05)


def test_tags_alone_give_the_recognition_of_whole_images(evaluated, tiny_run, demo, perfect, tmp_path):
    shutil.copytree(demo / "JPEGImages", tmp_path / "data/JPEGImages")
    names = DataSource(str(demo)).read("val").names
    rows = [(name, ";".join(row[1] for row in perfect if row[0] == name)) for name in names]
    write_csv(tmp_path / "data/tags.csv", ("image", "tags"), rows)
    out = lcl_torch.evaluate(tiny_run, tmp_path / "data", out=tmp_path / "out", min_score=0.0)
    recognition = read_json(evaluated / "metrics.json")["detector"]["recognition"]
    assert read_json(out / "metrics.json")["detector"] == {"recognition": recognition}
    assert recognition["false_alarms"]["empty_images"] == 1
