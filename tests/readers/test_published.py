"""Data sets as they are published are read rightly, or refused with a setting that then works."""

import json
import re

import pytest

from tests.readers.scenes import lay_out, load, reading_of, refusal

PAIR = "train/a.jpg train/b.jpg test/a.jpg test/c.jpg"
READ_PAIR = "train/a.jpg=cat train/b.jpg=dog"
FLAT, READ_FLAT = "a.jpg b.jpg", "a.jpg=cat b.jpg=dog"
LISTED, READ_LISTED = "images/a.jpg images/b.jpg images/c.jpg", "images/a.jpg=cat images/b.jpg=dog"
STUDIO = '"Annotation Id","Annotator","Choice","created_at","id","image","lead_time"\n'


def lines(*records):
    return "\n".join(map(json.dumps, records))


def labelme(image, **content):
    return {"version": "5.4.1", "flags": {}, "shapes": [], "imagePath": image} | content


def table(*rows):
    """One that gives a.jpg a cat and b.jpg a dog, and c.jpg nothing to train on."""
    return f"{FLAT} c.jpg", {"labels.csv": "\n".join(rows)}, READ_FLAT


def in_splits(train, other):
    images = f"{train}/cat/1.jpg {train}/dog/1.jpg {other}/cat/1.jpg {other}/dog/2.jpg"
    return images, {}, f"{train}/cat/1.jpg=cat {train}/dog/1.jpg=dog"


