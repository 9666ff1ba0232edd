"""Tables as people save them give the clean table's tags, or a message that names the cause."""

import csv
import tempfile
import unicodedata
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcl_torch.data.cells import as_text
from lcl_torch.data.readers import DataSource
from lcl_torch.structures.tags import UNKNOWN, class_key
from tests.readers import scenes
from tests.readers.scenes import BOXES, TAGS, boxes_of, load, picture, refusal, tags_of, write

ROWS = "a.jpg,cat\nb.jpg,cat;dog\nc.jpg,dog\nd.jpg,\n"
CLEAN = "image,tags\n" + ROWS
WIDE = "image,cat,dog\na.jpg,1,0\nb.jpg,1,1\nc.jpg,0,1\nd.jpg,0,0\n"
FORMS = {
    "semicolons": 'image;tags\na.jpg;cat\nb.jpg;"cat;dog"\nc.jpg;dog\nd.jpg;\n',
    "semicolons with no quotation marks": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "letter case of the header": "IMAGE,Tags\n" + ROWS,
    "other usual headings": "File Name,Label\n" + ROWS,
    "title": "Survey; spring, 2024\n\n" + CLEAN,
    "title like a heading": "Images,\nFile,survey.xlsx\n,\n" + CLEAN,
    "Excel's sep line": "sep=,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaces around cells": ' image , tags \n a.jpg , cat\u00a0\n b.jpg , "cat ; dog" \nc.jpg,dog;\nd.jpg, \n',
    "short row": CLEAN.replace("d.jpg,", "d.jpg"),
    "row per tag": "image,tag\na.jpg,cat\nb.jpg,cat\nc.jpg,dog\n./b.jpg,dog\nb.jpg,dog\nd.jpg,\n",
    "column per tag": "image,tag 1,tag 2\na.jpg,cat,\nb.jpg,dog,cat\nc.jpg,,dog\nd.jpg,,\n",
    "list that runs on": CLEAN.replace(";", ","),
    "lines in a cell": CLEAN.replace("cat;dog", '"cat\ndog"'),
    "spellings of a class": "image,tags\na.jpg,cat\nb.jpg,CAT;dog \nc.jpg,Dog\nd.jpg,_background\n",
    "invisible and full-width letters": CLEAN.replace("c.jpg,dog", "c.jpg,\u200bｄｏｇ"),
    "lists as pandas saves them": """image,tags\na.jpg,['cat']\nb.jpg,"['cat', 'dog']"\nc.jpg,dog\nd.jpg,[]\n""",
    "header repeated": CLEAN.replace("c.jpg", "image,tags\nc.jpg"),
    "no suffixes": CLEAN.replace(".jpg", ""),
    "letter case of names": CLEAN.replace("a.jpg", "A.JPG"),
    "further columns": "n,tags,count,image\n1,cat,1,a.jpg\n2,cat;dog,2,b.jpg\n3,dog,2,c.jpg\n4,,0,d.jpg\n",
    "0/1 columns": WIDE,
    "0/1 as floats": WIDE.replace("0", "0.0").replace("1", "1.0"),
    "0/1 with exponents": WIDE.replace("1", "1.00E+00"),
    "true and false": WIDE.replace("1", "TRUE").replace("0", "False"),
    "no header": ROWS,
    "a heading of its own for the images": "shot,tags\n" + ROWS,
    "and": CLEAN.replace(";", " and "),
    "bars": CLEAN.replace(";", "|"),
    "spaces between tags that also stand alone": CLEAN.replace(";", " "),
    "commas between tags that also stand alone": CLEAN.replace("cat;dog", '"cat, dog"'),
    "lists without quotation marks": 'image,tags\na.jpg,[cat]\nb.jpg,"[cat, dog]"\nc.jpg,[dog]\nd.jpg,[]\n',
    "lists of NumPy and R": """image,tags\na.jpg,"('cat',)"\nb.jpg,['cat' 'dog']\nc.jpg,"c(""dog"")"\nd.jpg,none\n""",
    "1 and -1": WIDE.replace("0", "-1"),
    "crosses": WIDE.replace("1", "x").replace("0", ""),
    "0/1 beside counts": "image,cat,dog,Count,notes\na.jpg,1,0,1,\nb.jpg,1,1,1,hm\nc.jpg,0,1,1,\nd.jpg,0,0,0,\n",
    "0/1 beside pandas' index": ",image,cat,dog\n0,a.jpg,1,0\n1,b.jpg,1,1\n2,c.jpg,0,1\n3,d.jpg,0,0\n",
}
REFUSED = {
    "": "is empty",
    "image,tags\n": "a header but no rows",
    "a.jpg,1,0\n": "has no header",
    "shot,tags\n" + ROWS.replace(".jpg", ""): "set data.image_column to one of shot, tags",
    "image,animal\n" + ROWS: "data.tag_column=NAME",
    "image,count\na.jpg,1\nb.jpg,0\n": "no column of tags among image, count",
    "image,cat,dog\na.jpg,1,0\nb.jpg,1,3\n": "has '3' under dog",
    "image,label,category\na.jpg,cat,pet\n": "set data.tag_column to one of label, category",
    "image,tags\na.jpg,cat\n\n,dog\n": "Row 4 of",
    'image,tags\na.jpg,"cat\nb.jpg,dog\n': "quotation mark that is never closed",
    "image,tags,place\na.jpg,cat,dog,park\n": "more cells than the header",
    'image,tags\na.jpg,cat\nb.jpg,"cat, dog"\n': "data.tag_separator=','",
    'image,label\na.jpg,"[{""x"": 1}]"\n': "nested data under label",
    "image,tags\nx.jpg,cat\n": "data.root=FOLDER",
    "image,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,3,\n": "only some of a box's four numbers",
    "image,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,3,far\n": "'far' under ymax",
    "image,class,xmin,ymin,xmax,ymax\na.jpg,,1,2,3,4\n": "a box but no class",
}


