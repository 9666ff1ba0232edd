"""The `logger` settings, apart from the dashboard so that reading them loads nothing heavy."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from lcl_torch.errors import require_at_least

if TYPE_CHECKING:
    from lightning_fabric.loggers import Logger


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


@dataclass(frozen=True)
class LoggerSettings:
    """One of Lightning's loggers. Only the leading rank makes it, once it knows the folder of the results."""

    kind: "type[Logger]"
    options: dict[str, Any]


LoggerChoice: TypeAlias = "WandbSettings | LoggerSettings | Logger"
