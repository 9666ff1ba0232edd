"""Co-localization by shared parts: visual words with positions, and collapsed Gibbs sampling."""

from lcl_torch.localizers.parts.descriptors import MserWords, TokenWords
from lcl_torch.localizers.parts.fixed import FixedParts
from lcl_torch.localizers.parts.localizer import PartsLocalizer
from lcl_torch.localizers.parts.moving import MovingParts

__all__ = ["FixedParts", "MovingParts", "MserWords", "PartsLocalizer", "TokenWords"]
