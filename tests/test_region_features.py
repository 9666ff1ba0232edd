"""Proposals, region features and MABO."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from sklearn.metrics import average_precision_score
from torchvision.ops import roi_align

from lcl_torch import UserError
from lcl_torch.data.images import Images
from lcl_torch.evaluation.mabo import mabo_metrics
from lcl_torch.ops.boxes import box_iou
from lcl_torch.papers.lcl.features.fc6 import WarpedRegions, warp
from lcl_torch.papers.lcl.features.grouping import grouped_boxes
from lcl_torch.papers.lcl.features.pooling import pool_contrast, ranking_precision, super_vectors
from lcl_torch.papers.lcl.features.proposal_file import ListedProposals
from lcl_torch.papers.lcl.features.proposals import SelectiveSearch, thinned
from lcl_torch.papers.lcl.features.segments import LEAST_AREA, segment
from lcl_torch.papers.lcl.features.selective_search import fast_search, selective_search, sorted_boxes
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.structures.boxes import Boxes, GroundTruth

EACH_SEARCH = pytest.mark.parametrize("search", [SelectiveSearch(96, 50, 20, name) for name in ("rounds", "opencv")])


def in_memory(*pictures):
    names = [f"folder/{at}.png" for at in range(len(pictures))]
    return Images(names, list(pictures), np.array([picture.size for picture in pictures]), names)


def extract(extractor, images):
    return extractor.compute([extractor.load(images, at) for at in range(len(images))])


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))


def listing(tmp_path, boxes, name="elsewhere/0.png"):
    annotations = [{"image_id": 7, "bbox": box} for box in boxes]
    (tmp_path / "boxes.json").write_text(
        json.dumps({"images": [{"id": 7, "file_name": name}], "annotations": annotations})
    )
    return ListedProposals(tmp_path / "boxes.json")


def test_sharing_the_textures_changes_none_of_opencvs_boxes():
    pixels = np.asarray(noise(24, 18).resize((120, 90)))
    theirs = sorted_boxes(fast_search(pixels, 30))
    assert len(theirs) > 50
    np.testing.assert_array_equal(selective_search(pixels, 30), theirs)


@EACH_SEARCH
def test_selective_search_finds_a_plain_object_and_workers_agree(search, monkeypatch):
    picture = Image.new("RGB", (400, 300), "navy")
    picture.paste("orange", (100, 60, 300, 160))
    images = in_memory(picture, noise(200, 150).resize((400, 300)))
    alone = extract(search, images)
    assert box_iou(torch.tensor(alone[0]["xyxy"]), torch.tensor([100.0, 60, 300, 160])).max() > 0.85
    assert (alone[1]["xyxy"][:, 2:] - alone[1]["xyxy"][:, :2]).min() >= 20 - 1e-3
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    for ours, theirs in zip(alone, extract(search, images), strict=True):
        np.testing.assert_array_equal(ours["xyxy"], theirs["xyxy"])


@pytest.mark.parametrize("size", [(3000, 30), (30, 3000), (500, 190), (1, 1), (2, 700), (19, 19)])
@EACH_SEARCH
def test_selective_search_takes_any_shape(search, size):
    for record in extract(search, in_memory(noise(*size), Image.new("RGB", size, "white"))):
        assert [0, 0, *size] in record["xyxy"].tolist()
        assert (record["xyxy"] >= 0).all() and (record["xyxy"] <= np.tile(size, 2)).all()


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 40), st.sampled_from([2, 256]))
def test_segments_are_connected_and_large_enough(seed, height, width, levels):
    colours = np.random.default_rng(seed).integers(levels, size=(height, width, 3), dtype=np.uint8)
    segments = segment(colours, 1)
    assert np.bincount(segments.ravel()).min() >= min(LEAST_AREA, height * width)
    assert all(ndimage.label(segments == number)[1] == 1 for number in range(segments.max() + 1))


def test_segments_follow_edges_and_grow_with_the_scale():
    colours = np.asarray(noise(30, 20).resize((120, 80))) // 8
    colours[:, 50:] += 150
    fine, coarse = segment(colours, 2), segment(colours, 200)
    assert fine.max() > 5 * coarse.max()
    for segments in (fine, coarse):
        assert not set(segments[:, :48].ravel()) & set(segments[:, 52:].ravel())


@given(st.integers(0, 10**6))
def test_grouping_ends_in_the_whole_image_and_joins_like_neighbours(seed):
    rng = np.random.default_rng(seed)
    left, top = rng.integers(10, 40, 2)
    pixels = np.full((90, 120, 3), (20, 40, 200), np.uint8)
    pixels[top : top + 40, left : left + 30] = (220, 60, 20)
    pixels[top : top + 40, left + 30 : left + 60] = (220, 110, 20)
    boxes = torch.tensor(grouped_boxes(pixels, 50)).float()
    for wanted in ([0, 0, 120, 90], [left, top, left + 30, top + 40], [left, top, left + 60, top + 40]):
        assert box_iou(boxes, torch.tensor(wanted).float()).max() > 0.85


def test_thinning_keeps_the_largest_box_and_all_sizes():
    boxes = np.array([[0, 0, side, side] for side in range(1, 101)])
    assert thinned(boxes, 4)[:, 2].tolist() == [100, 75, 50, 25]


def test_listed_proposals_are_clipped_and_joined_by_the_whole_image(tmp_path):
    proposals = listing(tmp_path, [[10, 5, 20, 10], [30, 20, 50, 50], [5, 5, 0, 9], [float("nan"), 0, 5, 5]])
    (record,) = extract(proposals, in_memory(noise(40, 30)))
    assert record["xyxy"].tolist() == [[0, 0, 40, 30], [10, 5, 30, 15], [30, 20, 40, 30]]


def test_bad_proposal_files_are_refused(tmp_path):
    images = in_memory(noise(40, 30))
    with pytest.raises(UserError, match=r"absent\.json cannot be read"):
        extract(ListedProposals(tmp_path / "absent.json"), images)
    with pytest.raises(UserError, match=r"do not list the image folder/0\.png"):
        extract(listing(tmp_path, [], "other.png"), images)
    with pytest.raises(UserError, match="not a COCO file"):
        extract(listing(tmp_path, [[1, 2, 3]]), images)


def test_fc6_describes_what_is_in_the_box(tmp_path):
    picture = Image.new("RGB", (240, 80))
    for left, part in [(0, noise(80, 80)), (80, noise(8, 8).resize((80, 80))), (160, noise(80, 80))]:
        picture.paste(part, (left, 0))
    proposals = listing(tmp_path, [[left + 8, 8, 64, 64] for left in (0, 80, 160)])
    extractor = WarpedRegions(proposals, 10, "alexnet", "random", 64, Hardware(torch.device("cpu")))
    (record,) = extract(extractor, in_memory(picture))
    _, first, other, twin = record["x"] * record["scale"]
    assert record["x"].shape == (4, 4096) and record["x"].min() == 0
    assert np.abs(first - twin).sum() < 0.1 * np.abs(first - other).sum()
    with pytest.raises(UserError, match="AlexNet needs"):
        extract(replace(extractor, weights=None), in_memory(picture))


@given(st.integers(0, 2**31), st.integers(1, 40), st.integers(1, 40), st.integers(1, 9))
def test_warping_is_torchvisions_roi_align(seed, height, width, side):
    generator = torch.Generator().manual_seed(seed)
    pixels, corners = torch.rand(3, height, width, generator=generator), torch.rand(5, 2, 2, generator=generator)
    corners[0] = torch.tensor([[0, 0], [1, 1]])
    boxes = (corners.sort(dim=1).values * torch.tensor([width, height])).flatten(1)
    expected = roi_align(pixels[None], [boxes], side, sampling_ratio=2, aligned=True)
    torch.testing.assert_close(warp(pixels, boxes, side), expected, atol=1e-4, rtol=0)


def test_fc6_needs_no_compiler_and_its_passes_follow_the_memory(tmp_path, monkeypatch):
    # This sends `roi_align` down the path that it takes on a deterministic GPU, and leaves no compiler there.
    monkeypatch.setattr(sys.modules["torchvision.ops.roi_align"], "_has_ops", lambda: False)
    monkeypatch.setattr(sys.modules["torchvision.ops.roi_align"], "_roi_align", None)
    proposals = listing(tmp_path, [[left, 8, 40, 40] for left in range(5)])

    def passes_and_features(crop, chunk_bytes):
        hardware, passes = Hardware(torch.device("cpu"), chunk_bytes=chunk_bytes), []
        extractor = WarpedRegions(proposals, 10, "alexnet", "random", crop, hardware)
        extractor.__dict__["_network"] = lambda crops: passes.append(len(crops)) or crops.flatten(1)
        return passes, extract(extractor, in_memory(noise(80, 80)))[0]["x"]

    (whole, x), (parts, same) = passes_and_features(64, 2**23), passes_and_features(64, 2**21)
    assert (whole, parts, passes_and_features(128, 2**23)[0]) == ([6], [3, 3], [3, 3])
    np.testing.assert_array_equal(x, same)


def test_pooling_is_the_mean_inside_less_the_mean_of_the_ring():
    tokens = torch.randn(1, 9, 10, 3, generator=torch.Generator().manual_seed(0))
    inside, outer = tokens[0, 3:5, 4:6].sum(dim=(0, 1)), tokens[0, 2:6, 3:7].sum(dim=(0, 1))
    pooled = pool_contrast(tokens, torch.tensor([[[4.0, 3, 6, 5]]]), ring=0.25, ring_weight=0.8, area_power=0.5)
    torch.testing.assert_close(pooled[0, 0], 2 * (inside / 4 - 0.8 * (outer - inside) / 12))


def test_super_vectors_hold_each_words_residuals():
    x, codebook = torch.tensor([[1.0, 2], [3, 4], [5, 6], [9, 9]]), torch.tensor([[1.0, 1], [0, 0], [5, 5]])
    coded = super_vectors(x, torch.tensor([0, 0, 2, 1]), torch.tensor([True, True, True, False]), codebook)
    torch.testing.assert_close(coded, torch.tensor([2.0, 4, 0, 0, 0, 1]) / 3)


def test_ranking_precision_is_scikit_learns_even_with_ties():
    rng = np.random.default_rng(0)
    scores, positive = rng.integers(6, size=(5, 40)).astype("f"), rng.random(40) < 0.3
    expected = [average_precision_score(positive, row) for row in scores]
    np.testing.assert_allclose(ranking_precision(torch.tensor(scores), torch.tensor(positive)), expected, rtol=1e-5)


def test_mabo_averages_over_objects_and_then_classes():
    whole, half = [0.0, 0, 10, 10], [0.0, 0, 10, 5]
    truth = GroundTruth(
        torch.tensor([1, 0, 1]), torch.tensor([0, 0, 1]), torch.tensor([whole] * 3), torch.zeros(3).bool()
    )
    boxes = Boxes(torch.tensor([0, 0, 1]), torch.tensor([0, 0, 1]), torch.tensor([half, whole, half]), torch.ones(3))
    records = [{"proposals": np.array([box], "f")} for box in (whole, half)]
    metrics = mabo_metrics(boxes, records, truth, ["a", "b", "unseen"])
    assert metrics["mabo"]["per_class"] == {"a": 50, "b": 50}
    assert metrics["proposal_mabo"]["per_class"] == {"a": 75, "b": 50}
    assert list(mabo_metrics(boxes, [{}, {}], truth, ["a", "b"])) == ["mabo"]


@pytest.mark.gpu
@pytest.mark.parametrize("cnn", ["vgg16", "alexnet"])
def test_fc6_on_a_gpu_is_that_on_the_cpu(tmp_path, cnn):
    proposals, images = listing(tmp_path, [[5, 5, 30, 20]]), in_memory(noise(60, 40))
    on_gpu, on_cpu = (
        extract(WarpedRegions(proposals, 10, cnn, "random", 64, Hardware(torch.device(device))), images)[0]
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu["x"], on_cpu["x"], atol=2)
