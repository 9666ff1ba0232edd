import json


def test_a_run_folder_is_whole(tiny_run):
    assert {"boxes.json", "config.yaml", "images.csv", "metrics.json", "model"} <= {f.name for f in tiny_run.iterdir()}
    assert json.loads((tiny_run / "metrics.json").read_text())["images"] == 40
