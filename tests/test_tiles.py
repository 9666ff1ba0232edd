import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lcl_torch
from lcl_torch.data import images as image_files
from lcl_torch.data.demo import write_split
from lcl_torch.data.images import Images
from lcl_torch.features.tokens import TokenBatch
from lcl_torch.localizers.base import Category
from lcl_torch.ops.boxes import box_area
from lcl_torch.ops.tokens import quantize
from lcl_torch.runtime.store import ArrayStore
from lcl_torch.structures.boxes import Boxes
from lcl_torch.structures.tags import ABSENT, PRESENT, UNKNOWN, Tags
from lcl_torch.tiles import detection
from lcl_torch.tiles.choice import choose_tiles
from lcl_torch.tiles.grid import LEAST_OVERLAP, cut_tiles
from lcl_torch.tiles.seams import join_tiles
from lcl_torch.views import View
from tests.conftest import TINY, TINY_TAGS_ONLY
from tests.test_pipeline import boxes_of, interrupt, metrics_of

TILED = {**TINY_TAGS_ONLY, "tile": 128, "backbone.size": 64, "localizer.rounds": 1, "localizer.K": 4}


def of_sizes(*sizes):
    names = [f"{number}.png" for number in range(len(sizes))]
    return Images(names, names, np.array(sizes), names)


def as_tiles_see(objects, tiles):
    """The boxes of a faultless detector, from rows of (image, label, xyxy)."""
    rows = []
    for tile, (parent, window) in enumerate(zip(tiles.parent, torch.tensor(tiles.windows).float(), strict=True)):
        for image, label, xyxy in objects:
            piece = torch.tensor(xyxy).float().clamp(window[:2].repeat(2), window[2:].repeat(2))
            if image == parent and box_area(piece) > 0:
                rows.append((tile, label, (piece - window[:2].repeat(2)).tolist(), 0.9))
    return Boxes(*map(torch.tensor, zip(*rows, strict=True)))


def rows_of(boxes):
    return sorted(zip(boxes.image.tolist(), boxes.label.tolist(), boxes.xyxy.tolist(), strict=True))


@given(st.integers(1, 1500), st.integers(1, 1500), st.integers(64, 600))
def test_tiles_cover_the_image_and_overlap(width, height, side):
    tiles = cut_tiles(of_sizes((width, height), (700, 90)), side)
    windows = tiles.windows[tiles.parent == 0]
    for axis, length in enumerate((width, height)):
        starts, ends = np.unique(windows[:, [axis, axis + 2]], axis=0).T
        assert (starts[0], ends[-1]) == (0, length)
        assert (ends - starts == min(side, length)).all()
        assert (ends[:-1] - starts[1:] >= int(side * LEAST_OVERLAP)).all()
    assert len(windows) == len(set(windows[:, 0])) * len(set(windows[:, 1]))
    assert len(set(tiles.digests)) == len(tiles)


def test_tiles_are_upright_crops_of_a_file_decoded_once(tmp_path, monkeypatch):
    pixels, exif = np.random.default_rng(0).integers(256, size=(150, 260, 3), dtype=np.uint8), Image.Exif()
    exif[0x0112] = 8  # to be turned anticlockwise
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    decode, calls = image_files.decode, []
    monkeypatch.setattr(image_files, "decode", lambda *given: (calls.append(1), decode(*given))[1])
    tiles = cut_tiles(replace(of_sizes((150, 260)), sources=[str(tmp_path / "a.png")]), 100).select(np.array([5, 0, 3]))
    for tile, (left, top, right, bottom) in enumerate(tiles.windows):
        assert np.array_equal(tiles.open(tile, 32), np.rot90(pixels)[top:bottom, left:right])
    assert len(calls) == 1


@given(st.integers(0, 480), st.integers(0, 330), st.integers(3, 400), st.integers(3, 400), st.integers(100, 300))
def test_an_object_gets_one_whole_box_wherever_the_seams_fall(left, top, width, height, side):
    box = [left, top, min(500, left + width), min(350, top + height)]
    tiles, objects = cut_tiles(of_sizes((500, 350), (500, 350)), side), [(0, 0, box), (0, 1, box), (1, 1, box)]
    assert rows_of(join_tiles(as_tiles_see(objects, tiles), tiles)) == objects