@pytest.fixture
def table(tmp_path):
    scenes.pictures(tmp_path)
    return lambda content, name="tags.csv": write(tmp_path / name, content)


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_the_clean_table(form, table):
    data = load(table(FORMS[form]))
    assert (tags_of(data), data.skipped) == (TAGS, {})
    assert data.tags.fingerprint() == load(table(CLEAN)).tags.fingerprint()


@pytest.mark.parametrize("content", REFUSED, ids=REFUSED.values())
def test_refusals_name_the_cause(content, table):
    assert REFUSED[content] in refusal(table(content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(encoding, table):
    file = table("image;tags\na.jpg;Möwe\n".encode(encoding))
    assert "is not UTF-8 text" in refusal(file)
    assert load(file, encoding=encoding).tags.classes == ("Möwe",)
    assert "unknown encoding" in refusal(file, encoding="ansi-ish")


def save_workbook(file, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file


def test_workbooks(tmp_path):
    rows = [
        ["Survey"],
        [],
        [None, "Image", "Tags"],
        *([None, name, ";".join(tags) or None] for name, tags in TAGS.items()),
    ]
    save_workbook(scenes.pictures(tmp_path) / "tags.xlsx", about=[["Made in spring"]], data=rows)
    assert tags_of(load(tmp_path)) == TAGS
    wide = [["image", "cat", 7], ["a.jpg", True, 0], ["b.jpg", 0, 1.0]]
    assert tags_of(load(save_workbook(tmp_path / "wide.xlsx", data=wide))) == {"a.jpg": ["cat"], "b.jpg": ["7"]}
    assert "several sheets (one, two)" in refusal(save_workbook(tmp_path / "two.xlsx", one=rows, two=rows))
    assert "broken.xlsx is not a table" in refusal(write(tmp_path / "broken.xlsx", CLEAN))


@pytest.mark.parametrize(
    "prefix", ["photos\\", ".\\photos\\", "C:\\Users\\me\\photos\\", "/home/me/set/photos/", "", None]
)
def test_paths_from_other_machines(prefix, tmp_path):
    scenes.pictures(tmp_path / "photos")
    prefix = f"{tmp_path}/photos/" if prefix is None else prefix
    data = load(write(tmp_path / "tags.csv", "image,tags\n" + "".join(prefix + row for row in ROWS.splitlines(True))))
    assert tags_of(data, name=str) == {f"photos/{name}": tags for name, tags in TAGS.items()}


def test_a_missing_image_is_never_replaced_by_its_namesake(tmp_path):
    picture(tmp_path / "cats" / "1.jpg")
    assert "does not exist" in refusal(write(tmp_path / "tags.csv", "image,tags\ndogs/1.jpg,dog\n"))
    data = load(write(tmp_path / "tags.csv", "image,tags\nD:/dogs/1.jpg,dog\nD:/cats/1.jpg,cat\n"))
    assert (tags_of(data), list(data.skipped)) == ({"1.jpg": ["cat"]}, ["D:/dogs/1.jpg"])
    picture(tmp_path / "dogs" / "1.jpg", like="another")
    assert "any of cats/1.jpg, dogs/1.jpg" in refusal(write(tmp_path / "tags.csv", "image,tags\n1.jpg,dog\n"))


def test_accents_as_macos_stores_them(tmp_path):
    apart = unicodedata.normalize("NFD", "Möwe")
    picture(tmp_path / f"{apart}.jpg")
    picture(tmp_path / "b.jpg")
    data = load(write(tmp_path / "tags.csv", f"image,tags\nMöwe.jpg,{apart}\nb.jpg,Möwe\n"))
    assert (data.tags.classes, len(data.images)) == (("Möwe",), 2)


def test_settings_map_other_columns(tmp_path):
    rows = "".join(f"{row.replace(';', '|')},x\n" for row in ROWS.splitlines())
    file = write(tmp_path / "sheets" / "survey.csv", "Bild,Tierart,tags\n" + rows)
    settings = {"root": scenes.pictures(tmp_path / "photos"), "image_column": "bild", "tag_separator": "|"}
    assert tags_of(load(file, tag_column="Tierart", **settings), name=str) == TAGS
    assert "no column Art: set data.tag_column to one of Bild, Tierart, tags" in refusal(
        file, tag_column="Art", **settings
    )


def test_counts_are_classes_only_when_named(table):
    file = table("image,cat,dog,site\na.jpg,2,0,x\nb.jpg,1,3,y\nc.jpg,0,1,x\nd.jpg,0,0,z\n")
    assert "Row 2 of" in refusal(file)
    assert tags_of(load(file, classes=["cat", "dog"])) == TAGS


def test_an_empty_cell_among_zeros_is_unknown(table):
    data = load(table("image,cat,dog\na.jpg,1,\nb.jpg,0,1\nc.jpg,?,0\nd.jpg,,\n"))
    assert tags_of(data, UNKNOWN) == {"a.jpg": ["dog"], "b.jpg": [], "c.jpg": ["cat"]}
    assert data.skipped == {"d.jpg": "not looked at"}


def test_an_image_that_is_not_listed_is_not_a_negative(table):
    assert tags_of(load(table("image,tags\na.jpg,cat\n"))) == {"a.jpg": ["cat"]}


def test_a_name_with_a_comma_is_one_class(table):
    data = load(table('image,tags\na.jpg,"tench, Tinca tinca"\n'))
    assert data.tags.classes == ("tench, Tinca tinca",)
    assert any("data.tag_separator" in note for note in data.notes)


def test_a_long_table_whose_rows_widen_late(table):
    data = load(table("image,tags\n" + "a.jpg,cat\nd.jpg\n" * 400 + "b.jpg,cat,dog\n" + "c.jpg,dog\n" * 400))
    assert tags_of(data) == TAGS
    assert "Row 802 of" in refusal(table("image,tags\n" + "a.jpg,cat\n\n" * 400 + ",dog\n"))


def test_a_column_of_splits(table):
    file = table("image,tags,Split\na.jpg,cat,train\nb.jpg,dog,Valid\nc.jpg,dog,Train\n")
    assert tags_of(load(file)) == {"a.jpg": ["cat"], "c.jpg": ["dog"]}
    assert tags_of(load(file, "val")) == {"b.jpg": ["dog"]}
    assert len(load(file, split="all").images) == 3
    assert "not read: trian" in load(table("image,tags,split\na.jpg,cat,train\nb.jpg,dog,trian\n")).notes[0]


def groups_of(data):
    names = [scenes.short(name)[0] for name in data.images.names]
    return sorted(
        "".join(sorted(n for n, g in zip(names, data.tags.group, strict=True) if g == own))
        for own in set(data.tags.group)
    )


def test_groups(table, tmp_path):
    text = "image,cat,camera\na.jpg,1,North\nb.jpg,0,\nc.jpg,0,north \nd.jpg,1,\n"
    data = load(table(text), group_column="Camera")
    assert groups_of(data) == ["ac", "b", "d"]
    assert (
        data.tags.fingerprint()
        == load(table(text.lower().replace("north", "1")), group_column="camera").tags.fingerprint()
    )
    picture(tmp_path / "e.jpg", like="b.jpg")
    assert groups_of(load(table(text + "e.jpg,0,north\n"), group_column="camera")) == ["abce", "d"]
    assert "give a.jpg different groups" in refusal(table(text + "a.jpg,1,south\n"), group_column="camera")
    assert "set data.group_column to one of" in refusal(table(text), group_column="lot")


def test_a_row_for_each_box_as_tensorflow_and_excel_write_it(table):
    rows = [f"{name};40;20;{';'.join(map(str, box))},0" for name, boxes in BOXES.items() for box in boxes]
    text = "\n".join(["filename;width;height;class;xmin;ymin;xmax;ymax", *rows, "d.jpg;40;20"])
    assert boxes_of(load(table(text))) == BOXES


@pytest.mark.parametrize("numbers", ["2;4,0;12,000;14", "2E+00;4.0;12;14", "0.05;0.2;0.3;0.7"])
def test_numbers_of_a_box(numbers, table):
    assert boxes_of(load(table(f"image;class;XMin;YMin;XMax;YMax\na.jpg;cat;{numbers}"))) == {"a.jpg": BOXES["a.jpg"]}


NAMES = st.text(st.sampled_from("abÄ =+-@'\".\t"), min_size=1, max_size=5).filter(
    lambda s: s.strip() == s and s[0] != "'"
)


@given(st.lists(st.lists(NAMES, max_size=3), min_size=1, max_size=6), st.sampled_from(",;\t"), st.booleans())
def test_what_a_csv_writer_wrote_is_read_back(tags, delimiter, quote_all):
    with tempfile.TemporaryDirectory() as folder:
        with (Path(folder) / "tags.csv").open("w", newline="", encoding="utf-8") as lines:
            writer = csv.writer(lines, delimiter=delimiter, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
            writer.writerow(["image", "tags"])
            writer.writerows([as_text(f"-{row}.jpg"), as_text(";".join(own))] for row, own in enumerate(tags))
        listing = DataSource(folder).read("train")
    found = {(listing.names[image], class_key(listing.tags.classes[label])) for image, label in listing.tags.pairs}
    assert found == {(f"-{row}.jpg", class_key(name)) for row, own in enumerate(tags) for name in own}
