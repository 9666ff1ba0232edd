import re
import shutil
from dataclasses import replace
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image

from lcl_torch.data.dataset import Dataset
from lcl_torch.data.images import Images
from lcl_torch.evaluation.held_out import HeldOut
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.localizers.base import Category
from lcl_torch.outputs.report import page
from lcl_torch.outputs.report.galleries import Galleries
from lcl_torch.outputs.report.mistakes import find_mistakes
from lcl_torch.outputs.results import Results
from lcl_torch.structures.tags import Tags
from tests.outputs_support import found, true

MARKUP = """"><script>document.title='run'</script><img src=x> {{ 1 + 1 }} &amp;"""


def results_of(folder, classes, per_class, boxes_per_image=1):
    """Each image has one class, and is noise: the worst case for JPEG."""
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    Image.fromarray(noise).save(folder / "noise.jpg")
    count = len(classes) * per_class
    names = [f"{image} {classes[image % len(classes)]}.jpg" for image in range(count)]
    images = Images(names, [str(folder / "noise.jpg")] * count, np.tile([320, 240], (count, 1)), [])
    rows = [(image, image % len(classes), 100, 60, 220, 180) for image in range(count)] * boxes_per_image
    truth, boxes = true(*rows), found(*((*row, (row[0] + 1) / count) for row in rows))
    tags = Tags.from_pairs(classes, count, truth.image.numpy(), truth.label.numpy())
    scorer, thresholds = Scorer(tags, truth, "voc"), [0.0] * len(classes)
    costs = {"ranks": 1, "hardware": "CPU", "stages": {"data": {"seconds": 1, "peak_memory_mb": 1}}}
    return Results(
        *(boxes, boxes, thresholds, costs | {"detector": scorer.detection(boxes, boxes, thresholds)}, scorer),
        suspect=frozenset({(0, 0)}),
        missing={(1, 0): 1.2},
        wrong=np.where(np.arange(count) == 0, 0.93, np.nan),
        categories=[Category(0, score, [(0, [10, 10, 24, 24])]) for score in (0.1, 0.9, 0.6)],
        pictures={MARKUP: noise},
        command="train",
        config={"out": MARKUP},
        root=folder,
        data=Dataset(images, tags, truth, "voc", {MARKUP: MARKUP}),
    )


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    folder, problems = tmp_path_factory.mktemp("report"), []
    page.write_report(results_of(folder, ["zebra", MARKUP, "ant"], 4), folder / "report.html")
    tab = browser.new_page(offline=True)
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", problems.append)
    tab.on("request", lambda request: request.url.endswith("/report.html") or problems.append(request.url))
    tab.goto((folder / "report.html").as_uri())
    return tab, problems


def test_the_page_needs_nothing_else_and_every_picture_shows(opened):
    tab, problems = opened
    widths = tab.evaluate(
        "Promise.all([...document.images].map(i => (i.loading = 'eager', i.decode().then(() => i.naturalWidth))))"
    )
    assert len(widths) == 12 + 2 + 3 + 1 and min(widths) > 100  # galleries, two tags, categories, a picture
    assert problems == []


def test_names_stay_text(opened):
    tab, _ = opened
    assert tab.title().startswith("Training") and tab.locator("script").count() == 1
    assert tab.locator("h3").all_inner_texts() == ["zebra", MARKUP, "ant"]
    assert tab.locator("#missing ~ .row figcaption").inner_text().split("\n")[:2] == ["zebra?", "1.20"]
    assert tab.locator("table.text td").all_inner_texts() == [MARKUP, MARKUP]


def test_a_box_lies_where_it_is_in_the_image(opened):
    frame = opened[0].locator("#class-0 .frame").first
    picture, box = frame.locator("img").bounding_box(), frame.locator("rect.found").bounding_box()
    centre = [(box[at] + box[side] / 2 - picture[at]) / picture[side] for at, side in (("x", "width"), ("y", "height"))]
    assert [*centre, box["width"] / picture["width"]] == pytest.approx([0.5, 0.5, 120 / 320], abs=0.05)


