"""VOC, COCO, YOLO, Label Studio and ILSVRC files as tools write them."""

import json
import os
import shutil

import pytest

from lcl_torch.data.readers import DataSource
from lcl_torch.structures.tags import ABSENT, UNKNOWN
from tests.readers import scenes
from tests.readers.scenes import BOXES, TAGS, assert_clean, boxes_of, load, picture, refusal, tags_of, voc_xml, write

CAT = voc_xml(BOXES["a.jpg"])
HEAD = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"
VOC_FORMS = {
    "decimals": CAT.replace("</x", ".0</x").replace("</y", ".00</y"),
    "a part before the object's own box": CAT.replace("<object>", "<object>" + HEAD),
    "difficult unspecified": CAT.replace("<name>", "<difficult>Unspecified</difficult><name>"),
    "another image's filename": voc_xml(BOXES["a.jpg"], "<filename>b.jpg</filename>"),
    "size of zero": voc_xml(BOXES["a.jpg"], "<size><width>0</width><height/></size>"),
    "spaces": CAT.replace(">cat<", ">\n  cat \n<").replace("<xmin>", "<xmin> "),
    "corners swapped": CAT.replace("xmin", "X").replace("xmax", "xmin").replace("X", "xmax"),
    "namespace": CAT.replace("<annotation>", '<annotation xmlns="urn:voc">'),
    "byte-order mark": "\ufeff" + CAT,
    "UTF-16": CAT.encode("utf-16"),
    "line before the declaration": '\n<?xml version="1.0"?>' + CAT,
}
LAUGHS = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 10))
VOC_REFUSED = {
    "not valid XML": CAT[:-9],
    "no element found": "",
    "starts with <annotations>": "<annotations><image/></annotations>",
    "the ymax of an object cat is ''": CAT.replace("<ymax>14</ymax>", ""),
    "the xmax of an object cat is 'nan'": CAT.replace(">12<", ">nan<"),
    "a class has no name": CAT.replace("cat", ""),
    "limit of 100 levels": "<annotation>" + "<a>" * 5000 + "</a>" * 5000 + "</annotation>",
    "amplification": f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{LAUGHS}]><annotation>&e9;</annotation>',
}


@pytest.mark.parametrize("form", VOC_FORMS)
def test_voc_forms(form, tmp_path):
    write(scenes.write_voc(tmp_path) / "Annotations/a.xml", VOC_FORMS[form])
    data = load(tmp_path)
    assert_clean(data)
    assert not data.truth.difficult.any()


@pytest.mark.parametrize("cause", VOC_REFUSED)
def test_voc_refusals(cause, tmp_path):
    write(scenes.write_voc(tmp_path) / "Annotations/a.xml", VOC_REFUSED[cause])
    assert cause in refusal(tmp_path)
    assert "a.xml" in refusal(tmp_path)


@pytest.mark.parametrize(("xmls", "images"), [(".", "."), ("day 1", "day 1"), ("annotations", "images"), ("xml", ".")])
def test_where_voc_files_lie(xmls, images, tmp_path):
    picture(scenes.write_voc(tmp_path, xmls, images) / images / "e.jpg")
    data = load(tmp_path)
    assert_clean(data)
    assert data.skipped == {os.path.normpath(f"{images}/e.jpg").replace("\\", "/"): "no annotation file"}


def test_voc_filename_counts_when_no_image_has_the_xml_s_name(tmp_path):
    scenes.write_voc(tmp_path, ".", ".")
    (tmp_path / "a.xml").unlink()
    write(tmp_path / "renamed.xml", voc_xml(BOXES["a.jpg"], r"<filename>C:\photos\a.jpg</filename>"))
    write(tmp_path / "deleted.xml", voc_xml(BOXES["a.jpg"], "<filename>d.jpg</filename>"))
    data = load(tmp_path)
    assert_clean(data)
    assert list(data.skipped) == ["deleted.jpg"]


