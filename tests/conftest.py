import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import lcl_torch
from lcl_torch.data.dataset import open_dataset
from lcl_torch.data.demo import write_demo
from lcl_torch.data.readers import DataSource
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.bank import FeatureBank
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.stage import Stage
from tests.simulated_gpu import SimulatedGpu

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports onnxruntime
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the tensors are tiny, and two threads crawl when a core is busy

ROOT = Path(__file__).parent.parent
PUBLIC_DATA = ROOT.parent / "shared" / "data"
DINO = "vit_small_patch14_reg4_dinov2.lvd142m"

# Settings for tests of the plumbing: a tiny untrained backbone, and hardly any training.
TINY_BACKBONE = {"backbone.name": "test_vit", "backbone.weights": "random", "backbone.size": 128}
TINY_PROPOSALS = {"localizer.model.name": "tiny", "localizer.model.weights": "random", "localizer.model.size": 192}
BRIEF_HEAD = {"detector.steps": 12, "detector.composites": 6}
TINY = {**TINY_BACKBONE, **TINY_PROPOSALS, **BRIEF_HEAD, "detector.enlarge": 1}
TINY_TAGS_ONLY = {**TINY_BACKBONE, "experiment": "tags_only", "localizer.sweeps": 4, **BRIEF_HEAD}


def overrides(values):
    return [f"{key}={value}" for key, value in values.items()]


def command(name, *arguments, **options):
    """Run train, evaluate or predict as a user does."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **options.pop("env", {})}
    line = [sys.executable, str(ROOT / f"{name}.py"), *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, env=environment, timeout=600, **options)


def public_data(name):
    if not (PUBLIC_DATA / name).exists():
        pytest.skip(f"the public data set {name} is not beside the checkout")
    return PUBLIC_DATA / name


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def simulated_gpu():
    with SimulatedGpu() as gpu:
        yield gpu


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """The default feature cache of all tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LCL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield Path(os.environ["LCL_CACHE"])


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A small demo set in VOC's layout. Do not change it: copy it."""
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder, {"train": 40, "val": 12})
    return folder


@pytest.fixture(scope="session")
def tiny_run(demo, tmp_path_factory):
    """A finished run on `demo` with the `TINY` settings. Do not change it: copy it."""
    return lcl_torch.train(demo, out=tmp_path_factory.mktemp("tiny") / "run", **TINY)


@pytest.fixture(scope="session")
def engine():
    return Engine.start("cpu")


@pytest.fixture
def stage(engine, tmp_path):
    return Stage(engine, tmp_path / "state").then("test")


@pytest.fixture(scope="session")
def demo_data(demo, engine):
    return open_dataset(DataSource(str(demo)).read("train"), engine)


@pytest.fixture(scope="session")
def demo_features(demo_data, engine, cache):
    """The pretrained backbone's tokens of `demo`'s training images, for tests of accuracy."""
    features = FeatureBank(demo_data.images, Backbone(BackboneSettings(DINO, size=224), engine.hardware), engine, cache)
    features.prepare([features.backbone])
    return features
