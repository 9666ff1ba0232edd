"""Images that a caller hands over as arrays."""

import numpy as np
from PIL import Image

from lcl_torch.data.pixels import from_samples
from lcl_torch.errors import UserError

CHANNELS = (1, 3, 4)  # grey, RGB, RGB and a fourth band


def from_array(pixels: np.ndarray, channels_first: bool = False) -> Image.Image:
    """An RGB copy. `channels_first` settles a shape that could be read either way."""
    shape, axes = pixels.shape, (0, 2) if channels_first else (2, 0)
    if pixels.ndim == 2:
        pixels, axes = pixels[..., None], (2, 0)
    axis = next((axis for axis in axes if pixels.ndim == 3 and pixels.shape[axis] in CHANNELS), None)
    if axis is None or not pixels.size:
        raise UserError(f"The shape {shape} is not that of an image with 1, 3 or 4 channels.")
    if pixels.dtype.kind not in "buif":
        raise UserError(f"An image holds integers or floats, not {pixels.dtype}.")
    pixels = np.moveaxis(pixels, axis, 2)
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return from_samples(pixels)
    white = 1 if pixels.dtype.kind in "fb" else 255
    lowest, highest = float(pixels.min()), float(pixels.max())
    if -0.01 <= lowest <= highest <= white + 0.01:  # a resized image may overshoot a little
        return from_samples((pixels.astype(np.float32) * (255 / white)).clip(0, 255).round().astype(np.uint8))
    if len(shape) == 2 and not channels_first:  # measurements, such as heights or temperatures, as a TIFF holds them
        return from_samples(pixels)
    raise UserError(f"A {pixels.dtype} image must lie in 0..{white}, unnormalised, not in {lowest:g}..{highest:g}.")