def test_voc_lists_of_splits(tmp_path):
    lists = scenes.write_voc(tmp_path) / "ImageSets/Main"
    write(lists / "train.txt", "a\r\nb.jpg\r\n\r\nc  1\r\nJPEGImages/d.jpg\r\ngone\r\n")
    write(lists / "val.txt", "c\n")
    write(lists / "cat_val.txt", "c -1\n")
    assert_clean(load(tmp_path))
    assert load(tmp_path).skipped == {"JPEGImages/gone": "no annotation file"}
    assert tags_of(load(tmp_path, "val")) == {"c.jpg": ["dog"]}
    assert refusal(tmp_path, split="test").endswith("one of train, val.")


def test_voc_2007_is_known_by_its_annotations_or_its_folder(tmp_path):
    source = "<source><database>The VOC{} Database</database></source>"
    assert load(scenes.write_voc(tmp_path / "copy", head=source.format(2007))).protocol == "voc07"
    assert load(scenes.write_voc(tmp_path / "VOC2007")).protocol == "voc07"
    assert load(scenes.write_voc(tmp_path / "summer 2007")).protocol == "voc"
    later = scenes.write_voc(tmp_path / "VOC2012", head=source.format(2008))
    write(later / "Annotations/a.xml", voc_xml(BOXES["a.jpg"], source.format(2007)))  # VOC 2012 has some of these
    assert load(later).protocol == "voc"


def test_boxes_are_cut_to_the_image_but_tags_never_depend_on_them(tmp_path):
    scenes.write_voc(tmp_path)
    write(tmp_path / "Annotations/a.xml", voc_xml([("cat", 5, 5, 5, 9), ("cat", 50, 5, 60, 9)]))
    write(tmp_path / "Annotations/b.xml", voc_xml([("cat", -4, -1, 10, 10), ("dog", 20, 5, 55, 20.5)]))
    write(tmp_path / "Annotations/d.xml", voc_xml([], "<size><width>20</width><height>40</height></size>"))
    data = load(tmp_path)
    assert (tags_of(data), boxes_of(data)) == (TAGS, BOXES | {"a.jpg": []})
    for part in ("Left out 2 ground-truth boxes with no area", "Cut 2 ground-truth boxes", "another size"):
        assert part in " ".join(data.notes)


def test_a_huge_annotation_file_is_refused_unread(tmp_path):
    os.truncate(scenes.write_voc(tmp_path) / "Annotations/a.xml", 60_000_000)
    assert "more than the limit of 50 MB" in refusal(tmp_path)


@pytest.mark.parametrize("writer", [scenes.write_voc, scenes.write_coco, scenes.write_yolo, scenes.write_studio])
def test_images_that_lie_elsewhere(writer, tmp_path):
    for image in list(writer(tmp_path / "labels only").rglob("*.jpg")):
        image.unlink()
    assert_clean(load(tmp_path / "labels only", root=scenes.pictures(tmp_path / "photos")))


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("annotations/instances_train2017.json", "images/train2017"),
        ("annotations/instances_default.json", "images"),  # CVAT
        ("annotations/instances_default.json", "images/default"),
        ("train/_annotations.coco.json", "train"),  # Roboflow
        ("result.json", "images"),  # Label Studio
        ("labels.json", "data"),  # FiftyOne
        ("train.json", "train"),
    ],
)
def test_where_coco_files_lie(file, images, tmp_path):
    scenes.write_coco(tmp_path, file, images)
    assert_clean(load(tmp_path))
    assert_clean(load(tmp_path / file))


def test_coco_splits(tmp_path):
    scenes.write_coco(tmp_path)
    few = scenes.coco_content()
    few["images"] = few["images"][:1]
    scenes.write_coco(tmp_path, "annotations/instances_val2017.json", "val2017", few)
    scenes.write_coco(tmp_path, "annotations/captions_val2017.json", "val2017", few | {"annotations": []})
    assert_clean(load(tmp_path))
    data = load(tmp_path, "val")
    assert (data.images.names, data.protocol) == (["val2017/a.jpg"], "coco")
    assert "Left out 4 annotations" in data.notes[0]
    scenes.write_coco(tmp_path, "annotations/instances_minival.json")
    assert "several COCO files" in refusal(tmp_path)


