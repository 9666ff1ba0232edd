"""Latent category learning on region proposals (Wang, Huang, Ren, Zhang and Maybank, 2015)."""

from lcl_torch.papers.lcl.localizer.localizer import RegionLocalizer

__all__ = ["RegionLocalizer"]
