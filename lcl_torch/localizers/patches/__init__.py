"""Latent category learning on the patch tokens of a frozen transformer. No proposals."""

from lcl_torch.localizers.patches.localizer import PatchLocalizer

__all__ = ["PatchLocalizer"]