def test_neighbours_on_a_seam_stay_apart():
    tiles = cut_tiles(of_sizes((180, 100)), 100)
    objects = [(0, 0, [60, 10, 92, 40]), (0, 0, [70, 35, 130, 70]), (0, 0, [90, 10, 120, 40])]
    assert rows_of(join_tiles(as_tiles_see(objects, tiles), tiles)) == objects


@pytest.mark.parametrize(
    ("xyxy", "score", "expected"),
    [
        ([[83, 8, 99, 33], [5, 10, 35, 30]], [0.9, 0.6], [85, 10, 115, 30]),  # the tile that sees it whole decides
        ([[84, 10, 94, 20], [3, 8, 90, 60]], [0.9, 0.05], [84, 10, 94, 20]),  # a stray box widens nothing
        ([[40, 10, 99, 30], [1, 12, 50, 40]], [0.7, 0.9], [40, 10, 130, 40]),  # halves add up
    ],
)
def test_tiles_that_disagree(xyxy, score, expected):
    boxes = Boxes(torch.tensor([0, 1]), torch.tensor([0, 0]), torch.tensor(xyxy).float(), torch.tensor(score))
    joined = join_tiles(boxes, cut_tiles(of_sizes((180, 100)), 100))
    assert (joined.xyxy.tolist(), joined.score.tolist()) == ([expected], [pytest.approx(0.9)])


def test_doubts_and_examples_are_told_of_whole_images():
    tiles = cut_tiles(of_sizes((180, 100), (180, 100)), 100)
    view = View(None, Tags.from_names([["a"]] * 4), np.array([2, 7]), tiles)
    assert view.pairs(np.array([[0, 0], [2, 0], [3, 0]])).tolist() == [[7, 0]]
    assert view.category(Category(0, 1, [(3, [1, 2, 3, 4])])).examples == [(7, [81, 2, 83, 4])]


def test_tiles_are_chosen_among_unrelated_scenes_too(stage):
    """Random tokens are all anomalous. One tile of each tagged image has a few of its class's own."""
    torch.manual_seed(0)
    tags, parent = Tags.from_names([["a"], ["b"], []] * 8), np.arange(24).repeat(6)
    x, kinds = torch.randn(144, 6, 6, 128), torch.randn(2, 128)
    shown = np.column_stack([tags.pairs[:, 0] * 6 + np.arange(16) % 6, tags.pairs[:, 1]])
    x[shown[:, 0], 2, 1:5] = x[shown[:, 0], 2, 1:5] / 4 + kinds[shown[:, 1], None]
    others = {"attention": np.ones((6, 6), np.float32), "summary": np.ones(1)}
    records = [{"last": q.numpy(), "last_scale": scale.numpy(), **others} for q, scale in map(quantize, x)]
    features = SimpleNamespace(
        images=parent,
        most_patches=36,
        chunk_size=lambda *_: 4,
        backbone=SimpleNamespace(widths={"last": 128}, order=lambda _: np.arange(144)),
        tokens=lambda tiles, layers=("last",): TokenBatch.collate([records[t] for t in tiles], layers, stage.hardware),
    )
    expected = np.where(tags.states(parent) == PRESENT, UNKNOWN, ABSENT)
    expected[tuple(shown.T)] = PRESENT
    assert np.array_equal(choose_tiles(features, tags, parent, stage).states(np.arange(144)), expected)


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """Plates of 3 × 2 tiles, some with a red spot of 14 pixels: in corners, on seams and elsewhere."""
    folder, rng = tmp_path_factory.mktemp("spots"), np.random.default_rng(0)

    def plate(corner):
        picture = Image.fromarray(rng.normal(150, 3, (230, 340)).astype(np.uint8)).convert("RGB")
        box = corner and [*corner, corner[0] + 14, corner[1] + 14]
        if box:
            picture.paste((200, 20, 20), box)
        return picture, [("spot", box)] if box else []

    write_split(folder, "train", map(plate, [(0, 0), (326, 216), (120, 40), (108, 110), (250, 170), *[None] * 4]))
    write_split(folder, "val", map(plate, [(260, 30), (30, 180), None]))
    return folder


