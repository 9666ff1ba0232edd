import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcl_torch.ops.outlines import coherence, outline
from lcl_torch.refiners.pixel_fitting import attention_pull, fit_objects
from lcl_torch.structures.instances import Instances

PATCH, ROWS, COLUMNS = 14, 12, 20
SIZE = np.array([COLUMNS, ROWS]) * PATCH
CENTRES = np.indices((ROWS, COLUMNS))[::-1].transpose(1, 2, 0) + 0.5


def picture(*boxes):
    pixels = np.random.default_rng(0).integers(180, 200, (*SIZE[::-1], 3), np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = (150, 30, 30)
    return pixels


def found(box):
    """One object, whose mask covers every patch that `box` touches."""
    mask = np.zeros((1, ROWS, COLUMNS), np.uint8)
    mask[0, box[1] // PATCH : -(-box[3] // PATCH), box[0] // PATCH : -(-box[2] // PATCH)] = 255
    return Instances([box], [0], [0.9], mask)


def looking_at(*boxes):
    """The pull of patches that each look at the centre of the nearest box."""
    offsets = np.reshape(boxes, (-1, 1, 1, 2, 2)).mean(axis=3) / PATCH - CENTRES
    nearest = np.linalg.norm(offsets, axis=-1).argmin(axis=0)
    return np.take_along_axis(offsets, nearest[None, ..., None], axis=0)[0, :, :, None] / 2


def trace(objects, pixels, pull, traced=True):
    return fit_objects(objects, np.array([traced]), pixels, pull, SIZE)


@given(st.integers(0, 120), st.integers(0, 70), st.integers(40, 150), st.integers(40, 90))
def test_a_box_on_a_plain_background_is_fitted_to_the_pixel(left, top, width, height):
    box = [left, top, left + width, top + height]
    objects = found(box)
    objects.boxes[:] += [-5, -5, 5, 5]
    fitted = trace(objects, picture(box), looking_at(box)).boxes[0]
    assert fitted == pytest.approx(box, abs=2)


def test_where_colours_say_nothing_the_mask_decides():
    noise = np.random.default_rng(0).integers(0, 256, (*SIZE[::-1], 3), np.uint8)
    window = outline(noise, found([56, 28, 168, 112]).masks[0])
    assert window.box(window.inside > 0.5) == pytest.approx([4, 2, 12, 8], abs=0.4)


def test_attention_decides_whether_a_gap_parts_two_objects():
    first, second, both = [28, 42, 120, 112], [132, 42, 224, 112], [28, 42, 224, 112]
    parted = trace(found(both), picture(first, second), looking_at(first, second))
    assert parted.boxes == pytest.approx(np.array([first, second]), abs=2)
    assert ((parted.masks > 127).sum(axis=0) <= 1).all()
    assert trace(found(both), picture(first, second), looking_at(both)).boxes == pytest.approx(np.array([both]), abs=2)


def test_a_crowd_has_a_lower_quality_than_one_object():
    box, thirds = [28, 42, 238, 112], [[left, 42, left + 70, 112] for left in (28, 98, 168)]
    one, crowd = (trace(found(box), picture(box), looking_at(*boxes)).quality for boxes in ([box], thirds))
    assert one > 0.8 > 0.6 > crowd


def test_a_backbone_without_attention_gets_fitted_boxes_and_no_cuts():
    first, second, both = [30, 45, 120, 110], [132, 45, 220, 110], [30, 45, 220, 110]
    traced = trace(found(both), picture(first, second), attention_pull(np.zeros((ROWS, COLUMNS, 1), np.float32)))
    assert traced.boxes == pytest.approx(np.array([both]), abs=2)


def test_a_class_that_is_not_traced_keeps_its_objects():
    objects = found([30, 45, 120, 110])
    traced = trace(objects, picture([50, 50, 100, 100]), looking_at([50, 50, 100, 100]), traced=False)
    assert all((getattr(traced, name) == values).all() for name, values in objects.record().items())


@given(st.integers(0, 10**6))
def test_coherence_is_a_correlation(seed):
    rng = np.random.default_rng(seed)
    weights = rng.random((3, ROWS, COLUMNS)) * (rng.random((3, ROWS, COLUMNS)) < rng.random())
    assert (abs(coherence(rng.normal(size=(ROWS, COLUMNS, 2, 2)), weights)) <= 1).all()
    assert coherence(-CENTRES[:, :, None], np.ones((1, ROWS, COLUMNS))) == pytest.approx(1, abs=0.01)
