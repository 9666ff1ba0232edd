"""Stages from other packages: the example of the docs, by entry point and as objects."""

import json
import shutil
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import yaml
from hydra.core.config_store import ConfigStore

import lcl_torch
from lcl_torch import config
from lcl_torch.detectors.base import DEFINED
from lcl_torch.localizers.base import Localization
from lcl_torch.structures.instances import Instances
from tests.conftest import ROOT, TINY_BACKBONE, overrides
from tests.outputs_support import run_command
from tests.test_pipeline import boxes_of

ENTRY_POINTS = """
[lcl_torch.detector]
mean_box = plugin_example:MeanBox
[lcl_torch.localizer]
corner = tests.test_plugins:Corner
broken = no_such_module:Thing
[lcl_torch.refiners]
shift = tests.test_plugins:Shift
"""
QUICK = {**TINY_BACKBONE, "audit": "none", "report": False}


@dataclass(frozen=True)
class Corner:
    side: int = 40

    def needs(self, backbone):
        return []

    def localize(self, features, tags, stage):
        each = (tags.pairs[tags.pairs[:, 0] == image, 1] for image in range(len(tags)))
        return Localization([Instances([[0, 0, self.side, self.side]] * len(c), c, [1] * len(c)) for c in each])


@dataclass(frozen=True)
class Shift:
    by: float

    def refine(self, features, tags, found, stage):
        return [replace(own, boxes=own.boxes + self.by) for own in found.instances]


def forget_example():
    sys.modules.pop("plugin_example", None)
    DEFINED.pop("mean_box", None)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The example as pip would leave it: a module, and a folder of metadata beside it."""
    (metadata := tmp_path / "site" / "example-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: example\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    shutil.copy(ROOT / "docs" / "plugin_example.py", metadata.parent)
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.setattr(ConfigStore.instance(), "repo", dict(ConfigStore.instance().repo))
    yield metadata
    forget_example()


def assert_finds_the_shifted_corner(run):
    assert {tuple(box[2]) for box in boxes_of(run)} == {(8, 8, 32, 32)}
    (found,) = lcl_torch.load(run).predict(np.zeros((480, 640, 3), np.uint8), min_score=0)  # twice the demo's size
    assert len(found) > 1
    np.testing.assert_allclose(found.boxes, [[16, 16, 80, 80]] * len(found), rtol=1e-5)


def test_the_command_finds_plugins_by_entry_point_and_their_model_loads(installed, demo, tmp_path):
    chosen = ["localizer=corner", "localizer.side=32", "refiners=[shift]", "refiners.shift.by=8", "detector=mean_box"]
    run = tmp_path / "run"
    assert run_command("train", f"data.path={demo}", f"out={run}", *chosen, *overrides(QUICK)) == 0
    assert "plugin_example" not in (run / "model" / "model.json").read_text()
    forget_example()
    assert_finds_the_shifted_corner(run)
    assert "ap" in json.loads((lcl_torch.evaluate(run, demo, report=False) / "metrics.json").read_text())["detector"]

    forget_example()
    shutil.rmtree(installed)
    with pytest.raises(lcl_torch.UserError, match="'mean_box', is not known here: install"):
        lcl_torch.load(run)


def test_objects_need_no_entry_point(installed, demo, tmp_path):
    shutil.rmtree(installed)
    from plugin_example import MeanBox

    stages = {"localizer": Corner(32), "refiners": [Shift(3), "pixel_fitting", Shift(5)], "detector": MeanBox()}
    run = lcl_torch.train(demo, out=tmp_path / "run", **stages, **QUICK | {"report": True})
    assert_finds_the_shifted_corner(run)
    assert yaml.safe_load((run / "config.yaml").read_text())["localizer"] == {"object": "Corner(side=32)"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"localizer": "corner", "localizer.side": "wide"}, "localizer.side=wide is not valid"),
        ({"localizer": "cornre"}, "the choices are .*corner"),
        ({"localizer": "broken"}, "plug-in broken .* cannot be imported"),
        ({"refiners": ["shift"]}, "refiners.shift.by"),
        ({"localizer": Shift(1)}, "takes a dataclass with needs and localize"),
        ({"localizer": Corner}, "is a class"),
        ({"localizer": Corner(), "localizer.K": 3}, "localizer.K cannot go with"),
    ],
)
def test_what_cannot_work_is_refused(installed, demo, tmp_path, settings, cause):
    with pytest.raises(lcl_torch.UserError, match=cause):
        lcl_torch.train(demo, out=tmp_path / "run", **settings)


def test_a_plugin_that_is_not_chosen_is_not_imported(installed):
    config.compose_config("train", ["detector=linear"])
    assert "plugin_example" not in sys.modules
