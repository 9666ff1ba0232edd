"""Instances, and the refiners' place between the localizer and the detector."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcl_torch import config
from lcl_torch.localizers.base import Localization
from lcl_torch.refiners.base import refined
from lcl_torch.refiners.pixel_fitting import PixelFitting
from lcl_torch.structures.instances import Instances, StoredInstances

ROWS = st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0.125, 0.25, 0.5, 1]), st.booleans()), max_size=6)


def instances(rows):
    labels, scores, drawn = np.reshape(rows, (-1, 3)).T
    return Instances(np.ones((len(rows), 4)), labels, scores, np.full((len(rows), 2, 3), 200), drawn=drawn)


@given(ROWS, st.integers(0, 6))
def test_instances_can_be_cut_and_joined_again(rows, cut):
    whole = instances(rows)
    np.testing.assert_equal(Instances.cat([whole[:cut], whole[cut:]]).record(), whole.record())


@given(ROWS)
def test_the_confident_are_the_drawn_the_high_and_each_class_s_best(rows):
    best = {label: max(score for own, score, _ in rows if own == label) for label, _, _ in rows}
    expected = [drawn or score >= 0.5 or score == best[label] for label, score, drawn in rows]
    assert instances(rows).confident(0.5).tolist() == expected


def test_instances_come_back_from_saved_state_as_they_were(stage):
    given = [instances([(1, 0.5, True), (0, 1, False)]), Instances([], [], [])]
    records = stage.map("boxes", np.arange(2), list, lambda images: [given[at].record() for at in images], 1)
    np.testing.assert_equal([own.record() for own in StoredInstances(records, 2)], [own.record() for own in given])


def test_columns_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="2 labels, but 1 scores"):
        Instances(np.ones((2, 4)), [0, 1], [0.5])


def test_no_refiner_moves_a_drawn_box():
    @dataclass(frozen=True)
    class Doubling:
        def refine(self, features, tags, found, stage):
            return [replace(own, boxes=own.boxes * 2) for own in found.instances]

    found = Localization([instances([(0, 1, True)]), instances([(0, 1, False)])])
    assert refined(found, Doubling(), None, None, None).boxes.xyxy.tolist() == [[1] * 4, [2] * 4]


def test_pixel_fitting_leaves_boxes_without_masks_alone(demo_features, demo_data, stage):
    found = Localization([Instances([5, 6, 70, 80], [0], [1])] * len(demo_data.tags), loose=np.ones(9, bool))
    assert refined(found, PixelFitting(), demo_features, demo_data.tags, stage).boxes.xyxy.equal(found.boxes.xyxy)


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ([], ["PixelFitting", "SelfTraining"]),
        (["refiners=[self_training,pixel_fitting]"], ["SelfTraining", "PixelFitting"]),
        (["refiners=[pixel_fitting]"], ["PixelFitting"]),
        (["refiners=[]"], []),
    ],
)
def test_refiners_run_in_the_order_given(settings, names):
    job = config.train_job(config.compose_config("train", ["out=unused", *settings]))
    assert [type(refiner).__name__ for refiner in job.refiners] == names
