"""Co-localization by shared parts: visual words with positions, and collapsed Gibbs sampling."""

from lcl_torch.papers.shared_parts.descriptors import MserWords, TokenWords
from lcl_torch.papers.shared_parts.fixed import FixedParts
from lcl_torch.papers.shared_parts.localizer import PartsLocalizer
from lcl_torch.papers.shared_parts.moving import MovingParts

__all__ = ["FixedParts", "MovingParts", "MserWords", "PartsLocalizer", "TokenWords"]
