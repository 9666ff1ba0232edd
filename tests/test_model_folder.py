"""A model folder is refused when damaged, shows no path, and names the weights that it was trained on."""

import json
import logging
import os
import shutil

import huggingface_hub
import pytest
import timm
from safetensors.torch import save_file

import lcl_torch
from lcl_torch import UserError
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.weights import download
from lcl_torch.model import Model, load_model
from tests.test_stored_models import STORED, rebuild

OLD, NEW = "a" * 40, "b" * 40


def edit(folder, change):
    described = json.loads((folder / "model.json").read_text())
    change(described)
    (folder / "model.json").write_text(json.dumps(described))


def zero_second_half(folder):
    content = (folder / "detector.safetensors").read_bytes()
    (folder / "detector.safetensors").write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def remove_class(folder):
    edit(folder, lambda described: described["classes"].pop(1))


def remove_class_and_threshold(folder):
    edit(folder, lambda described: (described["classes"].pop(1), described["thresholds"].pop(1)))


def flip_a_bit(folder):
    content = bytearray((folder / "detector.safetensors").read_bytes())
    content[-8] ^= 1
    (folder / "detector.safetensors").write_bytes(content)


def change_size(folder):
    edit(folder, lambda described: described["backbone"].update(size=64))


@pytest.mark.parametrize("damage", [zero_second_half, remove_class, remove_class_and_threshold])
@pytest.mark.parametrize("name", ["head-1", "head-3", "linear-3", "dpm-3", "head-4", "linear-4", "dpm-4"])
def test_damage_is_noticed_in_every_format(name, damage, tmp_path):
    rebuild(json.loads((STORED / f"{name}.json").read_text()), tmp_path)
    damage(tmp_path)
    with pytest.raises(UserError, match="is damaged"):
        lcl_torch.load(tmp_path, weights=tmp_path)


@pytest.mark.parametrize(("damage", "file"), [(flip_a_bit, "detector.safetensors"), (change_size, "model.json")])
def test_checksums_notice_the_smallest_change(tiny_run, tmp_path, damage, file):
    damage(folder := shutil.copytree(tiny_run / "model", tmp_path / "model"))
    with pytest.raises(UserError, match=f"{file} has changed"):
        lcl_torch.load(folder)


def test_classes_may_be_renamed_and_thresholds_changed(tiny_run, tmp_path):
    folder = shutil.copytree(tiny_run / "model", tmp_path / "model")
    edit(folder, lambda described: described.update(classes=list("abcd"), thresholds=[0.5, 0, 1, 0.1]))
    text = (folder / "model.json").read_text()
    assert "1.0," in text
    (folder / "model.json").write_text(text.replace("1.0,", "1,"), encoding="utf-8-sig")
    assert lcl_torch.load(folder).classes == tuple("abcd")


def write_weights(folder):
    folder.mkdir(parents=True)
    save_file(timm.create_model("test_vit").state_dict(), folder / "model.safetensors")
    return folder / "model.safetensors"


def save_with(weights, tiny_run, folder, engine):
    model, detector = load_model(tiny_run, engine.hardware)
    backbone = Backbone(BackboneSettings("test_vit", 128, weights), engine.hardware)
    Model(model.classes, backbone, detector, model.thresholds).save(folder)
    return backbone.description


def test_local_weights_are_found_through_the_run_and_not_named_in_the_model(tiny_run, tmp_path, engine):
    weights, run = write_weights(tmp_path / "private").parent, tmp_path / "run"
    description = save_with(str(weights), tiny_run, run / "model", engine)
    assert "private" not in (run / "model" / "model.json").read_text()
    (run / "config.yaml").write_text(json.dumps({"backbone": {"weights": str(weights)}}))
    assert load_model(run, engine.hardware)[0].backbone.description == description


def test_the_recorded_revision_is_loaded_after_the_hub_has_moved_on(tiny_run, tmp_path, engine, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--timm--test_vit.r160_in1k"
    for revision in (OLD, NEW):
        write_weights(repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(OLD)
    description = save_with(None, tiny_run, tmp_path / "model", engine)
    assert json.loads((tmp_path / "model" / "model.json").read_text())["backbone_revision"] == OLD
    (repository / "refs" / "main").write_text(NEW)
    assert load_model(tmp_path, engine.hardware)[0].backbone.description == description
    shutil.rmtree(repository / "snapshots" / OLD)
    with pytest.raises(UserError, match="are not those"):
        load_model(tmp_path, engine.hardware)


def test_a_download_is_quiet_and_leaves_the_process_as_it_was(tmp_path, monkeypatch):
    def state():
        return logging.getLogger("huggingface_hub").level, huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY

    def fetch(repository, file, revision):
        assert state() == (logging.ERROR, True)
        return f"{repository}/{revision}/{file}"

    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    before = state(), dict(os.environ)
    assert download("some/model", "config.json", OLD).as_posix() == f"some/model/{OLD}/config.json"
    assert (state(), dict(os.environ)) == before


def test_a_gap_in_a_head_without_checksums_is_noticed(tiny_run, tmp_path):
    folder = shutil.copytree(tiny_run / "model", tmp_path / "model")
    edit(folder, lambda described: described.update(format_version=3))
    assert lcl_torch.load(folder).classes
    content = bytearray((folder / "detector.safetensors").read_bytes())
    third = len(content) // 3
    content[third : 2 * third] = bytes(third)
    (folder / "detector.safetensors").write_bytes(content)
    with pytest.raises(UserError, match=r"damaged.*gap of zeros"):
        lcl_torch.load(folder)