def test_coco_crowds_ids_and_unused_categories(tmp_path):
    content = scenes.coco_content()
    content["categories"].append({"id": 0, "name": "animals"})
    content["annotations"][0] |= {"iscrowd": 1, "image_id": "90"}
    scenes.write_coco(tmp_path, content=content)
    data, listing = load(tmp_path), DataSource(str(tmp_path)).read("train")
    assert_clean(data)
    assert data.tags.classes == ("cat", "dog")
    assert data.truth.xyxy[data.truth.difficult].tolist() == [[2, 4, 12, 14]]
    assert (listing.image_ids, listing.class_ids) == ([90, 7, 31, 0], {18: "dog", 3: "cat", 0: "animals"})


def test_coco_with_tags_and_no_boxes(tmp_path):
    content = scenes.coco_content()
    for annotation in content["annotations"]:
        del annotation["bbox"]
    data = load(scenes.write_coco(tmp_path, content=content))
    assert (tags_of(data), data.truth) == (TAGS, None)


COCO = json.dumps(scenes.coco_content())
COCO_REFUSED = {
    "not valid JSON": COCO[:-20],
    "it needs the lists": '[{"image_id": 1, "bbox": [1, 2, 3, 4]}]',
    "lacks 'file_name'": COCO.replace("file_name", "name"),
    "category_id 4": COCO.replace('"category_id": 3', '"category_id": 4'),
    "two images have the id 7": COCO.replace('"id": 90', '"id": 7'),
    "two categories have the id 3": COCO.replace('"id": 18', '"id": 3'),
    "not four numbers": COCO.replace("[2, 4, 10, 10]", "[2, 4]"),
    "not a number": COCO.replace("[2, 4, 10, 10]", "[2, 4, NaN, 10]"),
    "nested too deeply": "[" * 500_000,
}


@pytest.mark.parametrize("cause", COCO_REFUSED)
def test_coco_refusals(cause, tmp_path):
    assert cause in refusal(write(tmp_path / "set.json", COCO_REFUSED[cause]))


@pytest.mark.parametrize(
    ("description", "images", "labels"),
    [
        ("train: ../train/images\nval: ../valid/images\nnc: 2", "train/images", "train/labels"),
        ("train: /content/datasets/pets-3/train/images", "train/images", "train/labels"),
        (r"train: C:\Users\me\pets\images\train", "images/train", "labels/train"),
        ("path: ../datasets/pets\ntrain: images/train\nval:\ntest: # none", "images/train", "labels/train"),
        ("path: /home/me/pets\ntrain: [images/train]", "images/train", "labels/train"),
        ("path: pets\ntrain: images", "pets/images", "pets/labels"),
        ("train: train", "train/images", "train/labels"),
        ("train: train", "train", "train"),
        ("nc: 2", "images", "labels"),
        ("nc: 2", "train/images", "train/labels"),
    ],
)
def test_where_yolo_files_lie(description, images, labels, tmp_path):
    picture(tmp_path / "train" / "images" / "of another set.jpg")
    folder = scenes.write_yolo(tmp_path / "set", description, images, labels)
    assert_clean(load(folder))
    assert_clean(load(folder / "data.yaml"))


def test_yolo_lists_of_images_and_sets_outside_the_folder(tmp_path):
    scenes.write_yolo(tmp_path / "set", "train: train.txt", "images", "labels")
    write(tmp_path / "set/train.txt", "".join(f"/content/data/images/{name}\n" for name in BOXES))
    assert_clean(load(tmp_path / "set"))
    assert_clean(load(write(tmp_path / "conf/pets.yaml", "path: ../set\ntrain: images\nnames:\n  1: cat\n  0: dog")))


@pytest.mark.parametrize(("images", "labels"), [(".", "."), ("images", "labels")])
def test_yolo_with_a_list_of_classes(images, labels, tmp_path):
    write(scenes.write_yolo(tmp_path, None, images, labels) / "classes.txt", "dog\r\ncat\r\n")
    assert_clean(load(tmp_path))


