import json
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

from benchmarks.__main__ import main
from benchmarks.calls import __main__ as calls
from benchmarks.speed import timing, training
from benchmarks.speed.inputs import Bench
from benchmarks.speed.launches import Tally, tally_of
from benchmarks.speed.rows import ROWS, chosen_rows
from lcl_torch.data.readers.layouts import READERS
from lcl_torch.errors import UserError
from lcl_torch.features.weights import create_model
from lcl_torch.outputs.exports.formats import WRITERS
from lcl_torch.runtime.seeds import torch_rng


def test_rows_are_timed_on_each_data_set_or_marked_as_not_run(demo, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.setattr(timing, "REST", 0)
    monkeypatch.setattr(Bench, "regions", lambda *_: torch.randn(300, 8, generator=torch_rng(0)) / 3)
    main(["svm", "kmeans", "--size", "small", "--repeats", "2", "--json", "--data", str(demo), str(demo)])
    timed, absent, again, _ = json.loads(capsys.readouterr().out)
    assert (timed["name"], timed["data"], timed["target"], len(timed["seconds"])) == ("svm/small", demo.name, 10, 2)
    ratios = [peer / ours for ours, peer in zip(timed["seconds"], timed["peer_seconds"], strict=True)]
    assert timed["ratio"] == pytest.approx(sum(ratios) / 2) and len(again["seconds"]) == 2
    assert (absent["name"], absent["ratio"], absent["verdict"]) == ("kmeans/small", None, "not run")
    assert "faiss" in absent["note"]


@pytest.mark.parametrize(("ours", "verdict"), [([1, 1, 9], "met"), ([1, 3, 3], "missed")])
def test_the_median_ratio_is_held_to_the_target(ours, verdict):
    assert timing.Result("row", 2, "data", "", ours, [4, 4, 4]).verdict == verdict


def test_the_quickest_method_that_is_good_enough_is_chosen():
    bench = SimpleNamespace(now=0, clock=lambda: bench.now)

    def method(cost, gain):
        def run(steps):
            bench.now += cost * steps
            return gain * steps

        return run, range(1, 9)

    ladders = {"slow": method(10, 6), "quick": method(1, 2), "poor": method(0.1, 0.1), "late": method(2, 2)}
    best = timing.quickest(ladders, lambda quality: quality >= 6, bench)
    assert (best.name, best.setting, best.work()) == ("quick", 3, 6)
    assert timing.quickest(ladders, lambda quality: quality >= 99, bench) is None


def test_unknown_rows_and_those_of_another_device_are_refused():
    assert set(ROWS) - set(chosen_rows([], "cpu")) == {"gpu_prediction", "gpu_training"}
    for name in ("nonsense", "gpu_prediction"):
        with pytest.raises(UserError, match=name):
            chosen_rows([name], "cpu")


def test_each_checkout_trains_with_its_own_code_and_settings_from_an_empty_cache(tmp_path, monkeypatch, capsys):
    for name in ("old", "new", "sets/a/train", "sets/b/train"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("old", "new"):
        (tmp_path / name / "train.py").write_text(
            "import os, sys\n"
            "os.mkdir(sys.argv[3].removeprefix('cache='))\n"
            "print(os.path.basename(os.environ['PYTHONPATH']), sys.argv[1][-1], *sys.argv[4:], file=open('log', 'a'))"
        )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "ROOT", tmp_path / "new")
    training.main(["old", "sets", "seed=1", "--ours", "experiment=fast", "--busy"])
    expected = [line for name in "ab" for line in (f"old {name} seed=1", f"new {name} seed=1 experiment=fast")]
    assert (tmp_path / "log").read_text().splitlines() == expected
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[2:]] == ["a", "b", "All"]


def test_every_reader_and_export_is_timed(capsys):
    calls.main(["files", "tables", "--sizes", "20"])
    timed = capsys.readouterr().out
    assert all(f"read {name}" in timed for name in READERS.keys() - {"table"})
    assert all(f"export {name}" in timed for name in WRITERS)
    assert timed.count("read a table of") == 3


def test_launches_leave_out_views_and_notice_each_kind_of_wait():
    x = torch.rand(4)
    assert tally_of(lambda: (x + 1).view(2, 2).T * 2) == Tally(operations=2, waits=0)
    assert tally_of(lambda: (x.cpu(), float(x[0]), x[x > 0], x.nonzero())).waits == 4


def test_a_file_that_lacks_a_weight_is_refused_and_not_filled_at_random(tmp_path):
    weights = create_model("test_resnet", None).state_dict()
    save_file(weights, tmp_path / "whole.safetensors")
    loaded = create_model("test_resnet", tmp_path / "whole.safetensors").state_dict()
    assert all(torch.equal(loaded[key], values) for key, values in weights.items())
    del weights["layer1.0.conv1.weight"]
    save_file(weights, tmp_path / "part.safetensors")
    with pytest.raises(UserError, match=r"has no layer1\.0\.conv1\.weight"):
        create_model("test_resnet", tmp_path / "part.safetensors")
