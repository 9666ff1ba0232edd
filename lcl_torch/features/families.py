"""Which of timm's models can be a backbone, and which reader each one takes."""

from pathlib import Path

import torch

from lcl_torch.errors import UserError
from lcl_torch.features.networks import PlainTransformerReader, PyramidReader, TransformerReader
from lcl_torch.features.weights import create_model, require_known

Reader = TransformerReader | PyramidReader

# Families are modules of `timm.models`. Here they have the options with which they take any size of image.
PLAIN = {family: {"dynamic_img_size": True} for family in ("vision_transformer", "deit")}
ROTARY = {"eva": {"dynamic_img_size": True}, "naflexvit": {}}  # or may be: DINOv3, EVA-02, Perception Encoder
PYRAMIDS = {
    **{f"swin_transformer{version}": {"strict_img_size": False} for version in ("", "_v2", "_v2_cr")},
    "byobnet": {},  # CLIP's ResNets have a fixed size only in their heads
}
OTHER = "other"  # read as a pyramid too
UNREAD = ("deepseek_vit", "gemma4_vit", "qwen3_vit")  # transformers that would pass for pyramids
TRIAL_GRID = 7, 5  # odd and not square


def family_of(name: str) -> str:
    """Refuses what can be told from the name, so before any download."""
    from timm.models import get_pretrained_cfg, model_entrypoint, split_model_name_tag

    require_known(name)
    architecture = split_model_name_tag(name)[0]
    family = model_entrypoint(architecture).__module__.rpartition(".")[2]
    if family in PLAIN | ROTARY | PYRAMIDS:
        return family
    if family in UNREAD:
        raise _refusal(name, "its attention cannot be read")
    if getattr(get_pretrained_cfg(architecture), "fixed_input_size", False):
        raise _refusal(name, "it is made for images of one size")
    return OTHER


def create_reader(name: str, family: str, file: Path | None, middle: float, reach: tuple[float, ...]) -> Reader:
    reader: Reader
    if family in PLAIN | ROTARY:
        model = create_model(name, file, **(PLAIN | ROTARY)[family])
        if PlainTransformerReader.fits(model):
            return PlainTransformerReader(model, middle, reach)
        reader = TransformerReader(model, middle, reach)
    else:
        model = create_model(name, file, features_only=True, out_indices=(-2, -1), **PYRAMIDS.get(family, {}))
        reader = PyramidReader(model)
    try:
        reader(torch.zeros(1, 3, *(side * reader.stride for side in TRIAL_GRID)))
    except (AssertionError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise _refusal(name, f"a trial image failed, as {cause}") from error
    return reader


def _refusal(name: str, cause: str) -> UserError:
    return UserError(
        f"The backbone {name} is not supported ({cause}): choose a ViT, DeiT, EVA, Swin or convolutional network."
    )