def test_yolo_class_names_stay_text(tmp_path):
    write(scenes.write_yolo(tmp_path) / "data.yaml", "train: train/images\nnames: [no, 007]")
    assert load(tmp_path).tags.classes == ("007", "no")


@pytest.mark.parametrize(
    "line",
    [
        "\ufeff1 0.175 0.45 0.25 0.5\r\n\r\n",
        "1.0\t0.175\t0.45\t0.25\t0.5 0.93",
        "1 0.05 0.2 0.3 0.2 0.3 0.7 0.1 0.6",
        "1 0.175 0.45 0.25 0.5\n1 0.5 0.5 0 0",
    ],
    ids=["Windows", "score", "outline", "box of no size"],
)
def test_yolo_label_forms(line, tmp_path):
    write(scenes.write_yolo(tmp_path) / "train/labels/a.txt", line)
    assert_clean(load(tmp_path))


def test_yolo_suffixes_in_capitals(tmp_path):
    (scenes.write_yolo(tmp_path) / "train/labels/a.txt").rename(tmp_path / "train/labels/a.TXT")
    assert_clean(load(tmp_path))


def test_a_yolo_image_with_no_label_file_is_empty(tmp_path):
    (scenes.write_yolo(tmp_path) / "train/labels/d.txt").unlink()
    assert_clean(load(tmp_path))
    assert "1 image with no label file" in load(tmp_path).notes[0]
    shutil.rmtree(tmp_path / "train/labels")
    assert "has a label file" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("train/labels/a.txt", "\n2 0.5 0.5 0.1 0.1", "Line 2 of"),
        ("train/labels/a.txt", "1 7 9 10 10", "10 is not a fraction"),
        ("train/labels/a.txt", "1 0.5 0.5", "a class and four numbers"),
        ("train/labels/a.txt", "cat 0.5 0.5 0.1 0.1", "'cat'"),
        ("data.yaml", "train: train/images\nnames: [dog", "not valid YAML"),
        ("data.yaml", "train: train/images\nnames: dog", "it needs names"),
        ("data.yaml", "train: lost/images\nnames: [dog]", "names lost/images"),
        ("data.yaml", "names: " + "[" * 600, "nested too deeply"),
    ],
    ids=lambda value: value[:25],
)
def test_yolo_refusals(file, content, cause, tmp_path):
    write(scenes.write_yolo(tmp_path) / file, content)
    assert cause in refusal(tmp_path)


def test_yolo_labels_with_no_class_names(tmp_path):
    assert "no data.yaml or classes.txt" in refusal(scenes.write_yolo(tmp_path, None))


@pytest.mark.parametrize("address", ["/data/upload/3/0a1b2c3d-{}", "s3://bucket/set/{}?key=1", "images%2F{}"])
@pytest.mark.parametrize("key", ["annotations", "predictions"])
def test_label_studio_addresses(address, key, tmp_path):
    address = "/data/local-files/?d=" + address if "%" in address else address
    assert_clean(load(scenes.write_studio(tmp_path, scenes.studio_tasks(address, key))))


def test_label_studio_takes_the_last_annotation_over_predictions(tmp_path):
    tasks, wrong = scenes.studio_tasks(), {"result": [scenes.rectangle("bird", 0, 0, 9, 9)]}
    tasks[0] |= {
        "predictions": [wrong],
        "annotations": [wrong, *tasks[0]["annotations"], wrong | {"was_cancelled": True}],
    }
    tasks.append({"data": {"image": "images/e.jpg"}, "annotations": [], "predictions": [17]})
    picture(tmp_path / "images/e.jpg")
    data = load(scenes.write_studio(tmp_path, tasks))
    assert_clean(data)
    assert data.skipped == {"images/e.jpg": "not looked at"}


