"""Which tags are likely to be wrong, and which missing? Asked before any localizer runs."""

from lcl_torch.audit.review import Review, TagAudit

__all__ = ["Review", "TagAudit"]