@pytest.fixture(scope="module")
def tiled_run(spots, tmp_path_factory):
    return lcl_torch.train(spots, out=tmp_path_factory.mktemp("tiled"), **TILED)


def test_tags_of_whole_images_give_boxes_on_tiny_things(tiled_run):
    metrics, coco = metrics_of(tiled_run), json.loads((tiled_run / "boxes.json").read_text())
    assert metrics["localizer"]["corloc"]["mean"] == 100
    assert metrics["tiles"]["count"] == 54
    assert 5 <= metrics["tiles"]["chosen"] <= 9  # as many as show some of a spot
    assert [(image["width"], image["height"]) for image in coco["images"]] == [(340, 230)] * 9
    assert len({box["image_id"] for box in coco["annotations"]}) == 5


def test_the_model_remembers_its_tile(tiled_run, spots, tmp_path, monkeypatch):
    monkeypatch.setattr(detection, "BLOCK", 4)  # fewer than an image's tiles
    images, seen = spots / "JPEGImages" / "val_*.jpg", {}
    for tile in ("auto", 128, 200, None):
        found = lcl_torch.load(tiled_run, tile=tile).predict(images, min_score=0.01)
        seen[tile] = sorted(np.concatenate([own.scores for own in found]).tolist())
        evaluated = lcl_torch.evaluate(tiled_run, spots, out=tmp_path / str(tile), tile=tile, min_score=0.01)
        assert sorted(box[3] for box in boxes_of(evaluated)) == pytest.approx(seen[tile], abs=2e-3)
    assert seen["auto"] == seen[128] != seen[200] != seen[None]
    settings = {"run": tiled_run, "images": images, "out": tmp_path / "predicted", "min_score": 0.01}
    assert boxes_of(lcl_torch.api._execute("predict", settings)) == boxes_of(tmp_path / "auto")


def test_an_interrupted_run_on_tiles_goes_on_to_the_same_boxes(tiled_run, spots, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        interrupt(patch, ArrayStore, "append", 4)  # while the tiles are chosen
        lcl_torch.train(spots, out=tmp_path, **TILED)
    assert boxes_of(lcl_torch.train(spots, out=tmp_path, **TILED)) == boxes_of(tiled_run)


def test_a_tile_that_cuts_nothing_changes_nothing(tiny_run, demo, tmp_path):
    run = lcl_torch.train(demo, out=tmp_path, tile=320, **TINY)
    assert json.loads((run / "model" / "model.json").read_text())["tile"] == 320
    assert boxes_of(run) == boxes_of(tiny_run)


@pytest.mark.parametrize("tile", [0, -448, 8, 448.5, True, "big", 10**30])
def test_silly_tiles_are_refused(tiled_run, spots, tmp_path, tile):
    for call in (
        lambda: lcl_torch.train(spots, out=tmp_path / "run", tile=tile),
        lambda: lcl_torch.evaluate(tiled_run, spots, out=tmp_path / "run", tile=tile),
        lambda: lcl_torch.load(tiled_run, tile=tile),
    ):
        with pytest.raises(lcl_torch.UserError, match=r"tile=.* is not valid"):
            call()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("size", "cause"), [((300, 200), "needs images without spot"), ((4000, 4000), "larger tile")])
def test_data_that_cannot_be_tiled_is_refused(tmp_path, size, cause):
    (tmp_path / "data" / "spot").mkdir(parents=True)
    Image.new("L", size).save(tmp_path / "data" / "spot" / "a.jpg")
    with pytest.raises(lcl_torch.UserError, match=cause):
        lcl_torch.train(tmp_path / "data", out=tmp_path / "run", **TILED | {"tile": 64})
    assert not (tmp_path / "run").exists()
