"""What the layouts say besides tags: boxes, unknown states, groups, and what became of every file."""

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from lcl_torch.data.readers import DataSource
from lcl_torch.data.readers.splits import split_kind, splits_among
from lcl_torch.structures.tags import UNKNOWN
from tests.readers import scenes
from tests.readers.scenes import WRITERS, boxes_of, lay_out, load, reading_of, refusal, tags_of, write
from tests.readers.test_annotations import write_ilsvrc

CAT = {"a.jpg": [("cat", 2, 4, 12, 14)]}
MIN = {"image": "a.jpg", "annotator": 1, "annotation_id": 1}
SHAPE = {"label": "cat", "shape_type": "circle", "points": [[7, 9], [10, 13]]}
BOXES = {
    name: {"annotations.xml": f'<annotations><image name="a.jpg"><{shape} label="cat"/></image></annotations>'}
    for name, shape in {
        "CVAT's box": 'box xtl="2" ytl="4" xbr="12" ybr="14" rotation="90"',
        "CVAT's polygon": 'polygon points="2,4;12,5;6,14"',
        "CVAT's ellipse": 'ellipse cx="7" cy="9" rx="5" ry="5"',
        "CVAT's mask": 'mask rle="0,100" left="2" top="4" width="10" height="10"',
    }.items()
} | {
    "LabelMe's circle": {"a.json": {"imagePath": "a.jpg", "shapes": [SHAPE]}},
    "JSON-MIN": {"min.json": [MIN | {"label": [scenes.rectangle(*CAT["a.jpg"][0])["value"]]}]},
    "CUB": {"images.txt": "1 a.jpg", "image_class_labels.txt": "1 cat", "bounding_boxes.txt": "1 2.0 4.0 10.0 10.0"},
    "corner and size": {"boxes.csv": "image,label,x,y,width,height\na.jpg,cat,2,4,10,10"},
    "RetinaNet": {"annotations.csv": "a.jpg,2,4,12,14,cat"},
    "Hugging Face": {"metadata.jsonl": '{"file_name":"a.jpg","objects":{"bbox":[[2,4,10,10]],"category":["cat"]}}'},
}


def groups_of(data):
    names = np.array(data.images.names)
    return sorted(sorted(names[data.tags.group == group].tolist()) for group in set(data.tags.group))


@pytest.mark.parametrize("name", BOXES)
def test_boxes(name, tmp_path):
    assert boxes_of(load(lay_out(tmp_path, "a.jpg", BOXES[name]))) == CAT


def test_fractions_may_overshoot(tmp_path):
    lay_out(tmp_path, "a.jpg", {"boxes.csv": "image,class,xmin,ymin,xmax,ymax\na.jpg,cat,0.5,0.25,1.004,1"})
    assert boxes_of(load(tmp_path)) == {"a.jpg": [("cat", 20, 5, 40, 20)]}


def test_each_region_of_a_mask_is_a_true_box(tmp_path):
    lay_out(tmp_path, "train/good/0.png test/good/0.png test/dent/0.png test/nick/0.png !ground_truth/nick/0_mask.png")
    scenes.mask(tmp_path / "ground_truth/dent/0_mask.png", (0, 0, 5, 5), (20, 10, 30, 20))
    data = load(tmp_path)
    assert boxes_of(data)["0.png"] == [("dent", 0, 0, 5, 5), ("dent", 20, 10, 30, 20), ("nick", 2, 4, 12, 14)]
    assert (len(data.images), data.skipped) == (4, {})
    assert len(load(tmp_path, split="test", background="good").images) == 3


def test_which_images_are_wholly_boxed(tmp_path):
    content = scenes.coco_content()
    del content["annotations"][1]["bbox"]  # the cat of b.jpg
    data = load(scenes.write_coco(tmp_path, content=content))
    assert [name for name, boxed in zip(data.images.names, data.boxed, strict=True) if not boxed] == ["train2017/b.jpg"]


def test_what_was_not_verified_is_unknown(tmp_path):
    rows = "ImageID,LabelName,Confidence\na,cat,1\na,dog,0\nb,dog,1"
    assert tags_of(load(lay_out(tmp_path, "a.jpg b.jpg", {"labels.csv": rows})), UNKNOWN) == {
        "a.jpg": [],
        "b.jpg": ["cat"],
    }
    write(tmp_path / "labels.csv", "image,cat,dog\na,1,0\nb,-1.0,1")
    assert tags_of(load(tmp_path), UNKNOWN) == {"a.jpg": [], "b.jpg": ["cat"]}


