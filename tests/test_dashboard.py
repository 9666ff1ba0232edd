import json
import os
import select
import socket

import pytest

import lcl_torch
from lcl_torch.outputs.dashboard import WandbDashboard
from lcl_torch.outputs.dashboard_settings import WandbSettings
from tests.conftest import TINY
from tests.outputs_support import files_in


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Nobody is logged in, and this socket stands for wandb's server and for a proxy to any other."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        for name in [name for name in os.environ if name.upper().startswith(("WANDB_", "NO_PROXY"))]:
            monkeypatch.delenv(name)
        for name in ("WANDB_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{listening.getsockname()[1]}")
        for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            monkeypatch.setenv(name, str(tmp_path / name))
        monkeypatch.chdir(tmp_path)
        yield listening


def test_wandb_logs_offline_without_a_prompt_or_a_connection(demo, server, tmp_path, capsys):
    run = lcl_torch.train(demo, out=tmp_path / "run", logger="wandb", **TINY, **{"logger.images": 3})
    assert {name for name in os.environ if name.startswith("WANDB_")} == {
        f"WANDB_{name}" for name in ("BASE_URL", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR")
    }
    assert "wandb sync" in capsys.readouterr().err
    (logged,) = run.glob("wandb/offline-run-*")
    stream = next(logged.glob("*.wandb")).read_bytes()
    for name in ("test_vit", "/class_loss", "/step", "localizer/corloc", "stages/detector/seconds"):
        assert name.encode() in stream
    table = json.loads(next(logged.rglob("per_class*.table.json")).read_text())
    assert [row[0] for row in table["data"]] == ["ball", "crate", "kite", "star"]
    assert "detector/corloc" in table["columns"]
    assert len(list(logged.rglob("*.jpg"))) == 3
    layers = [json.loads(file.read_text())["box_data"] for file in logged.rglob("*.boxes2D.json")]
    assert len(layers) == 6 and all(0 <= edge <= 1 for own in layers for edge in own[0]["position"].values())

    lcl_torch.train(demo, out=run, overwrite=True, **TINY)
    assert not [name for name in files_in(run) if name.startswith("wandb")]
    import wandb

    wandb.teardown()  # its service would send what it has as it ends
    assert select.select([server], [], [], 0)[0] == []


@pytest.mark.parametrize(("mode", "asked"), [("auto", None), ("offline", "offline")])
def test_a_login_is_used_unless_told_otherwise_and_a_failure_is_one_sentence(
    server, tmp_path, monkeypatch, mode, asked
):
    import wandb

    def init(**options):
        raise wandb.Error(f"mode {options['mode']}\nand a second line")

    monkeypatch.setattr(wandb, "login", lambda **options: options["prompt"] is False)
    monkeypatch.setattr(wandb, "init", init)
    with pytest.raises(lcl_torch.UserError, match=rf"^logger=wandb cannot start \(mode {asked}\): .*\.$"):
        WandbDashboard(WandbSettings("tests", None, None, mode, 0), "train", {}, tmp_path)
