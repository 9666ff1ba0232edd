"""Every preset and command on the simulated GPU, through the command line and the Python calls alone."""

import shutil

import numpy as np
import pytest
import torch

import lcl_torch
from lcl_torch import config
from lcl_torch.data.demo import write_demo
from tests.conftest import TINY, TINY_BACKBONE, TINY_PROPOSALS, overrides, public_data
from tests.outputs_support import read_json, rows_of, run_command
from tests.simulated_gpu import SimulatedGpu

pytestmark = pytest.mark.simulated_gpu

# Hardly any training, for each kind of stage.
PROPOSALS = " ".join(overrides(TINY_PROPOSALS))
PATCHES = "localizer=patches localizer.sweeps=2"
HEAD = "detector.steps=4 detector.composites=3"
REGIONS = "localizer.regions.search_size=64 localizer.regions.most=12 localizer.iterations=2 localizer.svm_steps=2"
OFFLINE = f"{REGIONS} localizer.K=3 localizer.T=2"
ONLINE = f"{OFFLINE} localizer.online_steps=2"
FC6 = "localizer.regions.weights=random localizer.regions.crop=64 localizer.regions.most=3"
LINEAR = "detector.sweeps=2"
PARTS = "localizer.words.count=20 localizer.model.sweeps=2"
DPM = "detector.components=1 detector.parts=2 detector.root_area=25 detector.size=96 detector.steps=10"

PRESETS = {
    "accurate": f"{PROPOSALS} {HEAD}",
    "fast": f"{PATCHES} {HEAD}",
    "ilsvrc": f"data.format=auto {ONLINE} {LINEAR}",
    "lcl": f"{OFFLINE} {LINEAR}",
    "lcl_online": f"{ONLINE} {LINEAR}",
    "lcl_paper": f"{REGIONS} {FC6} localizer.K=[2,3] localizer.T=2 localizer.penalty=1 {LINEAR}",
    "tags_only": f"{PATCHES} {HEAD}",
    "parts": PARTS,
    "parts_paper": PARTS,
    "parts_paper_improved": f"data=files ~data.views {PARTS}",
    "parts_paper_original": f"data=files ~data.views {PARTS}",
}
SET_UPS = {
    **{name: f"experiment={name} {settings}" for name, settings in PRESETS.items()},
    "tiles": f"tile=240 {PROPOSALS} {HEAD}",
    "no cache": f"cache=none {PROPOSALS} {HEAD}",
    "sample": f"data.max_per_class=2 localizer.learner=plsa {PATCHES} {HEAD}",
    "convolutional": f"backbone.name=resnet10t trainer.precision=32-true {PATCHES} {HEAD}",
    "dpm": f"detector=dpm {DPM} detector.root_rounds=1 detector.part_rounds=1 detector.negative_images=2 {PATCHES}",
}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    write_demo(folder, {"train": 12, "val": 4})
    return folder


def on_the_gpu(gpu, name, out, *arguments):
    """Run a command, see that the card did the work, and return its metrics."""
    before = gpu.launches
    assert run_command(name, f"out={out}", *arguments) == 0
    metrics = read_json(out / "metrics.json")
    assert metrics["hardware"].startswith("Simulated GPU") and gpu.launches > before + 50
    return metrics


def test_no_preset_is_left_out():
    assert set(PRESETS) == {file.stem for file in config.CONF.glob("experiment/*.yaml")}


@pytest.mark.parametrize("name", SET_UPS)
def test_every_set_up_trains_and_predicts(name, few, simulated_gpu, tmp_path):
    run, settings = tmp_path / "run", [*overrides(TINY_BACKBONE), *SET_UPS[name].split()]
    on_the_gpu(simulated_gpu, "train", run, f"data.path={few}", "report=false", *settings)
    assert len(rows_of(run / "boxes.json")) >= 8
    if not name.startswith("parts"):  # which give boxes only
        image = few / "JPEGImages" / "val_0000.jpg"
        on_the_gpu(simulated_gpu, "predict", tmp_path / "new", f"run={run}", f"images={image}", "report=false")


