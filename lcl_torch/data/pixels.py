"""From samples of any depth to 8-bit RGB. Files and arrays share these rules."""

from collections.abc import Callable

import numpy as np
from PIL import Image

PHOTO_SPAN = 2**14  # 16-bit values that span this much are a photo's, and keep their brightness
FILL_VALUES = (-99999, -32768, -32767, -9999, -999, 9999, 32767, 65535)  # what GIS tools write for "no data"
FAR = 2  # times the span of all other values: a gap that sets one value apart from the picture
LARGEST_VALUE = 1e30  # beyond it lie the floats' own fill values, such as -3.4e38
SAMPLED_PIXELS = 2**22  # the range of a larger image is measured on a grid of about this many
STRIP_PIXELS = 2**20  # converted at once, so that no temporary copy is as large as the image


def from_samples(samples: np.ndarray, no_data: float | None = None) -> Image.Image:
    """An RGB image of [height, width, 1, 3 or 4] samples. `no_data` is a fill value that the file declares."""
    height, width, bands = samples.shape
    step = 1 + int((height * width / SAMPLED_PIXELS) ** 0.5)
    grid = samples[::step, ::step]
    has_alpha = bands == 4 and _is_alpha(grid[..., 3])
    levels = None if samples.dtype == np.uint8 else _levels(grid[..., :3], no_data)

    def strip(top: int, bottom: int) -> Image.Image:
        colour = samples[top:bottom, :, :3]
        colour = colour if levels is None else _scaled(colour, *levels)
        if has_alpha:
            colour = np.dstack([colour, _scaled(samples[top:bottom, :, 3], 0, np.iinfo(samples.dtype).max)])
        return Image.fromarray(colour[..., 0] if bands == 1 else colour)

    return on_white((width, height), strip)


def on_white(size: tuple[int, int], strip: Callable[[int, int], Image.Image]) -> Image.Image:
    """An RGB image, put together from `strip(top, bottom)`. Transparency shows white."""
    whole, rows = Image.new("RGB", size, "white"), max(1, STRIP_PIXELS // size[0])
    for top in range(0, size[1], rows):
        part = strip(top, min(top + rows, size[1]))
        if part.has_transparency_data:
            part = Image.alpha_composite(Image.new("RGBA", part.size, "white"), part.convert("RGBA"))
        whole.paste(part.convert("RGB"), (0, top))
    return whole


def _is_alpha(band: np.ndarray) -> bool:
    """Alpha is mostly opaque or clear, and infrared or depth is not. TIFF's tags cannot tell: GDAL calls both alpha."""
    if band.dtype.kind != "u":
        return False
    opaque = band == np.iinfo(band.dtype).max
    return bool(opaque.any() and (opaque | (band == 0)).mean() >= 0.5)


def _levels(colour: np.ndarray, no_data: float | None) -> tuple[float, float]:
    """The values that become black and white. All bands share them, which keeps the hues."""
    import cv2

    values = np.ascontiguousarray(colour, np.float32)
    finite = np.abs(values) < LARGEST_VALUE
    valid = finite & ~np.isin(values, np.array([*FILL_VALUES, np.nan if no_data is None else no_data], np.float32))
    for extreme in (np.min, np.max):
        valid = _without_plateau(values, valid, extreme)
    kept = values[valid]
    if not kept.size or kept.min() == kept.max():  # in a mask of 0 and 65535, the fill value is the picture
        valid, kept = finite, values[finite]
    if not kept.size:
        return 0, 1
    # A median filter removes hot and dead pixels but, unlike a percentile, keeps a small bright object.
    smooth = cv2.medianBlur(np.where(valid, values, np.median(kept)), 3)
    low, high = float(smooth.min()), float(smooth.max())
    if margin := (high - low) / 2:
        kept = kept[(kept >= low - margin) & (kept <= high + margin)]
    low, high = float(kept.min()), float(kept.max())
    if low >= 0 and high < 2**16 and (high - low >= PHOTO_SPAN or high == low):
        return 0, 2**16 - 1
    return low, high


def _without_plateau(values: np.ndarray, valid: np.ndarray, extreme: Callable[[np.ndarray], np.floating]) -> np.ndarray:
    """`valid` less the one extreme value, if it lies far from a picture: an undeclared fill value, or stuck pixels.

    Where all else is noise, that value is the only thing to see, and it stays.
    """
    if not valid.any():
        return valid
    plateau = extreme(values[valid])
    others = valid & (values != plateau)
    rest, neighbours = values[others], others[:, 1:] & others[:, :-1]
    if not neighbours.any() or abs(plateau - extreme(rest)) <= FAR * np.ptp(rest):
        return valid
    steps = np.abs(values[:, 1:][neighbours] - values[:, :-1][neighbours])
    is_picture = np.median(steps) < rest.std(dtype=np.float64) / 2  # in pure noise a step is about one deviation
    return others if is_picture else valid


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    within = np.nan_to_num(values.astype(np.float32), nan=black).clip(black, white)
    return ((within - black) * (255 / (white - black or 1))).round().astype(np.uint8)