def test_an_evaluation_leaves_doubtful_names_to_the_model(tmp_path):
    lay_out(tmp_path, "good/1.jpg empty/1.jpg dent/1.jpg")
    assert load(tmp_path, "val").tags.classes == ("dent", "empty", "good")


def test_a_class_with_boxes_is_a_thing_whatever_its_name(tmp_path):
    lay_out(tmp_path, "a.jpg", {"a.xml": scenes.voc_xml([("empty", 2, 4, 12, 14)])})
    assert load(tmp_path).tags.classes == ("empty",)


def test_the_level_above_the_classes_is_the_group(tmp_path):
    data = load(lay_out(tmp_path, "n/cat/1.jpg n/dog/1.jpg s/cat/1.jpg"), class_level=2)
    assert groups_of(data) == [["n/cat/1.jpg", "n/dog/1.jpg"], ["s/cat/1.jpg"]]
    assert "2 level(s)" in refusal(tmp_path, class_level=3)


def test_coco_camera_traps(tmp_path):
    content = {
        "images": [{"id": name, "file_name": f"{name}.jpg", "location": at // 2} for at, name in enumerate("abcd")],
        "categories": [{"id": 0, "name": "empty"}, {"id": 1, "name": "fox"}],
        "annotations": [{"image_id": name, "category_id": int(name != "b")} for name in "abc"],
    }
    data = load(lay_out(tmp_path, "a.jpg b.jpg c.jpg d.jpg", {"traps.json": content}))
    assert (reading_of(data), data.skipped) == ("a.jpg=fox b.jpg= c.jpg=fox", {"d.jpg": "not looked at"})
    assert groups_of(data) == [["a.jpg", "b.jpg"], ["c.jpg"]]


def test_camtrap_dp_with_events(tmp_path):
    media = "mediaID,deploymentID,timestamp,filePath,fileName\n" + "".join(
        f"{n},d{1 + n // 5},2020-05-30T04:0{n % 5}:00+02:00,https://example.org/{n},{n}.jpg\n" for n in range(1, 7)
    )
    observations = (
        "deploymentID,mediaID,eventStart,eventEnd,observationType,scientificName,bboxX,bboxY,bboxWidth,bboxHeight\n"
        "d1,,2020-05-30T02:01:00Z,2020-05-30T02:03:00Z,animal,cat,,,,\n"
        "d1,2,,,blank,,,,,\nd1,3,,,animal,cat,0.05,0.2,0.25,0.5\nd2,5,,,human,,,,,\nd2,6,,,unknown,,,,,\n"
    )
    lay_out(tmp_path, " ".join(f"{n}.jpg" for n in range(1, 7)), {"media.csv": media, "observations.csv": observations})
    data = load(tmp_path)
    assert reading_of(data) == "1.jpg=cat 2.jpg= 3.jpg=cat 5.jpg=human"
    assert (boxes_of(data)["3.jpg"], set(data.skipped)) == (CAT["a.jpg"], {"4.jpg", "6.jpg"})
    assert groups_of(data) == [["1.jpg", "2.jpg", "3.jpg"], ["5.jpg"]]


def xmp(word):
    spaces = 'xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:dc="http://purl.org/dc/elements/1.1/"'
    return f"<r:RDF {spaces}><dc:subject><r:Bag><r:li>{word}</r:li></r:Bag></dc:subject></r:RDF>".encode()


def test_keywords(tmp_path):
    lay_out(tmp_path, "a.jpg b.jpg c.jpg d.jpg e.jpg", {"c.xmp": xmp("Birds|owl")})
    Image.open(tmp_path / "a.jpg").save(tmp_path / "a.jpg", xmp=xmp("Möwe"))
    block = b"Photoshop 3.0\x008BIM\x04\x04\0\0\0\0\0\x10\x1c\x02\x19\0\x03cat\x1c\x02\x19\0\x03dog"
    jpeg = (tmp_path / "b.jpg").read_bytes()
    write(tmp_path / "b.jpg", jpeg[:2] + b"\xff\xed" + (len(block) + 2).to_bytes(2) + block + jpeg[2:])
    exif = Image.Exif()
    exif[0x9C9E] = "cat;owl\0".encode("utf-16-le")
    Image.open(tmp_path / "d.jpg").save(tmp_path / "d.jpg", exif=exif)
    data = load(tmp_path)
    assert reading_of(data) == "a.jpg=Möwe b.jpg=cat+dog c.jpg=owl d.jpg=cat+owl"
    assert data.skipped == {"e.jpg": "has no keyword"}


def test_keywords_that_the_folders_do_not_explain_are_a_doubt(tmp_path):
    lay_out(tmp_path, "cat/1.jpg dog/1.jpg", {"cat/1.xmp": xmp("cat")})
    assert load(tmp_path).tags.classes == ("cat", "dog")
    write(tmp_path / "dog/1.xmp", xmp("owl"))
    assert "data.format=keywords" in refusal(tmp_path)


def test_the_devkit_of_2014_as_it_is_distributed(tmp_path):
    devkit = write_ilsvrc(tmp_path, 2014) / "ILSVRC2014_devkit/data"
    (devkit / "map_det.txt").unlink()
    synsets = [(1, "n02084071", "dog"), (2, "n02121808", "cat"), (201, "n00015388", "animal")]
    savemat(devkit / "meta_det.mat", {"synsets": np.array(synsets, [(k, object) for k in ("ID", "WNID", "name")])})
    write(devkit / "ILSVRC2014_clsloc_validation_blacklist.txt", "36\n50\n")
    extra = tmp_path / "ILSVRC2013_DET_train_extra3"
    extra.mkdir()
    (tmp_path / "ILSVRC2014_DET_train/d.jpg").rename(extra / "d.jpg")
    assert tags_of(load(tmp_path)) == {"a.jpg": ["cat"], "b.jpg": ["dog"], "c.jpg": ["dog"], "d.jpg": []}
    assert tags_of(load(tmp_path, "val"), UNKNOWN)["b.jpg"] == ["dog"]
    assert DataSource(str(tmp_path)).read("val").tags.classes == ("cat", "dog")


def test_a_copied_yolo_set_is_read_and_not_its_original(tmp_path):
    scenes.write_yolo(tmp_path / "original")
    copy = scenes.write_yolo(tmp_path / "copy", f"path: {tmp_path / 'original'}\ntrain: train/images")
    write(copy / "train/labels/d.txt", "0 .5 .5 .2 .2")
    assert tags_of(load(copy))["d.jpg"] == ["dog"]


def test_merged_cells_errors_and_a_stray_cell(tmp_path):
    book, file = openpyxl.Workbook(), lay_out(tmp_path, "a.jpg b.jpg c.jpg") / "tags.xlsx"
    for row in (["Images"], ["image", "tags"], ["a.jpg", "cat"], ["b.jpg"], ["c.jpg", "#REF!"]):
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("B3:B4")
    book.active["AZ1048576"].number_format = "0.0"  # formatted, but empty
    book.save(file)
    data = load(file)
    assert (reading_of(data), data.skipped) == ("a.jpg=cat b.jpg=cat", {"c.jpg": "not looked at"})
    book.active["AZ1048576"] = "x"
    book.save(file)
    assert "reaches to AZ1048576" in refusal(file)


@pytest.mark.parametrize("writer", WRITERS)
def test_every_file_is_used_or_listed(writer, tmp_path):
    strays = {"more/raw.orf": b"IIRO", "more/clip.mp4": b"", "more/labels.parquet": b"PAR1"}
    lay_out(writer(tmp_path), "", strays | {"README.md": "About"})
    (tmp_path / "more/gone").symlink_to(tmp_path / "nowhere")
    data = load(tmp_path)
    assert (tags_of(data), set(data.skipped)) == (scenes.TAGS, {*strays, "more/gone"})


@given(
    st.sampled_from(["", "seg_", "data-", "Images "]),
    st.sampled_from([("train", "train"), ("Training", "train"), ("VALID", "val"), ("dev", "val"), ("test", "test")]),
    st.sampled_from(["", "_set", "2017", " data", "Images", "_v2"]),
)
def test_spellings_of_a_split(before, word, after):
    assert split_kind(before + word[0] + after) == word[1]


def test_classes_that_only_hold_a_split_s_name():
    assert splits_among(["test tube", "toy_train", "valve", "devil", "trainers", "contest"]) == {}
