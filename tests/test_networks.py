"""The readers against timm's own forward pass."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
from safetensors.torch import save_file

from lcl_torch.errors import UserError
from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.networks import PlainTransformerReader, TransformerReader
from lcl_torch.model import _backbone as stored_backbone
from lcl_torch.ops.tokens import attention_reach
from lcl_torch.runtime.hardware import Hardware

CPU = Hardware(torch.device("cpu"))
DINOV3, SWIN = "vit_small_patch16_dinov3", "swin_tiny_patch4_window7_224"
FAMILIES = [
    DINOV3,
    "eva02_base_patch14_224",
    "vit_pe_core_tiny_patch16_384",
    "vit_base_patch16_siglip_224",
    "naflexvit_base_patch16_siglip",
]
KINDS = [
    ("test_vit", {}),
    ("test_vit", {"reg_tokens": 4}),
    ("test_vit", {"reg_tokens": 4, "no_embed_class": True}),
    ("test_vit", {"pos_embed": "none"}),
    ("deit_tiny_distilled_patch16_224", {"depth": 1}),
]


@pytest.mark.parametrize("shape", [(48, 80), (160, 160)])
@pytest.mark.parametrize(("name", "options"), KINDS)
def test_every_kind_of_position_embedding_gives_timms_tokens(name, options, shape):
    torch.manual_seed(0)
    model = timm.create_model(name, dynamic_img_size=True, **options).eval().requires_grad_(False)
    for key, values in model.named_parameters():
        if key.endswith(("_token", "pos_embed")):  # they start so small that a mix-up would not show
            values.normal_()
    pixels = torch.randn(2, 3, *shape)
    outputs, expected = PlainTransformerReader(model, 0.5, (0.5,))(pixels), model.forward_features(pixels)
    torch.testing.assert_close(outputs.last, expected[:, model.num_prefix_tokens :], atol=1e-4, rtol=0)
    torch.testing.assert_close(outputs.summary, expected[:, 0], atol=1e-4, rtol=0)
    torch.testing.assert_close(outputs, TransformerReader(model, 0.5, (0.5,))(pixels), atol=1e-4, rtol=0)


@pytest.fixture
def shrunk(monkeypatch):
    """timm's models, with two narrow blocks."""
    create = timm.create_model
    torch.manual_seed(0)

    def create_small(name, **options):
        if name.startswith("swin"):
            return create(name, **options, embed_dim=8, depths=(2, 2, 2, 2), num_heads=(1, 1, 1, 1))
        return create(name, **options, depth=2, embed_dim=48, num_heads=2)

    monkeypatch.setattr(timm, "create_model", create_small)


def backbone_of(name, weights="random", hardware=CPU):
    return Backbone(BackboneSettings(name, 96, weights, middle=0, reach=[1]), hardware)


@pytest.mark.parametrize("name", FAMILIES)
def test_other_transformers_give_timms_tokens_and_its_own_attention(name, shrunk, tmp_path):
    model = backbone_of(name).network.model
    for key, values in model.named_parameters():
        if any(part in key for part in ("_token", "gamma", "qkv", "q_proj", "k_proj")):  # so that attention has a shape
            values.normal_(std=0.3, generator=torch.Generator().manual_seed(len(key)))
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    reader, prefix, seen = backbone_of(name, str(tmp_path)).network, model.num_prefix_tokens, []
    pixels = torch.randn(2, 3, 3 * reader.stride, 5 * reader.stride, generator=torch.Generator().manual_seed(0))
    outputs = reader(pixels)

    model.blocks[1].attn.fused_attn = False  # then the matrix [B, heads, N, N] passes through its dropout
    model.blocks[1].attn.attn_drop.register_forward_hook(lambda _, given, matrix: seen.append(matrix))
    torch.testing.assert_close(outputs.last, model.forward_features(pixels)[:, prefix:], atol=1e-4, rtol=0)
    logits = seen[0][:, :, prefix:, prefix:].log() * 15**0.5  # as queries, with one-hot keys
    expected = attention_reach(logits, torch.eye(15).expand_as(logits), 3, 5)
    torch.testing.assert_close(outputs.reach, expected, atol=1e-3, rtol=0)
    if "siglip" in name:
        torch.testing.assert_close(outputs.summary, model(pixels), atol=1e-4, rtol=0)
    else:
        looks = seen[0][:, :, 0, prefix:]
        torch.testing.assert_close(outputs.attention, (looks / looks.mean(dim=-1, keepdim=True)).mean(dim=1))


def test_swin_gives_its_maps_with_the_channels_last(shrunk):
    reader = backbone_of(SWIN).network
    pixels = torch.randn(1, 3, 48, 80)
    torch.testing.assert_close(reader(pixels).middle, reader.model(pixels)[0].flatten(1, 2))


def test_passes_side_by_side_keep_their_own_attention(shrunk):
    reader, images = backbone_of(DINOV3).network, [torch.randn(1, 3, 32, 16 * columns) for columns in range(2, 10)]
    with ThreadPoolExecutor(4) as lanes:
        torch.testing.assert_close(list(lanes.map(reader, images)), list(map(reader, images)))


@pytest.mark.simulated_gpu
@pytest.mark.parametrize("name", [*FAMILIES, SWIN])
def test_other_families_run_on_a_gpu_in_bf16(name, shrunk, simulated_gpu):
    expected, card = backbone_of(name), backbone_of(name, hardware=Hardware(torch.device("cuda", 0), torch.bfloat16))
    pixels = [torch.randint(256, (3 * card.stride, 2 * card.stride, 3), dtype=torch.uint8).numpy()]
    ours, theirs = (torch.from_numpy(backbone.compute(pixels)[0]["summary"]) for backbone in (card, expected))
    assert simulated_gpu.launches > 20 and (ours - theirs).norm() < 0.05 * theirs.norm()


@pytest.mark.parametrize("name", ["beit_base_patch16_224", "maxvit_nano_rw_256.sw_in1k", "vit_tiny_r_s16_p8_224"])
def test_what_cannot_be_read_is_refused_by_name_before_a_download(name, monkeypatch):
    monkeypatch.setattr("lcl_torch.features.weights.download", lambda *_, **__: pytest.fail("a download"))
    with pytest.raises(UserError, match=f"^The backbone {name} is not supported .*images of one size"):
        _ = backbone_of(name, None).cache_key


def test_blocks_with_two_attentions_are_refused(shrunk):
    with pytest.raises(UserError, match=r"vit_base_patch16_18x2_224 is not supported .*one attention each"):
        _ = backbone_of("vit_base_patch16_18x2_224").network


@pytest.mark.parametrize("name", ["test_vit", DINOV3])
def test_encoding_can_be_exported_and_still_runs_afterwards(name, shrunk):
    backbone = backbone_of(name)
    assert backbone.widths  # builds the network

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = backbone.network

        def forward(self, pixels):
            return backbone.encode(pixels)

    blank = torch.zeros((1, 32, 48, 3), dtype=torch.uint8)
    pixels = torch.randint_like(blank, 256)
    exported = torch.export.export(Encoder(), (blank,)).module()
    torch.testing.assert_close(exported(pixels), backbone.encode(pixels))


def test_a_rotary_backbone_of_an_old_model_gives_the_maps_that_its_head_learned_from(shrunk, tmp_path):
    today = backbone_of(DINOV3)
    described = {"format_version": 3, "backbone": today.description, "backbone_weights": "random"}
    old = stored_backbone(described, None, CPU, tmp_path / "model.json").resized(64)
    assert (old.widths["reach"], today.widths["reach"]) == (1, 8)
    assert old.cache_key != today.resized(64).cache_key
