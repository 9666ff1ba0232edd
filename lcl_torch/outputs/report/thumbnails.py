"""Small pictures, each within a number of bytes."""

import base64
import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from lcl_torch.data.decoding import DECODE_ERRORS, Source, decode

Corners = tuple[float, float, float, float]

PREFIX = "data:image/jpeg;base64,"


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A window on an image, and the boxes to lay over it. All are in the image's own pixels."""

    source: Source
    size: tuple[int, int]
    window: Corners
    side: int  # the most pixels on its long side
    name: str = ""
    boxes: list[Corners] = field(default_factory=list)  # the surest first
    truth: list[Corners] = field(default_factory=list)

    @classmethod
    def of_array(cls, pixels: np.ndarray, side: int, name: str) -> "Thumbnail":
        picture = Image.fromarray(pixels)
        return cls(picture, picture.size, (0, 0, *picture.size), min(side, max(picture.size)), name)

    def data_uri(self, most_bytes: int) -> str:
        """Shrunk until it fits. Empty if it cannot, or if the image no longer decodes."""
        left, top, right, bottom = self.window
        zoom = self.side / max(right - left, bottom - top)
        try:
            picture = decode(self.source, round(min(1, zoom) * max(self.size)))
        except DECODE_ERRORS:
            return ""
        window = np.minimum(np.multiply(self.window, np.tile(np.divide(picture.size, self.size), 2)), picture.size * 2)
        while zoom * max(right - left, bottom - top) >= 8:
            shape = (max(1, round(zoom * (right - left))), max(1, round(zoom * (bottom - top))))
            small, encoded = picture.resize(shape, box=tuple(window), reducing_gap=2), io.BytesIO()
            small.info.clear()  # a comment in the original would be copied
            small.save(encoded, "JPEG", quality=72, optimize=True)
            uri = PREFIX + base64.b64encode(encoded.getvalue()).decode()
            if len(uri) <= most_bytes:
                return uri
            zoom *= 0.9 * (most_bytes / len(uri)) ** 0.5
        return ""


def around(box: Corners, size: tuple[int, int]) -> Corners:
    """A square window on a box, with enough around it to tell what it is."""
    left, top, right, bottom = box
    side = max(1.25 * max(right - left, bottom - top), max(size) / 3)
    return centred(box, size, side, side)


def centred(box: Corners, size: tuple[int, int], width: float, height: float) -> Corners:
    """A window on the box's centre, moved and cut to lie within the image."""
    left, top, right, bottom = box
    width, height = min(width, size[0]), min(height, size[1])
    x = float(np.clip((left + right - width) / 2, 0, size[0] - width))
    y = float(np.clip((top + bottom - height) / 2, 0, size[1] - height))
    return x, y, x + width, y + height
