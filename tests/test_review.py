import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml

import lcl_torch
from lcl_torch.outputs.review.order import review_order
from lcl_torch.outputs.review.page import _command, write_review
from lcl_torch.structures.tags import Tags
from tests.conftest import TINY_BACKBONE, TINY_PROPOSALS
from tests.outputs_support import found
from tests.test_report import MARKUP, browser, results_of  # noqa: F401 (a fixture)

QUICK = {"detector": "none", "audit": "none", **TINY_BACKBONE, **TINY_PROPOSALS}


class Editor:
    """The page, driven in the pixels of its image."""

    def __init__(self, tab, file):
        self.tab, self.problems = tab, []
        tab.on("console", lambda message: self.problems.append(message.text))
        tab.on("pageerror", lambda error: self.problems.append(error))
        tab.goto(file.as_uri())

    def place(self, x, y):
        self.tab.locator("#well").scroll_into_view_if_needed()
        script = "([x, y]) => (p => [p.x, p.y])(new DOMPoint(x, y).matrixTransform(canvas.getScreenCTM()))"
        return self.tab.evaluate(script, [x, y])

    def click(self, x, y):
        self.tab.mouse.click(*self.place(x, y))

    def drag(self, x0, y0, x1, y1):
        self.tab.mouse.move(*self.place(x0, y0))
        self.tab.mouse.down()
        self.tab.mouse.move(*self.place(x1, y1), steps=2)
        self.tab.mouse.up()

    def press(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)

    def save(self, folder):
        with self.tab.expect_download() as download:
            self.tab.click("#save")
        download.value.save_as(file := folder / download.value.suggested_filename)
        assert self.problems == []
        return json.loads(file.read_bytes())


@pytest.fixture
def open_page(browser):  # noqa: F811
    with browser.new_context(offline=True) as context:
        yield lambda file: Editor(context.new_page(), file)


@pytest.fixture
def editor(open_page, tmp_path):
    """Each image is 320 × 240, with the box 100, 60, 220, 180."""
    proposals = np.array([[10, 190, 40, 230], [5, 185, 60, 235], [300, 0, 320, 20]])
    results = replace(results_of(tmp_path, ["zebra", MARKUP], 2), proposals=lambda _: proposals)
    results.data.images.digests.extend("abcd")
    results.data.images.names[0] = f"{tmp_path}/secret.jpg"
    results.config.update(out=str(tmp_path / "run"), data={"path": str(tmp_path)})
    write_review(results, tmp_path / "review.html")
    return open_page(tmp_path / "review.html")


def boxes_in(saved):
    return np.array([[own["category_id"], *own["bbox"]] for own in saved["annotations"]])


def test_boxes_are_moved_resized_added_relabelled_and_kept_over_a_reload(editor, tmp_path):
    editor.click(150, 100)
    editor.drag(150, 100, 170, 110)
    editor.drag(240, 190, 260, 200)  # the bottom right handle
    editor.drag(80, 50, 20, 10)
    editor.press("2")
    editor.click(20, 200)
    editor.press("n", "Enter")
    editor.drag(10, 10, 50, 50)  # in an image that is not accepted
    editor.tab.reload()
    assert editor.tab.inner_text("#progress") == "1 of 4 accepted, 1 edited but not accepted"
    saved = editor.save(tmp_path)
    wanted = np.array([[1, 120, 70, 140, 130], [2, 20, 10, 60, 40], [2, 5, 185, 55, 50]])
    assert len(saved["images"]) == 1 and boxes_in(saved) == pytest.approx(wanted, abs=1)


def test_deleting_and_accepting_can_be_undone(editor, tmp_path):
    editor.click(150, 100)
    editor.press("Delete", "Enter")
    assert editor.save(tmp_path)["annotations"] == []
    editor.press("u", "Control+z")
    assert editor.tab.is_disabled("#save")
    editor.press("Enter")
    assert boxes_in(editor.save(tmp_path)).tolist() == [[1, 100, 60, 120, 120]]


def test_names_stay_text_and_no_folder_is_told(editor, tmp_path):
    editor.press("ArrowRight")
    assert editor.tab.inner_text("#about").endswith(f"tagged {MARKUP}") and editor.tab.title() == "Correct the boxes"
    assert editor.tab.inner_text("#command") == "lcl-train data.path=PATH boxes=corrections.json out=run-2"
    assert tmp_path.name not in (tmp_path / "review.html").read_text(encoding="utf-8")


def test_the_next_command_goes_on_from_this_run(tiny_run, tmp_path):
    config = yaml.safe_load((tiny_run / "config.yaml").read_text()) | {"out": "runs/first/", "data": {"path": "photos"}}
    wanted = "lcl-train data.path=photos boxes=corrections.json start_from=runs/first out=runs/first-2"
    assert _command(replace(results_of(tmp_path, ["a"], 1), config=config)) == wanted


def test_corrections_go_round_and_are_never_overwritten(open_page, tiny_run, demo, tmp_path, capsys):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    editor = open_page(run / "review.html")
    assert editor.tab.inner_text("#command").endswith("boxes=corrections.json start_from=THIS_RUN out=run-2")
    editor.tab.locator(".rows button").nth(1).click()
    editor.press("Enter")  # the editor is out of view, so this only shows it
    choice = editor.save(run)
    assert choice["images"] == []
    lcl_torch.train(demo, out=run, boxes=run / "corrections.json", overwrite=True, **QUICK)
    assert json.loads((run / "corrections.json").read_bytes()) == choice and len(choice["chosen"]) > 1
    assert "a chosen category for 1 class" in capsys.readouterr().err
    plain = lcl_torch.train(demo, out=tmp_path / "plain", report=False, **QUICK)
    assert (plain / "boxes.json").read_bytes() != (run / "boxes.json").read_bytes()

    for number in (1, 2):  # each file holds the earlier work too
        editor = open_page(run / "review.html")
        assert "start_from" not in editor.tab.inner_text("#command")  # there is no detector
        editor.press("ArrowRight")
        editor.drag(20, 20, 80, 90)
        editor.press("Enter")
        saved = editor.save(run)
        assert len({image["digest"] for image in saved["images"]}) == number
        if number == 1:
            assert len(saved["chosen"]) == len(choice["chosen"])
            lcl_torch.train(demo, out=run, boxes=run / "corrections.json", overwrite=True, **QUICK)
            listed = json.loads((run / "boxes.json").read_bytes())["images"]
            assert [own["file_name"] for own in listed if own.get("drawn")] == [saved["images"][0]["file_name"]]


def test_classes_take_turns_and_twins_come_last():
    tags = Tags.from_names([["a"]] * 4 + [["b"]] * 3 + [[]])
    boxes = found(*((image, image // 4, 0, 0, 9, 9, 0.9 - image / 10) for image in range(7)))
    order = review_order(boxes, tags, np.arange(8), [6], 40)
    assert sorted(order) == list(range(6)) and [image // 4 for image in order[:4]] == [1, 0, 1, 0]
    assert review_order(boxes, tags, np.arange(8), [], 1, ranks=[0, 2])[0] < 4
    order = review_order(boxes, tags, np.array([0, 1, 2, 3, 4, 4, 4, 5]), [], 5)
    assert sorted(order[1:]) == [0, 1, 2, 3]
