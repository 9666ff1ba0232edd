"""`lcl-cache`, and a cache that others use at the same time."""

import numpy as np
import pytest
import torch

from lcl_torch import UserError, config
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.bank import FeatureBank


def lcl_cache(folder, *settings):
    config.execute("cache", config.compose_config("cache", [f"cache={config.quoted(folder)}", *settings]))


@pytest.fixture
def bank(demo_data, engine, tmp_path):
    backbone = Backbone(BackboneSettings("test_vit", 64, "random"), engine.hardware)
    return lambda: FeatureBank(demo_data.images, backbone, engine, tmp_path / "cache")


def test_the_size_is_shown_and_only_features_are_cleared(bank, tmp_path, capsys):
    features, cache = bank(), tmp_path / "cache"
    features.prepare([features.backbone])
    (store,) = cache.iterdir()
    size, shard = sum(file.stat().st_size for file in store.iterdir()), f"{'0' * 32}.data"
    theirs = [cache / "notes.data", cache / "photos" / shard, store / "mine.index", tmp_path / "linked" / shard]
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(bytes(10**6))
    (cache / f"link-{'0' * 16}").symlink_to(tmp_path / "linked")

    lcl_cache(cache)
    shown = capsys.readouterr().out
    assert f"holds {size / 10**6:.1f} MB" in shown
    assert f"40 images  {store.name}" in shown
    lcl_cache(cache, "clear=true")
    assert {path for path in tmp_path.rglob("*") if path.is_file() and "link-" not in str(path)} == set(theirs)


@pytest.mark.parametrize("setting", ["none", "absent"])
def test_a_cache_that_is_no_folder_is_refused(tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=setting):
        lcl_cache(setting, "clear=true")


def test_runs_share_a_cache_and_outlive_its_clearing(bank, tmp_path):
    first, second, images = bank(), bank(), np.arange(40)
    expected = second.tokens(images).layer()  # it has now looked at the empty cache
    first.select(images[:25]).prepare([first.backbone])
    third = bank()
    third.prepare([third.backbone])
    assert (first.computed, third.computed) == ({"backbone features": 25}, {"backbone features": 15})
    lcl_cache(tmp_path / "cache", "clear=true")
    assert not any((tmp_path / "cache").iterdir())
    second.prepare([second.backbone])
    for features in (first, second, third):
        assert torch.equal(features.tokens(images).layer(), expected)
