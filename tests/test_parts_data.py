"""The two data sets of the shared-parts paper: VOC 2007 6×2 and Object Discovery."""

import numpy as np
import pytest
from PIL import Image

from lcl_torch.data.readers import DataSource
from lcl_torch.data.readers.voc6x2 import Voc6x2Source
from lcl_torch.errors import UserError
from tests.conftest import public_data


def test_6x2_scores_all_its_entries():
    listing = Voc6x2Source(str(public_data("VOCdevkit/VOC2007")), str(public_data("voc2007_6x2"))).read("train")
    scored = np.unique(np.stack([listing.truth.image, listing.truth.label], axis=1), axis=0)
    assert (len(listing.names), len(listing.tags.classes), len(scored)) == (463, 12, 478)
    assert np.array_equal(scored, listing.tags.pairs)


def test_an_entry_gets_every_box_of_its_voc_class_and_no_other(demo, tmp_path):
    (tmp_path / "ball_left.txt").write_text("train_0000\ntrain_0004\nval_0000\n")
    (tmp_path / "ball_right.txt").write_text("train_0004\n")
    voc, source = DataSource(str(demo)).read("train"), Voc6x2Source(str(demo), str(tmp_path), "train")
    listing, balls = source.read("train"), voc.truth[voc.truth.label == voc.tags.classes.index("ball")]
    assert listing.tags.pairs.tolist() == [[0, 0], [1, 0], [1, 1]]
    for image, label in listing.tags.pairs.tolist():
        own = listing.truth[(listing.truth.image == image) & (listing.truth.label == label)]
        assert own.xyxy.tolist() == balls[balls.image == voc.names.index(listing.names[image])].xyxy.tolist() != []
    assert Voc6x2Source(str(demo), str(tmp_path), "train", views=False).read("train").tags.classes == ("ball",)


def test_lists_that_do_not_fit_are_refused(demo, tmp_path):
    with pytest.raises(UserError, match="holds no lists"):
        Voc6x2Source(str(demo), str(tmp_path), "train").read("train")
    (tmp_path / "bus_left.txt").write_text("train_0000")
    with pytest.raises(UserError, match=r"bus_left\.txt lists the class bus"):
        Voc6x2Source(str(demo), str(tmp_path), "train").read("train")


@pytest.fixture
def discovery(tmp_path):
    for folder, values in {"Car100": [255, 0], "Car": [255, 255, 255], "Horse100": [1]}.items():
        (tmp_path / "Data" / folder / "GroundTruth").mkdir(parents=True)
        for number, value in enumerate(values):
            mask = np.zeros((30, 40), np.uint8)
            mask[5:10, 8:12] = mask[15:20, 20:30] = value
            Image.new("RGB", (40, 30), (number, 0, 0)).save(tmp_path / "Data" / folder / f"{number}.jpg")
            Image.fromarray(mask).save(tmp_path / "Data" / folder / "GroundTruth" / f"{number}.png")
    return tmp_path


def test_object_discovery_takes_boxes_from_masks_and_keeps_noisy_images_tagged(discovery):
    listing = DataSource(str(discovery)).read("train")
    assert listing.names == ["Data/Car100/0.jpg", "Data/Car100/1.jpg", "Data/Horse100/0.jpg"]
    assert listing.tags.classes == ("Car", "Horse") and listing.tags.pairs.tolist() == [[0, 0], [1, 0], [2, 1]]
    assert listing.truth.image.tolist() == [0, 2] and listing.truth.xyxy.tolist() == [[8, 5, 30, 20]] * 2
    assert len(DataSource(str(discovery), split="all").read("train").names) == 4
    assert DataSource(str(discovery / "Data/Horse100")).read("train").names == ["0.jpg"]


def test_a_broken_mask_is_named(discovery):
    (discovery / "Data/Car100/GroundTruth/1.png").write_bytes(b"not a picture")
    with pytest.raises(UserError, match=r"1\.png is not a readable mask"):
        DataSource(str(discovery)).read("train")