def test_every_command_runs(few, simulated_gpu, tmp_path):
    run, data = tmp_path / "run", f"data.path={few}"
    trained = on_the_gpu(simulated_gpu, "train", run, data, *overrides(TINY))
    assert max(stage["peak_gpu_memory_mb"] for stage in trained["stages"].values()) > 0
    assert on_the_gpu(simulated_gpu, "evaluate", tmp_path / "scores", data, f"run={run}")["images"] == 4
    images = f"images={few / 'JPEGImages' / 'val_*'}"
    on_the_gpu(simulated_gpu, "predict", tmp_path / "new", f"run={run}", images, "min_score=0", "draw=true", "tile=240")
    detections = f"detections={tmp_path / 'new' / 'boxes.json'}"
    assert run_command("evaluate", data, detections, f"out={tmp_path / 'again'}") == 0
    assert run_command("export", f"run={run}", "export=[coco,yolo]") == 0
    assert run_command("cache") == 0


def test_python_gives_the_boxes_of_the_cpu_for_any_kind_of_image(tiny_run, demo):
    file = demo / "JPEGImages" / "val_0000.jpg"
    pixels = torch.randint(256, (3, 90, 120), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    expected = lcl_torch.load(tiny_run, accelerator="cpu", precision=32).predict([file, pixels, pixels], min_score=0)
    with SimulatedGpu(bf16=False) as gpu:
        found = lcl_torch.load(tiny_run).predict([file, pixels, pixels.cuda()], min_score=0)
    assert gpu.launches > 50
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.scores[:3], theirs.scores[:3], atol=1e-3)
        np.testing.assert_allclose(ours.boxes[0], theirs.boxes[0], atol=0.5)


def test_python_waits_for_the_card_by_the_batch_and_not_by_the_image(tiny_run, demo):
    def waits(count):
        with SimulatedGpu(bf16=False) as gpu:
            lcl_torch.load(tiny_run).predict([demo / "JPEGImages" / "val_0000.jpg"] * count)
        return gpu.waits.total()

    assert waits(5) == waits(1)


def test_a_small_card_takes_smaller_passes_to_the_same_boxes(tiny_run, demo):
    def predict(memory):
        with SimulatedGpu(memory, bf16=False) as gpu:
            found = lcl_torch.load(tiny_run).predict(demo / "JPEGImages" / "val_*", min_score=0)
        return np.array([own.scores[0] for own in found]), gpu.launches

    (roomy, few_launches), (tight, many_launches) = predict(2**33), predict(2**24)
    assert many_launches > few_launches
    np.testing.assert_allclose(tight, roomy, atol=1e-3)


def test_an_interrupted_run_goes_on_to_the_same_boxes(few, simulated_gpu, tmp_path, monkeypatch):
    step, steps = torch.optim.AdamW.step, iter(range(6))

    def interrupted(*args):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        return step(*args)

    whole = lcl_torch.train(few, out=tmp_path / "whole", report=False, **TINY)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("lcl_torch.runtime.stage.SAVE_EVERY_SECONDS", 0)
        patch.setattr(torch.optim.AdamW, "step", interrupted)
        lcl_torch.train(few, out=tmp_path / "parts", report=False, **TINY)
    resumed = lcl_torch.train(few, out=tmp_path / "parts", report=False, **TINY)
    assert rows_of(resumed / "boxes.json") == rows_of(whole / "boxes.json")


def test_the_default_finds_fruit_in_photos(simulated_gpu, tmp_path):
    """With pretrained weights, a smaller input and short training."""
    for split, count in {"train": 24, "val": 8}.items():
        (tmp_path / split).mkdir()
        for file in sorted((public_data("suite/fruit") / split).iterdir())[: 2 * count]:  # a photo and its labels
            shutil.copy(file, tmp_path / split)
    short = {
        "backbone.size": 168,
        "localizer": "patches",
        "localizer.sweeps": 10,
        "detector.steps": 40,
        "detector.channels": 32,  # a CPU without bf16 is slow to stand in for a GPU
        "detector.draft_share": 0,
        "detector.composites": 12,
    }
    run = lcl_torch.train(tmp_path / "train", out=tmp_path / "run", report=False, **short)
    trained, scores = (read_json(out / "metrics.json") for out in (run, lcl_torch.evaluate(run, tmp_path / "val")))
    assert trained["hardware"] == scores["hardware"] == "Simulated GPU, bfloat16"
    assert trained["localizer"]["corloc"]["mean"] > 40
    assert any(map(len, lcl_torch.load(run).predict(tmp_path / "val")))