# The images, the other files, and what training reads.
READ = {
    "training_set": in_splits("training_set", "test_set"),
    "dev": in_splits("Train", "dev"),
    "eval": in_splits("train_images", "eval"),
    "doubled folders": in_splits("seg_train/seg_train", "seg_test/seg_test"),
    "the set's name in the splits'": in_splits("archive/pets_train", "archive/pets_test"),
    "splits under images": in_splits("images/TrainData", "images/ValidationData"),
    "trainval": in_splits("trainval", "test"),
    "a flat test folder": ("train/cat/1.jpg train/dog/1.jpg test1/1.jpg pred/1.jpg", {}, in_splits("train", "")[2]),
    "splits in classes": (
        "cat/train/1.jpg cat/test/1.jpg dog/train/1.jpg",
        {},
        "cat/train/1.jpg=cat dog/train/1.jpg=dog",
    ),
    "the vehicle in a split": (
        "train/train/1.jpg train/bus/1.jpg val/train/1.jpg",
        {},
        "train/bus/1.jpg=bus train/train/1.jpg=train",
    ),
    "empty images beside the splits": (
        "train/cat/1.jpg val/cat/1.jpg negatives/1.jpg",
        {},
        "negatives/1.jpg= train/cat/1.jpg=cat",
    ),
    "days in classes": (
        "cat/2024-05-01/1.jpg dog/2024-05-01/1.jpg",
        {},
        "cat/2024-05-01/1.jpg=cat dog/2024-05-01/1.jpg=dog",
    ),
    "images and masks in classes": (
        "cat/images/1.png !cat/masks/1.png dog/images/1.png !dog/masks/1.png",
        {},
        "cat/images/1.png=cat dog/images/1.png=dog",
    ),
    "masks beside their images": ("cat/1.png !cat/1_mask.png dog/2.jpg !dog/2.png", {}, "cat/1.png=cat dog/2.jpg=dog"),
    "masks under any name": ("cat/1.jpg dog/2.jpg !truth/1.png !truth/2.png", {}, "cat/1.jpg=cat dog/2.jpg=dog"),
    "a class called mask": ("mask/1.png helmet/1.png", {}, "helmet/1.png=helmet mask/1.png=mask"),
    "only normal images for training": (
        "train/ok/1.png test/ok/1.png test/ko/1.png !ground_truth/ko/1.png",
        {},
        "test/ko/1.png=ko test/ok/1.png= train/ok/1.png=",
    ),
    "numbered folders and their names": (
        "1/a.jpg 2/b.jpg",
        {"cat_to_name.json": {"1": "cat", "2": "dog"}},
        "1/a.jpg=cat 2/b.jpg=dog",
    ),
    "Kaggle": (
        PAIR,
        {"train.csv": "id,breed\na,cat\nb,dog", "test.csv": "id\na\nc", "sample_submission.csv": "id,breed\na,x\nc,x"},
        READ_PAIR,
    ),
    "Kaggle with a map of numbers": (
        "train_images/a.jpg train_images/b.jpg test_images/c.jpg",
        {"train.csv": "image_id,label\na.jpg,0\nb.jpg,1", "label_num_to_name_map.json": {"0": "cat", "1": "dog"}},
        "train_images/a.jpg=cat train_images/b.jpg=dog",
    ),
    "Kaggle with ids parted by spaces": (
        PAIR,
        {"train.csv": "id,attribute_ids\na,3 7\nb,7 9", "labels.csv": "attribute_id,name\n3,cat\n7,dog\n9,owl"},
        "train/a.jpg=cat+dog train/b.jpg=dog+owl",
    ),
    "a table in a wrapper": (
        "set/a.jpg set/b.jpg",
        {"set/survey.csv": "file,species\na.jpg,cat\nb.jpg,dog"},
        "set/a.jpg=cat set/b.jpg=dog",
    ),
    "a table in a folder of its own": (
        LISTED,
        {"annotations/all.csv": "image,label\na.jpg,cat\nb.jpg,dog"},
        READ_LISTED,
    ),
    "bars and No Finding": (
        "images_001/images/a.png images_002/images/b.png",
        {"Data_Entry.csv": "Image Index,Finding Labels,Patient ID\na.png,Mass|Nodule,1\nb.png,No Finding,2"},
        "images_001/images/a.png=Mass+Nodule images_002/images/b.png=",
    ),
    "a table across stations": (
        "north/1.jpg north/2.jpg south/1.jpg south/2.jpg",
        {"survey.csv": "File,RelativePath,Species\n1.jpg,north,cat\n2.jpg,north,dog\n1.jpg,south,dog\n2.jpg,south,cat"},
        "north/1.jpg=cat north/2.jpg=dog south/1.jpg=dog south/2.jpg=cat",
    ),
    "captions beside class folders": (
        "cat/a.jpg dog/b.jpg",
        {"metadata.csv": "file_name,text\ncat/a.jpg,A cat\ndog/b.jpg,A dog"},
        "cat/a.jpg=cat dog/b.jpg=dog",
    ),
    "metadata.jsonl": (
        PAIR,
        {
            "train/metadata.jsonl": lines(
                {"file_name": "a.jpg", "labels": ["cat"]}, {"file_name": "b.jpg", "labels": ["dog"]}
            )
        },
        READ_PAIR,
    ),
    "metadata.jsonl with objects": (
        FLAT,
        {
            "metadata.jsonl": lines(
                {"file_name": "a.jpg", "objects": {"bbox": [[2, 4, 9, 9]], "categories": ["cat"]}},
                {"file_name": "b.jpg", "objects": {"bbox": [], "categories": []}},
            )
        },
        "a.jpg=cat b.jpg=",
    ),
    "one metadata.csv for all splits": (
        PAIR,
        {"metadata.csv": "file_name,label\ntrain/a.jpg,cat\ntrain/b.jpg,dog\ntest/a.jpg,cat"},
        READ_PAIR,
    ),
    "JSON by name": (FLAT, {"labels.json": {"a.jpg": "cat", "b.jpg": ["dog"]}}, READ_FLAT),
    "Create ML": (
        "a.jpg",
        {
            "_annotations.createml.json": [
                {
                    "image": "a.jpg",
                    "annotations": [{"label": "cat", "coordinates": {"x": 7, "y": 9, "width": 10, "height": 10}}],
                }
            ]
        },
        "a.jpg=cat",
    ),
    "Open Images": (
        FLAT,
        {
            "train-annotations-human-imagelabels.csv": "ImageID,Source,LabelName,Confidence\n"
            "a,verification,/m/01yrx,1\na,verification,/m/0bt9lr,0\nb,verification,/m/0bt9lr,1.0",
            "class-descriptions.csv": "/m/01yrx;cat;\n/m/0bt9lr;dog;",
        },
        READ_FLAT,
    ),
    "a flag for validation": (
        FLAT + " c.jpg",
        {"tags.csv": "fname,labels,is_valid\na.jpg,cat,False\nb.jpg,dog,False\nc.jpg,dog,True"},
        READ_FLAT,
    ),
    "the same names in two splits": (
        PAIR,
        {"tags.csv": "image,tags,set\na.jpg,cat,train\nb.jpg,dog,\na.jpg,dog,test"},
        READ_PAIR,
    ),
    "a label and its name": (FLAT, {"tags.csv": "image,label,class_name\na.jpg,0,cat\nb.jpg,1,dog"}, READ_FLAT),
    "names that share a word": (
        FLAT + " c.jpg",
        {"tags.csv": "image,tags\na.jpg,red fox\nb.jpg,red deer\nc.jpg,owl"},
        "a.jpg=red fox b.jpg=red deer c.jpg=owl",
    ),
    "unknown and errors": (
        FLAT + " c.jpg d.jpg e.jpg",
        {"tags.csv": "image,tags\na.jpg,cat\nb.jpg,dog\nc.jpg,#N/A\nd.jpg,-1\ne.jpg,?"},
        READ_FLAT,
    ),
    "a row for every pair": (FLAT, {"tags.csv": "image,class,y\na,cat,1\na,dog,0\nb,cat,0\nb,dog,1"}, READ_FLAT),
    "words for the folders": (
        "x/a.jpg y/b.jpg",
        {"all.csv": "file,species\na.jpg,cat\nb.jpg,dog"},
        "x/a.jpg=cat y/b.jpg=dog",
    ),
    "one split with a name of its own": in_splits("pets_train", "test"),
    "VOC objects with no box": (
        "a.jpg",
        {"a.xml": "<annotation><object><name>cat</name></object></annotation>"},
        "a.jpg=cat",
    ),
    "Caffe's lists": (
        LISTED,
        {"train.txt": "a.jpg 0\nb.jpg 1", "val.txt": "c.jpg 0", "classes.txt": "cat\ndog"},
        READ_LISTED,
    ),
    "lists of a split": (
        "images/cat/1.jpg images/cat/2.jpg images/dog/3.jpg images/dog/4.jpg",
        {"meta/train.txt": "cat/1\ndog/3", "meta/test.txt": "cat/2\ndog/4", "meta/classes.txt": "cat\ndog"}
        | {
            "meta/train.json": {"cat": ["cat/1"], "dog": ["dog/3"]},
            "meta/test.json": {"cat": ["cat/2"], "dog": ["dog/4"]},
        },
        "images/cat/1.jpg=cat images/dog/3.jpg=dog",
    ),
    "CUB": (
        LISTED,
        {"images.txt": "1 a.jpg\n2 b.jpg\n3 c.jpg", "image_class_labels.txt": "1 1\n2 2\n3 2"}
        | {"classes.txt": "1 cat\n2 dog", "train_test_split.txt": "1 1\n2 1\n3 0"},
        READ_LISTED,
    ),
    "VOC's class lists alone": (
        "JPEGImages/a.jpg JPEGImages/b.jpg",
        {"ImageSets/Main/sea_lion_train.txt": "a  1\nb -1", "ImageSets/Main/dog_train.txt": "a -1\nb  0"},
        "JPEGImages/a.jpg=sea_lion JPEGImages/b.jpg=dog",
    ),
    "a CVAT project": (
        "images/Train/a.jpg images/Test/a.jpg",
        {
            "annotations.xml": '<annotations><image name="a.jpg" subset="Train"><tag label="cat"/>'
            '</image><image name="a.jpg" subset="Test"><tag label="dog"/></image></annotations>'
        },
        "images/Train/a.jpg=cat",
    ),
    "CVAT's frames": (
        "images/frame_000000.PNG images/frame_000001.PNG",
        {
            "annotations.xml": "<annotations><version>1.1</version><meta><task><size>2</size>"
            '<stop_frame>1</stop_frame></task></meta><track label="cat"><points frame="0" outside="0" points="1,1"/>'
            '<points frame="1" outside="1" points="1,1"/></track></annotations>'
        },
        "images/frame_000000.PNG=cat images/frame_000001.PNG=",
    ),
    "CVAT's YOLO subsets": (
        "obj_train_data/a.jpg obj_valid_data/b.jpg",
        {"obj.names": "cat", "obj_train_data/a.txt": "0 .5 .5 .2 .2", "obj_valid_data/b.txt": "0 .5 .5 .2 .2"},
        "obj_train_data/a.jpg=cat",
    ),
    "encoded names of YOLO labels": (
        "images/été.jpg images/b.jpg",
        {
            "classes.txt": "cat\ndog",
            "labels/%C3%A9t%C3%A9.txt": "0 .5 .5 .2 .2",
            "labels/0a1b2c3d-b.txt": "1 .5 .5 .2 .2",
        },
        "images/b.jpg=dog images/été.jpg=cat",
    ),
    "garbled names of YOLO labels": (
        "images/forêt.jpg",
        {"classes.txt": "cat", "labels/forÃªt.txt": "0 .5 .5 .2 .2"},
        "images/forêt.jpg=cat",
    ),
    "metadata.csv further down": (
        "data/train/a.jpg data/test/b.jpg assets/logo.png",
        {
            "data/train/metadata.csv": "file_name,label\na.jpg,cat",
            "data/test/metadata.csv": "file_name,label\nb.jpg,dog",
        },
        "data/train/a.jpg=cat",
    ),
    "the truth beside other tables": (
        FLAT,
        {"GroundTruth.csv": "image,cat,dog\na,1.0,0.0\nb,0.0,1.0", "Metadata.csv": "image,age\na,3\nb,4"},
        READ_FLAT,
    ),
    "choices in a plain table": (
        FLAT,
        {
            "export.csv": "image,choice\n/data/upload/1/0a1b2c3d-a.jpg,cat\n"
            '/data/upload/1/0a1b2c3e-b.jpg,"{""choices"": [""dog""]}"'
        },
        READ_FLAT,
    ),
    "LabelMe in a folder of its own": (
        LISTED,
        {
            "labels/a.json": labelme("..\\images\\a.jpg", flags={"cat": True, "dog": False}),
            "labels/b.json": labelme("C:\\old\\b.jpg", shapes=[{"label": "dog", "points": [[1, 1], [9, 9]]}]),
        },
        READ_LISTED,
    ),
    "Label Studio's CSV": (
        FLAT + " c.jpg",
        {
            "project-1.csv": STUDIO + "1,1,cat,2024,1,/data/upload/1/0a1b2c3d-a.jpg,2\n"
            '2,1,"{""choices"":[""cat"",""dog""]}",2024,2,/data/upload/1/0a1b2c3e-b.jpg,2\n,,,,3,/data/upload/1/0a1b2c3f-c.jpg,'
        },
        "a.jpg=cat b.jpg=cat+dog",
    ),
    "JSON-MIN with a taxonomy": (
        FLAT,
        {
            "min.json": [
                {"image": "a.jpg", "kind": [{"taxonomy": [["pet", "cat"]]}], "annotator": 1, "annotation_id": 1},
                {"image": "b.jpg", "annotator": 1, "annotation_id": 2},
            ]
        },
        "a.jpg=cat b.jpg=",
    ),
    "JSON-MIN with no bookkeeping": (
        "a.jpg",
        {
            "min.json": [
                {"image": "a.jpg", "label": [{"x": 1, "y": 1, "width": 9, "height": 9, "rectanglelabels": ["cat"]}]}
            ]
        },
        "a.jpg=cat",
    ),
    "crops and weeds": ("crops/1.jpg weeds/1.jpg", {}, "crops/1.jpg=crops weeds/1.jpg=weeds"),
    "a column of sightings": table("image,species,detected", "a.jpg,cat,yes", "a.jpg,dog,no", "b.jpg,dog,yes"),
    "absence in words": table("image,label,status", "a.jpg,cat,present", "a.jpg,dog,not present", "b.jpg,dog,present"),
    "a class and its label": table("image,class,label", "a.jpg,cat,1", "a.jpg,dog,0", "b.jpg,dog,1"),
    "probabilities": table("image,label,probability", "a.jpg,cat,1", "a.jpg,dog,0", "b.jpg,dog,0.9"),
    "absence among boxes": table(
        "image,class,confidence,x1,y1,x2,y2", "a.jpg,cat,1,1,1,9,9", "a.jpg,dog,0,,,,", "b.jpg,dog,1,1,1,9,9"
    ),
    "an error among boxes": table(
        "image,class,x1,y1,x2,y2", "a.jpg,cat,1,1,9,9", "b.jpg,dog,1,1,9,9", "c.jpg,#N/A,,,,"
    ),
    "other programs' errors": table("image,label", "a.jpg,cat", "b.jpg,dog", "c.jpg,<NA>", "c.jpg,Err:502"),
    "splits under any heading": table("image,label,use", "a.jpg,cat,train", "b.jpg,dog,train", "c.jpg,dog,test"),
    "a split of NA": table("image,label,split", "a.jpg,cat,NA", "b.jpg,dog,train", "c.jpg,dog,val"),
    "marks for the hold-out": table("image,label,holdout", "a.jpg,cat,", "b.jpg,dog,", "c.jpg,dog,x"),
    "classes named like other columns": (
        FLAT,
        {"labels.csv": "image,M,N,folder\na.jpg,1,1,0\nb.jpg,0,0,1"},
        "a.jpg=M+N b.jpg=folder",
    ),
    "species that share words": (
        "a.jpg b.jpg c.jpg",
        {"labels.csv": "image,species\na.jpg,Anas\nb.jpg,Anas acuta\nc.jpg,Anas crecca"},
        "a.jpg=Anas b.jpg=Anas acuta c.jpg=Anas crecca",
    ),
    "JSON by class": (FLAT, {"labels.json": {"cat": ["a.jpg"], "dog": ["b.jpg"]}}, READ_FLAT),
    "a devkit with code beside its data": (
        "kit/VOC2007/JPEGImages/a.jpg",
        {
            "kit/VOC2007/Annotations/a.xml": "<annotation><object><name>cat</name></object></annotation>",
            "kit/code/a.m": "",
        },
        "kit/VOC2007/JPEGImages/a.jpg=cat",
    ),
    "LabelMe's XML": (
        "a.jpg",
        {
            "a.xml": "<annotation><object><name>cat</name><polygon><pt><x>1</x><y>1</y></pt><pt><x>9</x><y>9</y></pt>"
            "</polygon></object><object><name>dog</name><deleted>1</deleted></object></annotation>"
        },
        "a.jpg=cat",
    ),
    "subsets that are not splits": (
        "images/day/a.jpg images/night/a.jpg",
        {
            "annotations.xml": '<annotations><image name="a.jpg" subset="day"><tag label="cat"/></image>'
            '<image name="a.jpg" subset="night"><tag label="dog"/></image></annotations>'
        },
        "images/day/a.jpg=cat images/night/a.jpg=dog",
    ),
    "a tree of keywords": (
        "a.jpg",
        {
            "a.xmp": '<x xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:subject><li>pet</li></dc:subject>'
            "<hierarchicalSubject><li>pet|cat</li></hierarchicalSubject></x>"
        },
        "a.jpg=cat",
    ),
}