def test_label_studio_turned_rectangles_polygons_and_choices(tmp_path):
    results = [
        scenes.rectangle("cat", 20, 4, 30, 10, rotation=90) | {"id": "r"},
        {"id": "r", "type": "choices", "value": {"choices": ["occluded"]}},
        {"type": "polygonlabels", "value": {"points": [[10, 10], [50, 20], [20, 50]], "polygonlabels": ["dog"]}},
        {"type": "choices", "value": {"choices": ["bird"]}},
    ]
    data = load(
        scenes.write_studio(tmp_path, [{"data": {"photo": "images/a.jpg"}, "annotations": [{"result": results}]}])
    )
    assert tags_of(data) == {"a.jpg": ["bird", "cat", "dog"]}
    assert boxes_of(data) == {"a.jpg": [("cat", 14, 4, 20, 14), ("dog", 4, 2, 20, 10)]}


def write_ilsvrc(path, year):
    """Both packagings: from 2015 on a list with flags for each class, and before that three lists."""
    devkit = path / ("devkit/data" if year == 2015 else "ILSVRC2014_devkit/data")
    lists = path / "ImageSets/DET" if year == 2015 else devkit / "det_lists"
    write(devkit / "map_det.txt", "n02084071 1 dog\nn02121808 2 domestic cat\n")
    write(devkit / f"ILSVRC{year}_det_validation_blacklist.txt", "12\tn02084071\n99\tn02084071\n")
    write(lists / "val.txt", "a 11\nb 12\nc 13\nd 14\n")
    wnids = {"dog": "n02084071", "cat": "n02121808"}
    for split, old in (("train", "ILSVRC2014"), ("val", "ILSVRC2013")):
        scenes.pictures(path / (f"Data/DET/{split}" if year == 2015 else f"{old}_DET_{split}"))
        xmls = path / (f"Annotations/DET/{split}" if year == 2015 else f"{old}_DET_bbox_{split}")
        for name, boxes in BOXES.items():
            write(xmls / f"{name[0]}.xml", voc_xml([(wnids[box[0]], *box[1:]) for box in boxes]))
    for number, flags in {1: {"c": 1, "b": 0, "d": -1}, 2: {"a": 1, "c": -1}}.items():
        if year == 2015:
            write(lists / f"train_{number}.txt", "".join(f"{stem} {flag}\n" for stem, flag in flags.items()))
        for stem, flag in flags.items() if year != 2015 else ():
            write(lists / f"train_{('part', 'pos', 'neg')[flag]}_{number}.txt", stem)
    return path


@pytest.mark.parametrize("year", [2014, 2015])
def test_ilsvrc_training_lists(year, tmp_path):
    data, cat = load(write_ilsvrc(tmp_path, year)), "domestic cat"
    assert tags_of(data) == {"a.jpg": [cat], "b.jpg": ["dog"], "c.jpg": ["dog"], "d.jpg": []}
    assert tags_of(data, ABSENT) == {"a.jpg": [], "b.jpg": [], "c.jpg": [cat], "d.jpg": ["dog"]}
    assert (len(data.truth), data.protocol) == (4, "ilsvrc")
    few = load(tmp_path, classes=[cat])
    assert tags_of(few) == {"a.jpg": [cat], "c.jpg": []}


@pytest.mark.parametrize("year", [2014, 2015])
def test_ilsvrc_validation_with_its_blacklist(year, tmp_path):
    data = load(write_ilsvrc(tmp_path, year), "val")
    assert tags_of(data, UNKNOWN) == {"a.jpg": [], "b.jpg": ["dog"], "c.jpg": [], "d.jpg": []}
    assert boxes_of(data)["b.jpg"] == [("domestic cat", 0, 0, 10, 10)]
    listing = DataSource(str(tmp_path)).read("val")
    assert (listing.image_ids, listing.class_ids) == ([11, 12, 13, 14], {1: "dog", 2: "domestic cat"})


def test_ilsvrc_refusals(tmp_path):
    write(write_ilsvrc(tmp_path, 2015) / "ImageSets/DET/train_2.txt", "a yes\n")
    assert "train_2.txt gives a no flag" in refusal(tmp_path)
    shutil.rmtree(tmp_path / "devkit")
    assert "map_det.txt" in refusal(tmp_path)
