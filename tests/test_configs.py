import pytest

import lcl_torch
from lcl_torch import config
from tests.conftest import TINY

CHOICES = sorted(f"{file.parent.name}={file.stem}" for file in config.CONF.glob("*/*.yaml"))


@pytest.mark.parametrize("choice", CHOICES)
def test_every_choice_builds(choice):
    job = config.train_job(config.compose_config("train", [choice, "out=unused"]))
    assert callable(job.localizer.localize)
    assert (job.detector is None) == (job.config["detector"]["_target_"] is None)


@pytest.mark.parametrize("choice", [{"localizer": "parts"}, {"localizer": "regions"}, {"localizer.learner": "plsa"}])
def test_other_localizers_feed_the_head(demo, tmp_path, choice):
    settings = {key: value for key, value in TINY.items() if not key.startswith("localizer.")}
    quick = {"parts": {}, "regions": {"localizer.K": 3}}.get(choice.get("localizer"), {"localizer.sweeps": 2})
    run = lcl_torch.train(demo, out=tmp_path, report=False, **{"data.split": "val"}, **choice, **settings, **quick)
    (found,) = lcl_torch.load(run).predict(demo / "JPEGImages" / "train_0000.jpg", min_score=0.01)
    assert len(found) > 0
