import numpy as np
import pytest
import torch

import lcl_torch
from lcl_torch import config
from lcl_torch.data.readers import DataSource
from lcl_torch.ops.boxes import box_iou

CHOICES = sorted(f"{file.parent.name}={file.stem}" for file in config.CONF.glob("*/*.yaml"))
CHOICES = [f"refiners=[{choice[9:]}]" if choice.startswith("refiners=") else choice for choice in CHOICES]


@pytest.mark.parametrize("choice", CHOICES)
def test_every_choice_builds(choice):
    job = config.train_job(config.compose_config("train", [choice, "out=unused"]))
    assert callable(job.localizer.localize)
    assert (job.detector is None) == (job.config["detector"]["_target_"] is None)


@pytest.mark.parametrize(
    "choice",
    [
        {"localizer": "parts"},
        {"localizer": "regions", "localizer.K": 10},
        {"localizer": "patches", "localizer.learner": "plsa"},
    ],
    ids=["parts", "regions", "plsa"],
)
def test_other_localizers_teach_the_head_to_find_new_objects(demo, demo_features, tmp_path, choice):
    """The top box of most new images has the class and the place of an object."""
    brief = {"backbone.size": 224, "detector": "head_quick", "detector.steps": 60, "detector.composites": 16}
    run = lcl_torch.train(demo, out=tmp_path, report=False, audit="none", **choice, **brief)
    val = DataSource(str(demo)).read("val")
    found, right = lcl_torch.load(run).predict([demo / name for name in val.names], min_score=0), []
    for image in val.truth.image.unique().tolist():
        truth = val.truth[val.truth.image == image]
        of_class = truth.xyxy[truth.label == val.tags.classes.index(found[image].labels[0])]
        right.append(bool((box_iou(of_class, torch.from_numpy(found[image].boxes[0])) >= 0.5).any()))
    assert np.mean(right) >= 0.7
