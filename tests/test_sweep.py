import csv

import pytest

from lcl_torch import UserError
from lcl_torch.outputs.sweep import SweepTable, SweptRun
from tests.conftest import command
from tests.outputs_support import read_json


def rows_in(file):
    with file.open(encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def test_the_table_has_the_mean_and_spread_over_seeds_and_keeps_an_edit(tmp_path):
    runs = [("=a", "0", 50.0), ("=a", "1", 54.0), ("b", "0", 70.0)]
    table = SweepTable(
        [
            SweptRun(at, {"out": "x", "data.path": path, "seed": seed}, {"localizer/corloc": score})
            for at, (path, seed, score) in enumerate(runs)
        ][::-1]
    )
    assert str(table).splitlines() == [
        "runs  data.path  localizer/corloc",
        "0,1   =a         52.0 ± 2.8",
        "2     b          70.0",
    ]
    file = table.write(tmp_path)
    assert [list(row.values()) for row in rows_in(file)] == [
        ["0", "'=a", "0", "50.0", "52.0", "2.828"],
        ["1", "'=a", "1", "54.0", "52.0", "2.828"],
        ["2", "b", "0", "70.0", "70.0", ""],
    ]
    file.write_text("my notes")
    with pytest.raises(UserError, match="was edited"):
        table.write(tmp_path)
    assert file.read_text() == "my notes"


def test_submitit_runs_a_job_whose_log_stays_and_whose_scores_reach_the_table(tiny_run, demo, tmp_path):
    line = [f"detections={tiny_run / 'boxes.json'}", f"data.path={demo}", "data.split=train", "report=false"]
    done = command("evaluate", "-m", "hydra/launcher=submitit_local", f"out={tmp_path / 'a sweep'}", *line)
    assert done.returncode == 0, done.stderr
    (row,) = rows_in(tmp_path / "a sweep/sweep.csv")
    score = read_json(tmp_path / "a sweep/0/metrics.json")["detector"]["ap"]["mean"]
    assert float(row["detector/ap"]) == pytest.approx(score, abs=1e-3) and f"{score:.1f}" in done.stdout
    (log,) = tmp_path.glob("a sweep/launches/*/.submitit/*/*_log.out")
    assert "Results are in" in log.read_text()
