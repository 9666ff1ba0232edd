import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import lcl_torch
from lcl_torch import UserError, cli, config
from lcl_torch.outputs import manifest, publish
from tests.conftest import ROOT, TINY, TINY_BACKBONE, command, overrides
from tests.outputs_support import files_in, read_json, run_command

QUICK = {
    **TINY_BACKBONE,
    "localizer": "patches",
    "localizer.sweeps": 2,
    "localizer.rounds": 0,
    "detector": "none",
    "audit": "none",
}


@pytest.fixture
def photos(demo, tmp_path):
    for number in range(6):
        (tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(demo / f"JPEGImages/train_000{number}.jpg", tmp_path / "photos" / "ab"[number % 2])
    return tmp_path / "photos"


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


# Those that need no look at the data come first: they must not wait for torch.
QUICK_REFUSALS = {
    "train data.path=nowhere out=new": "nowhere does not exist",
    "train data.path=empty out=new": "no images",
    "predict run=run images=empty out=new": "holds no images",
    "train data.path=photos": "pass out=DIR",
    "train data.path=photos out=new colour=red": "no setting called colour",
    "train data.path=photos out=new localizer.k=3": "no setting called localizer.k",
    "train data.path=photos out=new +trainer.max_epochs=3": "no setting called trainer.max_epochs",
    "train data.path=photos out=new detector=yolo": "the choices are",
    "train data.path=photos out=new export=[coco,json]": "export=json is not a format",
    "train data.path=photos out=new seed=abc": "takes a whole number",
    "train data.path=photos out=new seed=1,2": "add -m",
    "train data.path=photos out=new min_score=50": "between 0 and 1",
    "train data.path=photos out=new logger=wandb logger.mode=loud": "takes auto or offline",
    "train photos": "photos is not a setting",
    "train data.path=photos out=run": "already holds finished results",
    "train data.path=photos out=run export=yolo": "lcl-export",
    "train data.path=photos out=run/boxes.json/new": "is a file",
    "evaluate data.path=photos": "either run=DIR or detections=FILE",
    "evaluate run=run data.path=photos protocol=best": "the choices are",
    "evaluate detections=run/boxes.json data.path=photos": "pass out=DIR",
    "predict run=nowhere images=photos out=new": "nowhere does not exist",
    "predict run=run images=nowhere out=new": "nowhere does not exist",
    "predict run=run images=photos/*.png out=new": "holds no images",
    "predict run=run images=photos out=run overwrite=true": "holds a trained model",
    "train data.path= out=new": "data.path is empty",
    "evaluate run=run data.path=": "data.path is empty",
    "train data.path=photos out=new detector=null": "the choices are dpm, head",
    "train data.path=photos out=new audit=False": "the choices are default, none",
    "export run=run export=csv min_score=50": "between 0 and 1",
    "export run=run": "nothing to write",
    "export run=photos export=coco": "not a finished run",
}
REFUSALS = QUICK_REFUSALS | {
    "train out=new": "pass data.path=PATH",
    "train data.path=photos out=photos/results": "among the images",
    "train data.path=photos out=new cache=photos/a/cache": "among the images",
    "train data.path=photos out=new localizer.K=many": "takes a whole number",
    "train data.path=photos out=new backbone.name=no_such_net": "not a model that timm knows",
    "train data.path=photos out=new backbone.weights=empty": "are not at",
    "evaluate run=run data.path=photos": "None of the data's classes",
    "predict run=photos images=photos out=new": "not a finished run",
    "train data.path=run/model out=new": "no class folders",
    "predict run=run images=photos out=photos/a": "among the images",
}


@pytest.mark.parametrize("line", REFUSALS)
def test_bad_input_gets_one_sentence_and_nothing_is_written(line, photos, run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    before = set(tmp_path.rglob("*"))
    assert run_command(*line.split(), *["trainer.enable_progress_bar=false"] * (not line.startswith("export"))) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("Error: ") and message.endswith(".") and REFUSALS[line] in message
    assert set(tmp_path.rglob("*")) == before


def modules_after(lines, folder):
    """Run command lines in a new interpreter. Returns what it imported, and any use of the network."""
    script = f"""
import json, sys
from lcl_torch import cli
uses = []
sys.addaudithook(lambda event, _: uses.append(event) if event in ("socket.connect", "socket.getaddrinfo") else None)
for line in {lines!r}:
    sys.argv = line.split()
    try:
        getattr(cli, sys.argv[0])()
    except SystemExit:
        pass
print(json.dumps([list(sys.modules), uses]))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=True)
    modules, uses = json.loads(done.stdout.splitlines()[-1])
    print(done.stderr)  # shown if the test fails
    return set(modules), uses


def test_help_quick_refusals_and_exports_do_not_load_torch(photos, run, tmp_path):
    (tmp_path / "empty").mkdir()
    lines = [*QUICK_REFUSALS, "train --help", "export run=run export=yolo"]
    assert not {"torch", "scipy", "wandb"} & modules_after(lines, tmp_path)[0]
    assert (run / "export/yolo/data.yaml").exists()


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_stops_early_ends_the_command_quietly(unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    line, environment = [sys.executable, ROOT / "train.py", "--help"], os.environ | {"PYTHONUNBUFFERED": unbuffered}
    ended = subprocess.run(line, stdout=writing, stderr=subprocess.PIPE, env=environment)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (cli.CLOSED_PIPE, b"")


def test_predicting_loads_little_and_uses_no_network(photos, run, tmp_path):
    modules, uses = modules_after(["predict run=run images=photos out=new"], tmp_path)
    assert (tmp_path / "new/metrics.json").exists()
    assert not {"pytorch_lightning", "cv2", "matplotlib", "pycocotools"} & modules
    assert uses == []


def test_a_backbone_that_cannot_be_had_is_one_sentence(photos, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    done = command("train", f"data.path={photos}", f"out={tmp_path / 'new'}", env=offline)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1 and "could not be downloaded" in message and "backbone.weights=" in message
    assert not (tmp_path / "new").exists()


def test_an_unreadable_image_is_skipped_counted_and_listed(photos, tmp_path, capsys):
    (photos / "a/=cut.jpg").write_bytes((photos / "a/train_0000.jpg").read_bytes()[:3000])
    (photos / "b/text.png").write_text("not a picture")
    before = files_in(photos)
    assert run_command("train", f"data.path={photos}", f"out={tmp_path / 'new'}", *overrides(QUICK)) == 0
    assert "Skipped 2 file(s)" in capsys.readouterr().out
    for file in ("skipped.csv", "report.html"):
        assert all(name in (tmp_path / "new" / file).read_text(encoding="utf-8") for name in ("=cut.jpg", "text.png"))
    assert files_in(photos) == before


def test_overwriting_removes_all_of_the_old_run_and_nothing_of_the_users(run, demo, photos, tmp_path):
    lcl_torch.export(run, ["yolo", "csv"], draw=True)
    lcl_torch.export(lcl_torch.evaluate(run, demo), "voc")
    theirs = {"notes.txt", "model/card.md", "export/yolo/labels/train/mine.txt", "eval/val/plot.png", "eval/mine/a"}
    for name in theirs:
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("mine")
    lcl_torch.train(photos, out=run, overwrite=True, **QUICK)
    assert files_in(run) == files_in(lcl_torch.train(photos, out=tmp_path / "fresh", **QUICK)) | theirs
    assert all(any(folder.iterdir()) for folder in run.rglob("*/"))


def test_a_run_that_fails_leaves_the_old_one_whole(run, photos, monkeypatch):
    before = {name: (run / name).read_bytes() for name in files_in(run)}
    monkeypatch.setattr(publish, "write_report", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        lcl_torch.train(photos, out=run, overwrite=True, **QUICK)
    assert {name: (run / name).read_bytes() for name in before} == before


def test_a_runs_export_is_not_replaced_while_it_is_the_data(run):
    with pytest.raises(UserError, match="which is for results"):
        lcl_torch.train(lcl_torch.export(run, "voc") / "export/voc/VOCdevkit/VOC2012", out=run, overwrite=True, **TINY)


def test_a_file_of_the_users_with_one_of_our_names_is_not_replaced_unasked(photos, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(UserError, match=r"already holds report\.html"):
        lcl_torch.train(photos, out=tmp_path, **QUICK)


def test_exports_in_a_folder_of_their_own_are_not_replaced_unasked(run, photos, tmp_path):
    with pytest.raises(UserError, match="already holds export/csv"):
        lcl_torch.train(photos, out=lcl_torch.export(run, "csv", out=tmp_path / "exports"), **QUICK)


def test_a_list_of_files_from_elsewhere_removes_nothing_outside(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/link").symlink_to(tmp_path)
    (tmp_path / "keep").write_text("mine")
    (tmp_path / "run" / manifest.NAME).write_text(
        json.dumps(dict.fromkeys(["../keep", f"{tmp_path}/keep", "link/keep"]))
    )
    manifest.Manifest(tmp_path / "run").remove()
    assert (tmp_path / "keep").exists()


def test_a_sweep_gives_each_run_a_folder_shares_the_cache_and_goes_on(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = ["-m", "data.path=photos", "out=a sweep", "cache=cache", *overrides(QUICK)]
    assert run_command("train", *line, "localizer.K=3,4") == 0
    first = (tmp_path / "a sweep/0/metrics.json").stat().st_mtime_ns
    assert run_command("train", *line, "localizer.K=3,4,5") == 0
    runs = sorted((tmp_path / "a sweep").glob("*/"))
    assert [yaml.safe_load((run / "config.yaml").read_text())["localizer"]["K"] for run in runs] == [3, 4, 5]
    assert [read_json(run / "metrics.json")["features_computed"]["backbone features"] for run in runs] == [6, 0, 0]
    assert (runs[0] / "metrics.json").stat().st_mtime_ns == first
    table = (tmp_path / "a sweep/sweep.csv").read_text().splitlines()
    assert [row.split(",")[:2] for row in table] == [["number", "localizer.K"], ["0", "3"], ["1", "4"], ["2", "5"]]
    assert run_command("train", *line, "localizer.K=6,7") == 1
    assert {path.name for path in tmp_path.iterdir()} == {"photos", "a sweep", "cache"}


def parsed(argument, sweeping=False):
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from omegaconf import OmegaConf

    override = OverridesParser.create().parse_override(cli.as_typed(argument, sweeping))
    values = list(override.sweep_iterator(lambda v: v)) if override.is_sweep_override() else [override._value]
    return OmegaConf.to_container(OmegaConf.create([override._convert_value(value) for value in values]), resolve=True)


@given(st.text("a /\\,[]=é$:{}()*#'\"", min_size=1, max_size=12))
def test_a_path_arrives_as_typed(path):
    assert parsed(f"out=/{path}") == [f"/{path}"]


def test_lists_of_names_arrive_as_typed():
    assert parsed("data.classes=[Möwe, sea lion (young),1.10,'a, b']") == [["Möwe", "sea lion (young)", "1.10", "a, b"]]
    assert parsed("export=coco,yolo") == parsed("export=[coco,yolo]", sweeping=True) == [["coco", "yolo"]]
    assert parsed("data.classes=[a,b],[c]", sweeping=True) == [["a", "b"], ["c"]]
    assert parsed("export=[]") == [[]]


CHOICES = sorted(f"{file.parent.name}={file.stem}" for file in (ROOT / "conf").glob("*/*.yaml"))


@pytest.mark.parametrize("choice", CHOICES)
def test_every_choice_of_every_group_builds(choice, tmp_path):
    job = config.train_job(config.compose_config("train", [choice, f"out={config.quoted(tmp_path)}"]))
    assert callable(job.data.read) and callable(job.localizer.localize)
