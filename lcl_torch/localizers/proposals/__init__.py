"""The default localizer: among learned proposals, select those that explain the tags."""

from lcl_torch.localizers.proposals.localizer import ProposalLocalizer

__all__ = ["ProposalLocalizer"]