def test_the_table_sorts_and_ground_truth_boxes_can_be_hidden(opened):
    tab, _ = opened
    tab.get_by_role("button", name="class").click()
    assert tab.locator("table").first.locator("tbody td:first-child").all_inner_texts() == [MARKUP, "ant", "zebra"]
    assert tab.locator("rect.true").first.is_visible()
    tab.locator("#show-true").uncheck()
    assert not tab.locator("rect.true").first.is_visible()


def test_the_page_fits_a_phone(opened):
    opened[0].set_viewport_size({"width": 380, "height": 700})
    assert opened[0].evaluate("document.documentElement.scrollWidth") <= 380


def test_galleries_show_the_highest_middle_and_lowest_scores(tmp_path):
    galleries = Galleries(results_of(tmp_path, ["a"], 10), width=2)
    scores = {title: [round(shown.score, 1) for shown in row] for title, row in galleries.of_class(0).items()}
    assert scores == {"Surest": [1.0, 0.9], "Typical": [0.6, 0.5], "Least sure": [0.2, 0.1]}
    assert [(c.weight, c.chosen) for c in galleries.categories(0, 9)] == [(0.9, True), (0.6, True), (0.1, False)]


def test_small_boxes_are_enlarged_at_the_images_own_resolution(tmp_path):
    pixels = np.zeros((3000, 4000, 3), np.uint8)
    pixels[2970:2990, 3971:3991:2] = 255  # stripes, which a smaller decoding would blur
    results = results_of(tmp_path, ["a"], 1)
    Image.fromarray(pixels).save(tmp_path / "noise.jpg")
    results.data.images.sizes[:] = 4000, 3000
    boxes = found((0, 0, 3970, 2970, 3990, 2990, 0.9), (0, 0, 0, 0, 2000, 2000, 0.8))
    truth = true(*[(0, 0, 0, 0, 9, 9)] * 30, (0, 0, 3960, 2960, 3990, 2990))  # more than a picture shows
    results = replace(results, boxes=boxes, data=replace(results.data, truth=truth))
    (shown,) = Galleries(results, width=2).of_class(0)["Small boxes, enlarged"]
    assert shown.thumbnail.window == (3920, 2940, 4000, 3000) and shown.thumbnail.boxes == [(3970, 2970, 3990, 2990)]
    assert shown.thumbnail.truth == [(3960, 2960, 3990, 2990)]
    assert np.asarray(Image.open(urlopen(shown.thumbnail.data_uri(99_999)))).max() > 220


def shown_mistakes(results, most=9):
    """The image, class, score and note of each false alarm, and of each miss."""
    galleries, mistakes = Galleries(results, width=2), find_mistakes(results)
    return [
        [(int(e.thumbnail.name.split()[0]), e.caption, e.score and round(e.score, 2), e.note) for e in gallery]
        for gallery in (galleries.false_alarms(mistakes, most), galleries.misses(mistakes, most))
    ]


def test_training_shows_the_trials_mistakes_by_the_tags(tmp_path):
    rows = [(0, 0, 0.6), (0, 1, 0.9), (0, 1, 0.8), (1, 1, 0.3), (1, 0, 0.55), (2, 1, 0.7), (3, 1, 0.5), (3, 0, 0.4)]
    trial = found(*((image, label, 0, 0, 90, 90, score) for image, label, score in rows))  # none on the ground truth
    results = replace(results_of(tmp_path, ["a", "b"], 3), thresholds=[0.5, 0.5])
    assert find_mistakes(results) is None
    results = replace(results, held_out=HeldOut(np.arange(4), trial))
    alarms, misses = shown_mistakes(results)
    assert alarms == [(0, "b", 0.9, ""), (1, "a", 0.55, ""), (2, "b", 0.7, "")]  # the classes take turns
    assert misses == [(2, "a", None, "no box"), (1, "b", 0.3, "")]
    assert shown_mistakes(results, most=1) == [alarms[:1], misses[:1]]


