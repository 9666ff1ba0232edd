import numpy as np
import pytest
from PIL import Image, ImageDraw

from lcl_torch.data.demo import draw_clutter
from lcl_torch.data.images import Images
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.bank import FeatureBank
from lcl_torch.localizers.patches.anomaly import AnomalyScorer
from lcl_torch.localizers.patches.edges import place_edges
from lcl_torch.structures.tags import UNKNOWN, Tags
from tests.conftest import DINO

TAGS = Tags.from_names([["spot"]] * 4 + [[]] * 4)
SPOTS = [(4 + 36 * number, 90 - 28 * number) for number in range(4)]


def site(number, exposure):
    clutter = draw_clutter(np.random.default_rng(number)).crop((0, 0, 140, 112))
    return clutter.point(lambda value: value * exposure)


@pytest.fixture(scope="module")
def features(engine, cache):
    """Two sites, four times with a spot and four times without; then four more frames without."""
    pictures = [site(number % 2, 0.9 + 0.05 * (number * 3 % 5)) for number in range(12)]
    for picture, (left, top) in zip(pictures, SPOTS, strict=False):
        ImageDraw.Draw(picture).ellipse([left, top, left + 20, top + 20], "black", "yellow", 4)
    names = [f"novelty {number}" for number in range(12)]
    images = Images(names, pictures, np.array([picture.size for picture in pictures]), names)
    bank = FeatureBank(images, Backbone(BackboneSettings(DINO, size=140), engine.hardware), engine, cache)
    bank.prepare([bank.backbone])
    return bank


def cue_of(features, images, tags, stage):
    return AnomalyScorer.among(features.select(np.array(images)), tags, stage, np.arange(len(tags))).cue()


def test_what_the_empty_scenes_cannot_explain_is_the_object(features, stage):
    cue = cue_of(features, range(8), TAGS, stage)
    assert cue.trust[0] > 0.9
    for image, corner in enumerate(SPOTS):
        own = cue.map_of(image, 0)
        peak = (np.array(np.unravel_index(own.argmax(), own.shape))[::-1] + 0.5) * 14
        assert abs(peak - corner - 10).max() < 17


def test_the_cue_is_not_trusted_if_it_says_nothing_of_the_tag(features, stage):
    assert cue_of(features, [8, 9, 10, 11, 0, 1, 6, 7], TAGS, stage).trust[0] == 0


def test_the_cue_is_not_trusted_among_other_scenes(features, stage):
    assert cue_of(features, [0, 2, 5, 7], TAGS.select(np.arange(2, 6)), stage).trust[0] < 0.1


def test_one_image_of_another_scene_is_not_trusted(features, stage):
    cue = cue_of(features, [0, 2, 1, 4, 6], TAGS.select(np.arange(1, 6)), stage)
    assert cue.trust_in(0, 0) > 0.9
    assert cue.trust_in(2, 0) < cue.trust_in(0, 0)


def test_an_unknown_tag_is_no_reference(features, stage):
    unsure = TAGS.with_state(np.array([[image, 0] for image in range(4, 8)]), UNKNOWN)
    assert cue_of(features, range(8), unsure, stage).trust[0] == 0


@pytest.mark.parametrize("box", [[50, 47, 70, 66], [0, 0, 17, 21], [100, 60, 120, 64]])
def test_edges_come_from_the_pixels_even_beside_an_edge_of_the_background(box):
    pixels = np.random.default_rng(0).normal(150, 3, (120, 120, 3))
    pixels[72:] -= 100
    pixels[box[1] : box[3], box[0] : box[2]] = (190, 110, 90)
    loose = np.add(box, [-12, -7, 9, 15.5]).clip(0, 120)
    assert abs(place_edges(pixels.astype(np.uint8), loose, 14) - box).max() <= 1


@pytest.mark.parametrize("box", [[40, 40, 75, 70], [0, 0, 120, 120]])
def test_a_box_stays_if_nothing_stands_out(box):
    noise = np.random.default_rng(0).integers(256, size=(120, 120, 3), dtype=np.uint8)
    for pixels in (noise, np.asarray(Image.new("RGB", (120, 120), "grey"))):
        assert place_edges(pixels, np.array(box, float), 14).tolist() == box
