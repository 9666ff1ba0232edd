"""What the two models of parts have in common."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from lcl_torch.errors import require_at_least
from lcl_torch.papers.shared_parts.positions import PositionPrior
from lcl_torch.papers.shared_parts.words import WordBatch


@dataclass(frozen=True)
class Sampling:
    """The settings that both models have. They are described in conf/localizer/parts*.yaml."""

    parts_per_class: int
    alpha: float
    beta: float
    scatter: float
    sweeps: int
    chains: int
    blocks: int

    def __post_init__(self) -> None:
        require_at_least(1, "localizer.model", self, "parts_per_class", "sweeps", "chains", "blocks")
        require_at_least(0.001, "localizer.model", self, "alpha", "beta")
        require_at_least(0.0001, "localizer.model", self, "scatter")

    @property
    def positions(self) -> PositionPrior:
        return PositionPrior(self.scatter)


class Sightings(NamedTuple):
    """Where B images show the E parts of each of their T tags. All is on the CPU."""

    maps: list[Tensor]  # for each image [T, H, W] in 0..1, spanning the image
    moments: Tensor  # [B, T, E, 9]: of each part's positions. The first counts its words.
    parts: Tensor  # [B, T, E] int64
    matches: Tensor  # [B, T]: how many of the image's words belong to those parts


class LearnedParts(Protocol):
    def find(self, batch: WordBatch) -> Sightings:
        """Inference. The images need not have been trained on, and what was learned stays as it is."""

    def bytes_per_word(self, tags: int) -> int:
        """The peak memory of `find` for each word of an image with this many tags."""

    def profiles(self) -> Tensor:
        """[classes, F] counts. Classes are alike if their rows are in proportion."""
