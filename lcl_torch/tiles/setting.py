"""The `tile` setting. It is checked without loading torch."""

from typing import Literal

from lcl_torch.errors import UserError

SIDES = range(64, 16385)

Tile = int | Literal["auto"] | None  # a side in pixels; the model's own; whole images


def checked_side(tile: object) -> int | None:
    if tile is None or (type(tile) is int and tile in SIDES):
        return tile
    raise UserError(
        f"tile={tile} is not valid: it takes a tile's side in pixels, a whole number from {SIDES[0]} to {SIDES[-1]}, "
        "or null for whole images."
    )


def checked_tile(tile: object) -> Tile:
    """For a command that has a model."""
    return "auto" if tile == "auto" else checked_side(tile)