STATIONS = "north/cat/1.jpg north/dog/1.jpg south/cat/1.jpg"
# The images, the other files, and for each setting that the refusal names, the classes that it gives.
DOUBTFUL = {
    "stations": (STATIONS, {}, {"class_level=1": "north south", "class_level=2": "cat dog"}),
    "kinds": (
        "pet/cat/1.jpg pet/dog/1.jpg car/1.jpg",
        {},
        {"class_level=1": "car pet", "class_level=-1": "car cat dog"},
    ),
    "cards": ("north/DCIM/100RECNX/1.jpg south/DCIM/100RECNX/1.jpg", {}, {"format=folders": "north south"}),
    "masks under any name": ("cat/1.jpg dog/2.jpg !drawn/x.png", {}, {"ignore=[drawn]": "cat dog"}),
    "batches that are partly annotated": (
        "x/a.jpg x/b.jpg y/c.jpg",
        {"x/a.json": labelme("a.jpg", flags={"cat": True})},
        {"format=folders": "x y", "format=labelme": "cat"},
    ),
    "a denial": ("cracked/1.jpg uncracked/1.jpg", {}, {"background=[uncracked]": "cracked"}),
    "a denial in one word": ("Dent/1.jpg NoDent/1.jpg", {}, {"background=[NoDent]": "Dent"}),
    "healthy plants": ("Apple___healthy/1.jpg rust/1.jpg", {}, {"background=[Apple___healthy]": "rust"}),
    "a column that may mean absent": (
        FLAT,
        {"tags.csv": "image,label,checked\na.jpg,cat,1\na.jpg,dog,0\nb.jpg,cat,0"},
        {"presence_column=checked": "cat", "presence_column=none": "cat dog"},
    ),
    "words added to a tag": (
        FLAT + " c.jpg",
        {"tags.csv": "image,tags\na.jpg,scab\nb.jpg,scab rust\nc.jpg,scab spot"},
        {"tag_separator=' '": "rust scab spot"},
    ),
    "attributes with nothing in them": (
        FLAT,
        {"via.json": [{"filename": f, "attributes": {}} for f in FLAT.split()]},
        {},
    ),
    "cameras": ("cam1/1.jpg cam2/1.jpg", {}, {"format=folders": "cam1 cam2"}),
    "the vehicle": (
        "bus/1.jpg train/1.jpg test/1.jpg",
        {},
        {"ignore=[test]": "bus train", "class_level=1": "bus test train"},
    ),
    "thumbnails": ("cat/1.jpg dog/2.jpg thumbnails/1.jpg", {}, {"ignore=[thumbnails]": "cat dog"}),
    "masks and no class": ("images/1.jpg !masks/1.png", {}, {"format=folders": "images"}),
    "1 and -1": (FLAT, {"tags.csv": "image,label\na.jpg,-1\nb.jpg,1"}, {"background=[-1]": "1"}),
    "a table in each station": (
        "north/1.jpg north/2.jpg south/3.jpg",
        {"north/seen.csv": "file,species\n1.jpg,cat\n2.jpg,dog", "south/seen.csv": "file,species\n3.jpg,cat"},
        {"format=folders": "north south"},
    ),
    "healthy": ("healthy/1.jpg rust/1.jpg", {}, {"background=[healthy]": "rust", "background=[]": "healthy rust"}),
    "0 and 1": (FLAT, {"tags.csv": "image,label\na.jpg,0\nb.jpg,1.0"}, {"background=[0]": "1", "background=[]": "0 1"}),
    "combined folders": (
        "cat/1.jpg dog/1.jpg cat_dog/1.jpg",
        {},
        {"tag_separator=_": "cat dog", "tag_separator=';'": "cat cat_dog dog"},
    ),
    "combined words": (
        FLAT + " c.jpg",
        {"tags.csv": "image,tags\na.jpg,haze wood\nb.jpg,sun wood lake\nc.jpg,sun wood"},
        {"tag_separator=' '": "haze lake sun wood"},
    ),
    "remarks": (
        FLAT,
        {"tags.csv": "image,tags,\na.jpg,cat,odd\nb.jpg,dog,"},
        {"tag_column=tags": "cat dog", "tag_separator=';'": "cat dog odd"},
    ),
    "a fold": (
        FLAT,
        {"tags.csv": "image,cat,fold\na.jpg,1,1\nb.jpg,0,1"},
        {"classes=[cat,fold]": "cat fold"},
    ),
    "classes in file names": (
        "train/cat.1.jpg train/cat.2.jpg train/dog.1.jpg train/dog.2.jpg test/1.jpg",
        {},
        {"format=file_names": "cat dog"},
    ),
    "finer tags than folders": (
        "pet/1.jpg pet/2.jpg wild/3.jpg",
        {"meta.csv": "image,species\n1.jpg,cat\n2.jpg,dog\n3.jpg,fox"},
        {"format=folders": "pet wild", "format=table": "cat dog fox"},
    ),
    "unknown label files": (
        "image_2/1.png image_2/2.png",
        {"label_2/1.txt": "Car 0 0", "label_2/2.txt": ""},
        {"format=folders": "image_2"},
    ),
    "an empty table": ("train/a.jpg train/b.jpg", {"train/metadata.csv": ""}, {}),
    "labels for MATLAB": ("jpg/1.jpg jpg/2.jpg", {"imagelabels.mat": b"MATLAB"}, {"format=folders": "jpg"}),
    "another tool's JSON": (
        "shots/a.jpg shots/b.jpg",
        {"via.json": {"a.jpg1": {"filename": "a.jpg", "regions": [{}]}}},
        {},
    ),
}


@pytest.mark.parametrize("name", READ)
def test_read_as_published(name, tmp_path):
    images, files, reading = READ[name]
    assert reading_of(load(lay_out(tmp_path, images, files))) == reading


@pytest.mark.parametrize("name", [name for name, (_, files, _) in READ.items() if files])
def test_as_windows_saves_it(name, tmp_path):
    images, files, reading = READ[name]
    texts = {file: text if isinstance(text, str) else json.dumps(text, indent=1) for file, text in files.items()}
    saved = {file: "\ufeff" + (text + "\n\n").replace("\n", "\r\n") for file, text in texts.items()}
    assert reading_of(load(lay_out(tmp_path, images, saved))) == reading


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubt_is_refused_with_settings_that_work(name, tmp_path):
    images, files, ways = DOUBTFUL[name]
    message = refusal(lay_out(tmp_path, images, files))
    assert re.search(r"data\.[a-z_]+", message)
    for way, classes in ways.items():
        assert f"data.{way}" in message
        setting, _, value = way.partition("=")
        value = (
            re.findall(r"[\w-]+", value) if value[0] == "[" else int(value) if value[-1].isdigit() else value.strip("'")
        )
        assert load(tmp_path, **{setting: value}).tags.classes == tuple(classes.split())
