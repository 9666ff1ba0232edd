"""The `logger` settings, apart from the dashboard so that reading them loads nothing heavy."""

from dataclasses import dataclass
from typing import Literal

from lcl_torch.errors import require_at_least


@dataclass(frozen=True)
class WandbSettings:
    """They are described in conf/logger/wandb.yaml."""

    project: str
    entity: str | None
    name: str | None
    mode: Literal["auto", "offline"]
    images: int

    def __post_init__(self) -> None:
        require_at_least(0, "logger", self, "images")
