"""Found objects, cut out of their images."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageEnhance
from scipy import ndimage

from lcl_torch.data.images import Images
from lcl_torch.ops.outlines import outline
from lcl_torch.structures.instances import Instances

MOST_ENLARGED = 2.0  # against the size at which the backbone saw the object


def cut_out(
    images: Images, found: Sequence[Instances], which: np.ndarray, extent: float, view: int, rng: np.random.Generator
) -> tuple[Image.Image, Image.Image]:
    """The pixels and opacity of the object `which`, about `extent` long. `view` is the backbone's long side."""
    image, number = which.tolist()
    objects, size = found[image], images.sizes[image]
    box = objects.boxes[number]
    sides = np.maximum(box[2:] - box[:2], 1)
    scale = min(extent / sides.max(), MOST_ENLARGED * view / size.max())
    target = np.maximum(sides * scale * rng.uniform(0.9, 1.1, 2), 4).astype(int)
    crop, mirrored = (box / np.tile(size, 2)).clip(0, 1), rng.random() < 0.5
    whole = images.open(image, int(size.max() * scale) + 1)
    pixels = ImageEnhance.Brightness(window(whole, crop, target, mirrored)).enhance(rng.uniform(0.8, 1.2))
    if objects.masks is None:
        return pixels, Image.new("L", pixels.size, 255)
    mask = objects.masks[number]
    traced = outline(np.asarray(whole), mask)
    solid = ndimage.binary_fill_holes(cv2.GaussianBlur(traced.inside, (0, 0), traced.cell / 10) > 0.5)
    in_patches = crop.reshape(2, 2) * mask.shape[::-1] - (traced.columns.start, traced.rows.start)
    within = (in_patches * traced.cell / solid.shape[::-1]).ravel().clip(0, 1)
    return pixels, window(Image.fromarray(solid.astype(np.uint8) * 255), within, target, mirrored)


def window(image: Image.Image, crop: np.ndarray, size: np.ndarray, mirrored: bool) -> Image.Image:
    """The part of an image between the shares `crop` (xyxy), resized."""
    left, top, right, bottom = (crop * np.tile(image.size, 2)).tolist()
    part = image.resize((int(size[0]), int(size[1])), Image.Resampling.BILINEAR, (left, top, right, bottom))
    return part.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else part
