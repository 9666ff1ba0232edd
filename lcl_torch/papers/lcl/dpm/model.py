"""The filters of deformable part models, for many classes at once."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from lcl_torch.papers.lcl.dpm.hog import CHANNELS, MIRRORED

PART = 6  # fine cells on the side of a part
PART_SPAN = PART // 2  # the same in coarse cells
REACH = 4  # fine cells by which a part may leave its anchor along each axis
SHORTEST, LONGEST = 4, 12  # coarse cells on the side of a root
CLASSES_AT_ONCE = 4  # the parts' responses take about 30 MB for each


@dataclass(frozen=True)
class PartModel:
    """C classes of K components, each a root filter and P parts at twice its resolution.

    Each component also stands for its mirror image. Roots differ in shape, so each is stored as a
    list of R cells, row by row, whose end is unused.
    """

    shapes: Tensor  # [C, K, 2] int64: each root's rows and columns
    anchors: Tensor  # [C, K, P, 2] int64: each part's top left corner at rest, in its root's cells
    bias: Tensor  # [C, K]
    roots: Tensor  # [C, K, R, 32]
    parts: Tensor  # [C, K, P, 6, 6, 32]
    costs: Tensor  # [C, K, P, 4]: of a part's moves, as `distance_transform` takes them

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.bias)

    def __getitem__(self, classes: slice | Tensor) -> "PartModel":
        return PartModel(**{name: value[classes] for name, value in self.tensors().items()})

    def to(self, device: torch.device | str) -> "PartModel":
        return PartModel(**{name: value.to(device) for name, value in self.tensors().items()})

    @classmethod
    def join(cls, models: list["PartModel"], dim: int = 0) -> "PartModel":
        names = models[0].tensors()
        return cls(**{name: torch.cat([getattr(model, name) for model in models], dim) for name in names})

    def one_by_one(self) -> "PartModel":
        """Each component as a class of its own."""
        return PartModel(**{name: value.flatten(0, 1)[:, None] for name, value in self.tensors().items()})

    @property
    def part_count(self) -> int:
        return self.parts.shape[2]

    def root_frames(self) -> Tensor:
        """[C, K, 12, 12, 32]: each root at the top left of a frame of zeros."""
        steps = torch.arange(LONGEST, device=self.roots.device)
        rows, columns = self.shapes[..., None, None].unbind(2)
        used = (steps[:, None] < rows) & (steps < columns)
        cell = (steps[:, None] * columns + steps) * used
        return self.roots.take_along_dim(cell.flatten(2)[..., None], dim=2).view(*used.shape, -1) * used[..., None]

    def mirrored(self) -> "PartModel":
        """The model that scores a flipped picture as this one scores the picture."""
        anchors = self.anchors.clone()
        anchors[..., 1] = self.shapes[..., 1:] - PART_SPAN - anchors[..., 1]
        return replace(
            self,
            anchors=anchors,
            roots=mirror_roots(self.roots, self.shapes),
            parts=mirror_parts(self.parts),
            costs=self.costs * self.costs.new_tensor([1, 1, 1, -1]),
        )

    def flat(self) -> Tensor:
        """[C × K, D]: all that is learnt but the bias, in the order of `examples.features`."""
        return torch.cat([self.roots.flatten(2), self.parts.flatten(2), self.costs.flatten(2)], dim=2).flatten(0, 1)

    def with_flat(self, weights: Tensor, bias: Tensor) -> "PartModel":
        old = (self.roots, self.parts, self.costs)
        pieces = weights.split([piece.shape[2:].numel() for piece in old], dim=1)
        roots, parts, costs = (new.reshape(piece.shape) for new, piece in zip(pieces, old, strict=True))
        return replace(self, bias=bias.view_as(self.bias), roots=roots, parts=parts, costs=costs)


def root_cells(shapes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For roots of shapes [..., 2], the places [..., count, 2] of their cells, and which are used."""
    cell, columns = torch.arange(count, device=shapes.device), shapes[..., 1:]
    used = cell < shapes[..., :1] * columns
    return torch.stack([cell // columns, cell % columns], dim=-1) * used[..., None], used


def mirror_roots(roots: Tensor, shapes: Tensor) -> Tensor:
    """Flip lists of cells [..., R, 32], of filters or of features, left to right."""
    places, used = root_cells(shapes, roots.shape[-2])
    source = (places[..., 0] + 1) * shapes[..., 1:] - 1 - places[..., 1]
    return roots.take_along_dim(source[..., None], dim=-2)[..., MIRRORED] * used[..., None]


def mirror_parts(parts: Tensor) -> Tensor:
    """Flip [..., 6, 6, 32] left to right."""
    return parts.flip(-2).gather(-1, torch.tensor(MIRRORED, device=parts.device).expand(*parts.shape[:-1], CHANNELS))