def test_evaluation_shows_its_mistakes_by_the_ground_truth(tmp_path):
    results, box = results_of(tmp_path, ["a", "b"], 3), (100, 60, 220, 180)
    truth = true((0, 0, *box), (1, 1, *box), (2, 0, *box, 1), (3, 1, *box, 1))  # images 4 and 5 have only a tag
    rows = [(0, 0, *box, 0.9), (0, 0, *box, 0.8), (1, 1, 100, 60, 130, 180, 0.7), (2, 0, *box, 0.9), (4, 0, *box, 0.9)]
    boxes, scorer = found(*rows, (4, 1, *box, 0.6)), Scorer(results.data.tags, truth, "voc")
    alarms, misses = shown_mistakes(replace(results, command="evaluate", boxes=boxes, all_boxes=boxes, scorer=scorer))
    assert alarms == [(0, "a", 0.8, ""), (1, "b", 0.7, ""), (4, "b", 0.6, "")]
    assert misses == [(1, "b", None, "IoU 0.25"), (5, "b", None, "no box")]


def test_held_out_scores_warnings_and_the_worst_verdicts_come_first(browser, tmp_path):
    def held_out(share):
        return {"images": 7, "pass_or_fail": {"auroc": {"share": share, "protocol": ""}}}

    results = results_of(tmp_path, ["zebra", MARKUP], 1)
    results.metrics.update(held_out=held_out(91), start={"held_out": held_out(72)}, warnings=[MARKUP])
    results.metrics["audit"] = {"recognition": {"ap": {"mean": 12.3, "protocol": "", "per_class": {"zebra": 12.3}}}}
    results.metrics["verdicts"] = {
        "zebra": {"verdict": "reliable", "reason": "It is sound.", "next_step": "Look."},
        MARKUP: {"verdict": "failed", "reason": "It is not.", "next_step": "Correct it."},
    }
    page.write_report(results, tmp_path / "report.html")
    with browser.new_page() as tab:
        tab.goto((tmp_path / "report.html").as_uri())
        text = " ".join(tab.inner_text("main").split())
    parts = [
        "On 7 held-out images",
        "91.0 AUROC was 72.0",
        MARKUP,
        "1 failed, 1 reliable",
        f"failed {MARKUP}: It is not. Next: Correct it.",
    ]
    places = [text.index(part) for part in (*parts, "reliable zebra: It is sound. Next: Look.", "CorLoc")]
    assert places == sorted(places) and "12.3" not in text


def test_pictures_shrink_to_keep_the_page_within_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_BYTES", 300_000)
    page.write_report(results_of(tmp_path, list("abc"), 18), tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size <= 300_000
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count('src="data:image/jpeg') == 54 + 6


def test_the_text_leaves_room_for_pictures_whatever_the_data(tmp_path, monkeypatch):
    monkeypatch.setattr(page.Thumbnail, "data_uri", lambda *_: "")
    results = results_of(tmp_path, [f"{label}" + "<" * 300 for label in range(1100)], 6, boxes_per_image=3)
    skipped = {f"{number}" + "<" * 300: "<" * 300 for number in range(5000)}
    verdict = {"verdict": "failed", "reason": "." * 120, "next_step": "." * 120}
    results.metrics["verdicts"] = dict.fromkeys(results.classes, verdict)
    page.write_report(replace(results, data=replace(results.data, skipped=skipped)), tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < page.MOST_BYTES / 2 < 15e6 / 2


def test_a_run_has_a_report_with_its_scores(tiny_run):
    text = (tiny_run / "report.html").read_text(encoding="utf-8")
    assert re.findall("<h3>(.*)</h3>", text) == ["ball", "crate", "kite", "star"]
    assert all(part in text for part in ("CorLoc", "Kinds of miss", "Precision and recall", "held out", "Verdicts"))
    assert re.search(r"False alarms: \d+<", text) and re.search(r"Misses: \d+<", text)
