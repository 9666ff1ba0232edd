"""The transformer's reader against timm's own forward pass."""

import pytest
import timm
import torch

from lcl_torch.features.backbone import Backbone, BackboneSettings
from lcl_torch.features.networks import TransformerReader
from lcl_torch.runtime.hardware import Hardware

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
    outputs, expected = TransformerReader(model, 0.5, (0.5,))(pixels), model.forward_features(pixels)
    torch.testing.assert_close(outputs.last, expected[:, model.num_prefix_tokens :], atol=1e-4, rtol=0)
    torch.testing.assert_close(outputs.summary, expected[:, 0], atol=1e-4, rtol=0)


def test_encoding_can_be_exported_and_still_runs_afterwards():
    backbone = Backbone(BackboneSettings("test_vit", 64, "random"), Hardware(torch.device("cpu")))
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
