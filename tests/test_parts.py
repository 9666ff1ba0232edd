"""The `parts` localizer, in the paper's form and the strong one."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import pdist, squareform

import lcl_torch
from lcl_torch import config
from lcl_torch.data.images import Images
from lcl_torch.errors import UserError
from lcl_torch.evaluation.corloc import corloc
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.bank import FeatureBank
from lcl_torch.papers.shared_parts import localizer as steps
from lcl_torch.papers.shared_parts.fixed import join_ellipses, leading_parts, paint_windows
from lcl_torch.papers.shared_parts.mser import MserSift
from lcl_torch.papers.shared_parts.pictures import scale_to_plane
from lcl_torch.papers.shared_parts.positions import monomials
from lcl_torch.papers.shared_parts.words import Corpus
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import ArrayStore
from lcl_torch.structures.tags import Tags

QUICK = ["localizer.model.sweeps=3", "localizer.words.count=20"]
TOKEN_WORDS = ["localizer.words._target_=lcl_torch.papers.shared_parts.TokenWords", "~localizer.words.side"]
VARIANTS = {
    "strong": ["localizer=parts", "localizer.model.chains=2", "localizer.model.inference_sweeps=2"],
    "paper": ["localizer=parts_paper", "localizer.model.chains=2"],
    "paper on tokens": ["localizer=parts_paper", *TOKEN_WORDS],
}


def job(*overrides):
    return config.train_job(config.compose_config("train", ["out=unused", *overrides]))


def bank(pictures, engine):
    names = [str(number) for number in range(len(pictures))]
    images = Images(names, pictures, np.array([picture.size for picture in pictures]), names)
    return FeatureBank(images, Backbone(BackboneSettings("test_vit", 96, "random"), engine.hardware), engine, None)


def spots(*centres):
    """Dark squares on white, 128 pixels a side."""
    pixels = np.full((128, 128), 255, np.uint8)
    for x, y in centres:
        pixels[y - 7 : y + 7, x - 7 : x + 7] = 120
        pixels[y - 5 : y + 5, x - 5 : x + 5] = 0
    return Image.fromarray(pixels).convert("RGB")


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(steps, "draw_pictures", lambda *_: {})


def test_the_strong_variant_localizes_images_that_it_did_not_train_on(demo_data, demo_features, stage, no_pictures):
    localizer = job("experiment=parts", "localizer.images_per_class=6", "localizer.words.count=100").localizer
    found = localizer.localize(demo_features, demo_data.tags, stage)
    assert len(demo_data.tags.pairs) > 2 * 6 * len(demo_data.tags.classes)
    assert corloc(found.boxes, demo_data.truth, 4).mean() > 0.55  # the whole image as the box is never right


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_tag_gets_a_box_whatever_the_image(variant, demo_data, engine, stage):
    """Several tags, none, a blank image, a sliver, a class with no image, and names that look like formulas."""
    pictures = [*map(demo_data.images.open, range(3)), Image.new("RGB", (90, 70)), spots((30, 30)).resize((300, 4))]
    classes = ["$\\frac{$", "猫", "unused", "a" * 300]
    tags = Tags.from_pairs(classes, 5, np.array([0, 0, 1, 3, 4]), np.array([0, 1, 1, 3, 0]))
    found = job(*VARIANTS[variant], *QUICK).localizer.localize(bank(pictures, engine), tags, stage)
    boxes = found.boxes
    assert torch.stack([boxes.image, boxes.label], dim=1).unique(dim=0).tolist() == tags.pairs.tolist()
    sizes = torch.tensor([picture.size for picture in pictures])[boxes.image]
    assert (boxes.xyxy >= 0).all() and (boxes.xyxy[:, 2:] <= sizes + 1e-3).all()
    assert (boxes.xyxy[:, 2:] > boxes.xyxy[:, :2]).all() and ((boxes.score >= 0) & (boxes.score <= 1)).all()
    assert found.pictures and all(
        p.dtype == np.uint8 and p.shape[2] == 3 and p.std() > 0 for p in found.pictures.values()
    )


def test_a_set_with_no_region_at_all_is_doubted_and_boxed(engine, stage, no_pictures):
    features, tags = bank([Image.new("RGB", (64, 48))] * 2, engine), Tags.from_names([["a"], ["a"]])
    found = job("localizer=parts_paper", *QUICK).localizer.localize(features, tags, stage)
    assert found.doubted.tolist() == [[0, 0], [1, 0]] and found.boxes.image.tolist() == [0, 1]


def test_mser_finds_regions_where_they_are(engine):
    features = bank([spots((32, 96)), spots()], engine)
    spotted, blank = features.read(MserSift(128), np.arange(2))
    nearest = np.abs(spotted["position"] - [-0.25, 0.25]).max(axis=1).argmin()
    np.testing.assert_allclose(spotted["position"][nearest], [-0.25, 0.25], atol=0.01)
    assert spotted["sift"][nearest].any() and blank["sift"].shape == (0, 128) and blank["position"].shape == (0, 2)


def planted_corpus(stage, monkeypatch):
    """Each class has its words at a place of its own. Image 0 is tagged as class 0 and shows class 1."""

    def record(image):
        shown = 1 if image == 0 else image % 2
        position = stage.rng(image).normal(0.4 * shown - 0.2, 0.05, (30, 2)).astype(np.float32)
        return {"word": np.arange(30, dtype=np.int32) % 3 + 3 * shown, "position": position}

    records = stage.map("planted", np.arange(16), lambda chunk: chunk, lambda chunk: list(map(record, chunk)), 16)
    monkeypatch.setattr(steps, "fit_codebook", lambda *_: None)
    monkeypatch.setattr(steps, "quantize", lambda *_: Corpus(records, 6, stage))
    return Tags.from_names([["ab"[image % 2]] for image in range(16)])


def test_the_papers_model_boxes_planted_parts_and_doubts_the_wrong_tag(engine, stage, monkeypatch):
    tags = planted_corpus(stage, monkeypatch)
    settings = ["localizer.model.sweeps=25", "localizer.model.parts_per_class=1", "localizer.model.chains=3"]
    found = job("localizer=parts_paper", *settings).localizer.localize(bank([spots()] * 16, engine), tags, stage)
    assert found.doubted.tolist() == [[0, 0]] and len(found.pictures) == 3
    expected = (0.3 + 0.4 * found.boxes.label[:, None] + torch.tensor([-0.1, -0.1, 0.1, 0.1])) * 128
    assert stage.path("Gibbs sweeps without noisy images.pt").exists()
    torch.testing.assert_close(found.boxes.xyxy, expected, atol=6, rtol=0)


def test_near_ellipses_are_one_object_and_far_ones_another():
    square = torch.tensor([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]) / 32
    centres = torch.tensor([[-0.375, -0.375], [-0.125, -0.375], [-0.25, -0.375], [0.375, 0.25], [0, 0.375]])
    moments = monomials((centres[:, None] + square).double()).sum(dim=2) * torch.tensor([5, 5, 5, 4, 1])[:, None]
    windows, weight = join_ellipses(moments[None], spread=2, least_share=0.3, gap=0.05)
    expected = torch.zeros(64, 64)
    expected[4:12, 4:28], expected[44:52, 52:60] = 15 / 20, 4 / 20
    torch.testing.assert_close(paint_windows(windows, weight)[0], expected)
    assert join_ellipses(moments[None], 2, 0.3, gap=1)[0][0, 0].tolist() == [4 / 64, 4 / 64, 60 / 64, 52 / 64]


def test_a_part_that_fills_its_class_leads_it():
    assert leading_parts(torch.tensor([[1.0, 90, 9]]), 2)[1].tolist() == [[1, 2]]


def test_scaling_keeps_distances_in_the_plane():
    distances = pdist(np.random.default_rng(0).normal(size=(6, 2)))
    np.testing.assert_allclose(pdist(scale_to_plane(squareform(distances))), distances)


def test_an_images_boxes_do_not_depend_on_its_batch(demo_data, demo_features, stage):
    localizer, tags = job("localizer=parts", *QUICK).localizer, demo_data.tags
    describe, images = localizer.words.describer(demo_features, stage), np.arange(len(tags))
    codebook = describe(images[:1]).x[0, ::9]
    corpus = steps.quantize(describe, images, codebook, 100, stage)
    learned, image = localizer.model.fit(corpus, tags, tags.pairs[:8], "fit"), tags.pairs[0, 0]
    alone, together = (learned.find(corpus.batch(own, tags)).maps for own in (images[image, None], images))
    torch.testing.assert_close(alone[0], together[image][: len(alone[0])])


def test_the_presets_are_the_rows_of_the_papers_table():
    rows = [job("data=voc6x2", f"experiment=parts_paper{row}") for row in ("_original", "_improved", "")]
    assert [(row.data.views, row.localizer.noisy_matches) for row in rows] == [(False, None), (False, 5), (True, 5)]
    assert len({replace(row.localizer, noisy_matches=None) for row in rows}) == 1


@pytest.mark.parametrize(
    "setting", ["model.chains=0", "model.beta=0", "words.count=0", "threshold=1", "noisy_matches=-1"]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(UserError, match=f"localizer.{setting.partition('=')[0]}"):
        job("localizer=parts", f"localizer.{setting}")


def test_a_run_of_the_papers_preset_scores_its_boxes(demo, tmp_path):
    settings = {"backbone.name": "test_vit", "backbone.weights": "random", "localizer.model.sweeps": 3}
    run = lcl_torch.train(demo, out=tmp_path / "run", experiment="parts_paper", **settings)
    assert len(json.loads((run / "metrics.json").read_text())["localizer"]["corloc"]["per_class"]) == 4


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["strong", "paper"])
def test_a_gpu_matches_the_cpu(variant, demo_data, tmp_path, no_pictures):
    localizer, maps = job(*VARIANTS[variant], *QUICK).localizer, []
    pictures, tags = list(map(demo_data.images.open, range(8))), demo_data.tags.select(np.arange(8))
    records = None
    for kind in ("cpu", "gpu"):
        stage = Stage(Engine.start(kind, precision="32-true"), tmp_path / kind).then("test")
        features = bank(pictures, stage.engine)
        assert len(localizer.localize(features, tags, stage).boxes) >= len(tags.pairs)
        # The same words on both: a word that changes sends a chain another way.
        records = records or Records(ArrayStore(stage.path("visual words")))
        corpus = Corpus(records, localizer.words.count, stage)
        learned = localizer.model.fit(corpus, tags, tags.pairs, "again")
        maps.append(torch.stack(learned.find(corpus.batch(np.arange(8), tags)).maps))
    assert (maps[0] - maps[1]).abs().mean() < 0.05
