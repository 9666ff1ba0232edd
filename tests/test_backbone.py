import shutil
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from lcl_torch.data.images import Images
from lcl_torch.errors import UserError
from lcl_torch.features.backbone import LAYERS, Backbone, BackboneSettings
from lcl_torch.features.bank import FeatureBank
from lcl_torch.runtime.hardware import Hardware, choose_dtype
from tests.conftest import DINO

CPU = Hardware(torch.device("cpu"))


def tiny(size=64, name="test_vit", weights="random"):
    return Backbone(BackboneSettings(name, size, weights), CPU)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 0.02), (torch.bfloat16, 0.05)])
def test_tokens_match_timm(demo_data, dtype, tolerance):
    backbone = Backbone(BackboneSettings(DINO, size=112), Hardware(CPU.device, dtype))
    pixels = backbone.load(demo_data.images, 0)
    record = backbone.compute([pixels])[0]
    model = timm.create_model(DINO, pretrained=True, dynamic_img_size=True).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        expected = model.forward_features(((torch.tensor(pixels) / 255 - mean) / std).permute(2, 0, 1)[None])[0, 5:]
    tokens = torch.from_numpy(record["last"] * record["last_scale"])
    assert tokens.shape == (6, 8, 384)
    assert (tokens.flatten(0, 1) - expected).norm() / expected.norm() < tolerance


@pytest.mark.parametrize("name", ["test_vit", "resnet18"])
@pytest.mark.parametrize("size", [(1, 1), (5000, 10), (30, 900)])
def test_any_shape_of_image_gives_a_grid(name, size):
    backbone = tiny(name=name)
    rows, columns = backbone.grids(np.array(size))
    record = backbone.compute([np.zeros((rows * 16, columns * 16, 3), np.uint8)])[0]
    assert record["attention"].shape == record["last"].shape[:2] == (rows, columns)
    assert np.isfinite(record["attention"]).all()


def test_weights_are_read_from_a_folder(tmp_path):
    model = timm.create_model("test_vit")
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    backbone = tiny(weights=str(tmp_path))
    assert torch.equal(backbone.network.model.pos_embed, model.pos_embed)
    assert backbone.cache_key != tiny().cache_key
    with pytest.raises(UserError, match="does not load as the backbone"):
        _ = tiny(name=DINO, weights=str(tmp_path)).network


def test_the_cache_serves_the_same_content_under_other_names(demo_data, engine, tmp_path, monkeypatch):
    first = FeatureBank(demo_data.images, tiny(), engine, tmp_path)
    first.prepare([first.backbone])
    streamed = FeatureBank(demo_data.images, tiny(), engine, None).tokens(np.array([7, 3]))
    monkeypatch.setattr(Backbone, "encode", lambda *_: pytest.fail("the backbone ran"))
    second = FeatureBank(demo_data.images.select(np.array([7, 3])), tiny(), engine, tmp_path)
    second.prepare([second.backbone])
    assert torch.equal(second.tokens(np.arange(2)).layer(), streamed.layer())


@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("cached", [[], [1, 2]])
def test_computed_tokens_stay_on_the_device_and_equal_the_cached(cached, threads, engine, tmp_path, monkeypatch):
    rng, names = np.random.default_rng(0), list("abcde")
    sizes = np.array([(64, 48), (32, 64), (64, 64), (64, 48), (32, 64)])
    pictures = [Image.fromarray(rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8)) for size in sizes]
    images, backbone = Images(names, pictures, sizes, names), tiny()
    whole, partly = (FeatureBank(images, backbone, engine, tmp_path / name) for name in ("whole", "partly"))
    whole.prepare([backbone])
    partly.select(np.array(cached, np.int64)).prepare([backbone])
    wanted, backbone.pass_size = np.array([3, 1, 4, 0, 3, 2]), 2
    expected = whole.tokens(wanted, LAYERS)
    monkeypatch.setattr(Hardware, "loaders", threads)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda _: pytest.fail("tokens went to the host"))
    torch.testing.assert_close(vars(partly.tokens(wanted, LAYERS)), vars(expected))


def test_images_side_by_side_give_the_same_tokens_and_leave_the_threads_alone(demo_data, engine):
    backbone, images, seen = tiny(), np.arange(7), set()
    features = FeatureBank(demo_data.images, backbone, engine, None)
    expected = features.read(backbone, images)
    backbone.network.register_forward_hook(lambda *_: seen.add(torch.get_num_threads()))
    try:
        torch.set_num_threads(2)
        records = features.read(backbone, images)
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert seen == {1}
    np.testing.assert_equal(records, expected)


def test_other_settings_do_not_read_the_same_entries(demo_data, engine, tmp_path):
    for size in (64, 96):
        features = FeatureBank(demo_data.images, tiny(size), engine, tmp_path)
        features.prepare([features.backbone])
        assert features.computed == {"backbone features": 40}


def test_too_little_disk_is_refused_with_the_way_out(demo_data, engine, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(UserError, match="cache=none"):
        FeatureBank(demo_data.images, tiny(), engine, tmp_path / "new").prepare([tiny()])
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bf16_is_chosen_only_where_it_is_native(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert choose_dtype("auto", CPU.device) == expected
