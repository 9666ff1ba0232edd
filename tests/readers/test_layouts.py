"""What holds for every layout: recognition, splits, the choice of classes, copies and the summary."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcl_torch import cli, config
from lcl_torch.data.readers import DataSource
from lcl_torch.structures.tags import ABSENT, PRESENT, UNKNOWN, Tags
from tests.conftest import public_data
from tests.readers import scenes
from tests.readers.scenes import BOX_WRITERS, BOXES, TAGS, WRITERS, boxes_of, load, picture, refusal, tags_of, write


@pytest.mark.parametrize("writer", WRITERS)
def test_every_layout_gives_the_same_data_set(writer, tmp_path):
    data, clean = load(writer(tmp_path / "given")), load(scenes.write_table(tmp_path / "clean"))
    assert tags_of(data) == TAGS
    assert data.images.digests == clean.images.digests
    assert data.tags.fingerprint() == clean.tags.fingerprint()
    assert not data.skipped
    assert all((tmp_path / "given" / name).is_file() for name in data.images.names)
    assert boxes_of(data) == BOXES if writer in BOX_WRITERS else data.truth is None


@pytest.mark.parametrize("writer", WRITERS)
def test_what_operating_systems_leave_behind_is_ignored(writer, tmp_path):
    writer(tmp_path)
    for file in [file for file in tmp_path.rglob("*") if file.is_file()]:
        write(file.with_name(f"._{file.name}"), b"\0\5\26\7")
        write(file.with_name("Thumbs.db"), b"\xd0\xcf")
        write(tmp_path / "__MACOSX" / file.relative_to(tmp_path), b"\0\5\26\7")
    picture(tmp_path / ".cache" / "thumbnail.jpg")
    data = load(tmp_path)
    assert (tags_of(data), data.skipped) == (TAGS, {})


@pytest.mark.parametrize("writer", WRITERS)
def test_a_subset_of_classes_keeps_the_other_images_as_negatives(writer, tmp_path):
    data = load(writer(tmp_path), classes=["Dog "])
    assert tags_of(data, ABSENT) == {"a.jpg": ["dog"], "b.jpg": [], "c.jpg": [], "d.jpg": ["dog"]}
    assert data.truth is None or len(data.truth) == 3
    assert tags_of(data.with_classes(["cat", "dog"]), UNKNOWN) == {name: ["cat"] for name in TAGS}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_folder_for_each_split(writer, tmp_path):
    writer(tmp_path / "valid")
    picture(tmp_path / "train" / "bird" / "e.jpg")
    if writer in (scenes.write_coco, scenes.write_yolo):  # these name a split themselves, which is then the only one
        assert tags_of(load(tmp_path, "val")) == TAGS
        return
    data = load(tmp_path, split="val")
    assert tags_of(data) == TAGS
    assert all(name.startswith("valid/") for name in data.images.names)
    assert tags_of(load(tmp_path)) == {"e.jpg": ["bird"]}
    assert "one of train, val" in refusal(tmp_path, split="test")


@pytest.mark.parametrize("writer", WRITERS[1:])
def test_a_folder_that_only_wraps_a_data_set_is_not_a_class(writer, tmp_path):
    writer(tmp_path / "unpacked")
    assert tags_of(load(tmp_path)) == TAGS
    writer(tmp_path / "second")
    assert "several data sets (second, unpacked)" in refusal(tmp_path)


@pytest.mark.parametrize("inner", ["images", "animals", "pets", "unpacked/train", "train"])
def test_class_folders_further_down(inner, tmp_path):
    scenes.write_folders(tmp_path / "pets" / inner)
    if inner == "train":
        write(tmp_path / "pets/scripts/resize.py", "")
    assert tags_of(load(tmp_path / "pets")) == TAGS


def test_a_class_may_be_called_train(tmp_path):
    picture(tmp_path / "train" / "a.jpg")
    picture(tmp_path / "bus" / "b.jpg")
    assert tags_of(load(tmp_path)) == {"a.jpg": ["train"], "b.jpg": ["bus"]}


def test_a_folder_of_images_is_one_class(tmp_path):
    assert load(scenes.pictures(tmp_path / "otter")).tags.classes == ("otter",)
    scenes.pictures(tmp_path / "heron" / "train")
    scenes.pictures(tmp_path / "heron" / "val")
    assert load(tmp_path / "heron").tags.classes == ("heron",)


def test_stray_files_do_not_hide_class_folders(tmp_path):
    scenes.write_folders(tmp_path)
    write(tmp_path / "classes.txt", "cat\ndog\n")
    write(tmp_path / "info.json", '{"images": 4}')
    write(tmp_path / "cat" / "a.xml", scenes.voc_xml(BOXES["a.jpg"]))
    picture(tmp_path / "cover.jpg")
    data = load(tmp_path)
    assert (tags_of(data), set(data.skipped)) == (TAGS, {"cover.jpg", "classes.txt", "info.json", "cat/a.xml"})


@pytest.mark.parametrize(
    ("writer", "file"),
    [(scenes.write_coco, "annotations/instances_train2017.json"), (scenes.write_studio, "tasks.json")],
)
def test_a_failed_export_does_not_turn_its_images_folder_into_a_class(writer, file, tmp_path):
    emptied = write(writer(tmp_path) / file, "")
    assert f"{emptied.name} was not recognised" in refusal(tmp_path)


def test_a_table_that_was_passed_over_is_mentioned(tmp_path):
    write(scenes.write_folders(tmp_path) / "survey.csv", "image,tags")
    assert list(load(tmp_path).skipped) == ["survey.csv"]


def test_the_format_can_be_named(tmp_path):
    scenes.write_folders(tmp_path)
    write(tmp_path / "tags.csv", "image,tags\ncat/a.jpg,lynx\n")
    assert load(tmp_path).tags.classes == ("lynx",)
    assert tags_of(load(tmp_path, format="folders")) == TAGS
    assert "no COCO file" in refusal(tmp_path, format="coco")
    assert "use one of folders, table" in refusal(tmp_path, format="pascal")


def test_imagenet_folders_get_their_words(tmp_path):
    words = "n02012849 crane\nn03126707 crane\nn01440764 tench, Tinca tinca\n"
    for wnid in ("n02012849", "n03126707", "n01440764"):
        picture(tmp_path / "train" / wnid / f"{wnid}_1.JPEG")
    assert load(tmp_path).tags.classes == ("n01440764", "n02012849", "n03126707")
    write(tmp_path / "LOC_synset_mapping.txt", words)
    assert load(tmp_path).tags.classes == ("crane n02012849", "crane n03126707", "tench")


def test_background_and_ignore_name_folders(tmp_path):
    scenes.write_folders(tmp_path)
    (tmp_path / "_background").rename(tmp_path / "Good")
    picture(tmp_path / "unknown" / "e.jpg")
    assert "data.background=[Good]" in refusal(tmp_path)
    assert load(tmp_path, background=[], ignore=[]).tags.classes == ("cat", "dog", "Good", "unknown")
    data = load(tmp_path, background=["good", "emtpy"], ignore="unknown")
    assert (tags_of(data), data.skipped) == (TAGS, {"unknown/e.jpg": "not looked at"})
    assert any("data.background names emtpy" in note for note in data.notes)


def test_an_ignored_tag_beside_a_class_leaves_the_other_classes_unknown(tmp_path):
    write(scenes.pictures(tmp_path) / "tags.csv", "image,tags\na.jpg,cat;unsure\nb.jpg,dog;empty\nc.jpg,empty\n")
    data = load(tmp_path, background=["empty"], ignore=["unsure"])
    assert tags_of(data, UNKNOWN) == {"a.jpg": ["dog"], "b.jpg": [], "c.jpg": []}
    assert tags_of(data) == {"a.jpg": ["cat"], "b.jpg": ["dog"], "c.jpg": []}
    assert any("Given as empty" in note and "b.jpg" in note for note in data.notes)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"classes": ["dgo", "cat"]}, "names dgo"),
        ({"classes": ["dogs"]}, "did you mean dog?"),
        ({"classes": ["dog"], "ignore": ["Dog"]}, "in both data.classes and data.ignore"),
        ({"ignore": ["dog", "cat", "_background"]}, "not looked at"),
        ({"split": "val"}, "has no splits"),
        ({"group_column": "camera"}, "no table"),
        ({"group_column": "camera", "format": "folders"}, "is for tables"),
        ({"root": "/no/such/folder"}, "does not exist"),
    ],
)
def test_settings_that_do_not_fit_the_data(settings, cause, tmp_path):
    assert cause in refusal(scenes.write_folders(tmp_path), **settings)


def test_paths_that_hold_no_data(tmp_path):
    assert "does not exist" in refusal(tmp_path / "nowhere")
    assert "holds no images" in refusal(tmp_path)
    assert "is not a folder, a table" in refusal(write(tmp_path / "photos.zip", b"PK"))


def test_too_many_classes_are_refused(tmp_path):
    write(tmp_path / "tags.csv", "image,tags\n" + "".join(f"a.jpg,{number}\n" for number in range(50_001)))
    assert "limit of 50,000" in refusal(tmp_path)


def test_the_same_name_is_not_the_same_image_but_the_same_bytes_are(tmp_path):
    picture(tmp_path / "cat" / "1.jpg", like="first")
    picture(tmp_path / "dog" / "1.jpg", like="second")
    picture(tmp_path / "dog" / "other name.jpg", like="first")
    data = load(tmp_path)
    assert tags_of(data, name=str) == {"cat/1.jpg": ["cat", "dog"], "dog/1.jpg": ["dog"]}
    assert data.copies == {"dog/other name.jpg": "cat/1.jpg"}


def test_copies_that_agree_each_keep_their_name_and_share_a_group(tmp_path):
    for name in ("cat/1.jpg", "dog/1.jpg", "cat/2.jpg", "dog/2.jpg"):
        picture(tmp_path / name, like="the same")
    picture(tmp_path / "dog/3.jpg")
    data = load(tmp_path)
    assert tags_of(data) == {"1.jpg": ["cat", "dog"], "2.jpg": ["cat", "dog"], "3.jpg": ["dog"]}
    group = dict(zip(data.images.names, data.tags.group, strict=True))
    assert group["cat/1.jpg"] == group["cat/2.jpg"] != group["dog/3.jpg"]


def test_a_copy_does_not_double_the_true_boxes(tmp_path):
    scenes.write_voc(tmp_path)
    shutil.copy(tmp_path / "JPEGImages/c.jpg", tmp_path / "JPEGImages/z.jpg")
    write(tmp_path / "Annotations/z.xml", scenes.voc_xml([*BOXES["c.jpg"], ("cat", 1, 1, 5, 5)]))
    assert boxes_of(load(tmp_path)) == BOXES | {"c.jpg": [("cat", 1, 1, 5, 5), *BOXES["c.jpg"]]}


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.sampled_from([PRESENT, ABSENT, UNKNOWN]))))
def test_the_surest_statement_about_a_pair_counts(statements):
    rest = np.array([ABSENT, UNKNOWN, ABSENT, UNKNOWN])
    tags = Tags.from_statements("abc", rest, *np.array(statements, np.int64).reshape(-1, 3).T)
    for (image, label), state in np.ndenumerate(tags.states(np.arange(4))):
        assert state == min((s for i, c, s in statements if (i, c) == (image, label)), default=rest[image])


def test_the_summary_tells_what_was_read_and_what_will_hurt(tmp_path, capsys):
    rows = "a.jpg,cat;collar\nb.jpg,cat;collar;dog\nc.jpg,\ngone.jpg,bird\n"
    write(scenes.pictures(tmp_path) / "tags.csv", "image,tags\n" + rows)
    load(tmp_path, shown=True)
    text = capsys.readouterr().err
    for part in (
        "Read 3 images",
        "layout table",
        "3 classes: cat 2, collar 2, dog 1",
        "1 image with none of the classes",
        "1 row with no tag",
        "1 skipped (the file does not exist): gone.jpg",
        "1 class with no image: bird",
        "1 skipped (the annotations do not name it): d.jpg",
        "Fewer than 10 images",
        "cannot tell them apart: cat + collar",
    ):
        assert part in text


def test_names_that_are_nearly_alike_are_pointed_out(tmp_path):
    write(scenes.pictures(tmp_path) / "tags.csv", "image,tags\na.jpg,sea lion\nb.jpg,Sea_lions\nc.jpg,seal\n")
    assert any(note.endswith("different classes: sea lion / Sea_lions.") for note in load(tmp_path).notes)


def test_names_cannot_steer_the_terminal(tmp_path, capsys):
    write(scenes.pictures(tmp_path) / "tags.csv", "image,tags\na.jpg,\x1b[2Jcat\n")
    load(tmp_path, shown=True)
    assert "\x1b" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "name",
    ["my photos", "a,b", "set [1] (new)", "x=1", "Möwen 写真", "it's", "{a}", "${HOME}", "2024", "a:b#c*", "null "],
)
def test_awkward_paths_and_names_arrive_from_the_command_line(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / name / "t.csv", f'"{name}",kind\na.jpg,Möwe (jung)\nb.jpg,1.10\nc.jpg,no\n')
    scenes.pictures(tmp_path / "pictures" / name)
    arguments = [
        f"data.path={name}/t.csv",
        f"data.root=pictures/{name}",
        f"data.image_column={name}",
        f"out={name} run",
    ]
    arguments += ["data.tag_column=kind", "data.classes=[Möwe (jung),1.10]", "data.background=no"]
    job = config.train_job(config.compose_config("train", [cli.as_typed(argument, False) for argument in arguments]))
    listing = job.data.read("train")
    assert (listing.root, job.out) == (tmp_path / "pictures" / name, tmp_path / f"{name} run")
    assert listing.tags.classes == ("1.10", "Möwe (jung)")


@pytest.mark.parametrize(
    ("name", "split", "layout", "protocol", "images", "boxes"),
    [
        ("aquarium", "val", "yolo", "voc", 127, 909),
        ("raccoon", "train", "voc", "voc", 80, 84),
        ("coco50", "val", "coco", "coco", 50, 382),
        ("ilsvrc_det_sample", "val", "ilsvrc", "ilsvrc", 300, 846),
        ("VOCdevkit", "train", "voc", "voc07", 2500, 7843),
    ],
)
def test_public_data(name, split, layout, protocol, images, boxes):
    listing = DataSource(str(public_data(name))).read(split)
    assert (listing.layout, listing.protocol, len(listing.names), len(listing.truth)) == (
        layout,
        protocol,
        images,
        boxes,
    )
