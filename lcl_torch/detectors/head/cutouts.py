"""Found objects, cut out of their images."""

import cv2
import numpy as np
import torch
from PIL import Image, ImageEnhance

from lcl_torch.data.images import Images
from lcl_torch.data.tags import PRESENT, Tags
from lcl_torch.localizers.base import Localization
from lcl_torch.ops.boxes import box_area

KEPT_SHARE = 0.5  # of each class's images give a cut-out
LARGE_ENOUGH = 0.2  # of its image: the halo of a larger object's mask no longer matters
CUT_SIDE_MERIT = 0.8  # for each side that the image's edge cuts off
MOST_ENLARGED = 2.0  # against the size at which the backbone saw the object
FLAT_VARIANCE = 100  # of 8-bit colours: a mask follows only the edges that vary more
# A mask's edge, at one half, lies out in its halo. Opacity rises between these two values instead.
OPACITY = np.interp(np.arange(256) / 255, [0.66, 0.82], [0, 255]).astype(int).tolist()


def choose_cutouts(images: Images, tags: Tags, found: Localization) -> dict[int, np.ndarray]:
    """For each class, [n, 2]: an image and an object in it, of the surest, largest and most whole ones."""
    boxes = found.boxes
    share = boxes.xyxy / torch.from_numpy(images.sizes)[boxes.image].repeat(1, 2)
    cut_sides = (share[:, :2] < 0.01).sum(dim=1) + (share[:, 2:] > 0.99).sum(dim=1)
    merit = (boxes.score * box_area(share).clamp_max(LARGE_ENOUGH).sqrt() * CUT_SIDE_MERIT**cut_sides).numpy()
    image, label = boxes.image.numpy(), boxes.label.numpy()
    number = np.arange(len(boxes)) - np.searchsorted(image, image)
    rows = np.flatnonzero(boxes.is_best().numpy() & (tags.state_of(image, label) == PRESENT))
    rows = rows[np.lexsort((-merit[rows], label[rows]))]
    by_class = np.split(rows, np.flatnonzero(np.diff(label[rows])) + 1)
    kept = [own[: int(np.ceil(KEPT_SHARE * len(own)))] for own in by_class if len(own)]
    return {int(label[own[0]]): np.stack([image[own], number[own]], axis=1) for own in kept}


def cut_out(
    images: Images, found: Localization, which: np.ndarray, extent: float, view: int, rng: np.random.Generator
) -> tuple[Image.Image, Image.Image]:
    """The pixels and opacity of the object `which`, about `extent` long. `view` is the backbone's long side."""
    image, number = which.tolist()
    objects, size = found.objects[image], images.sizes[image]
    box = objects["xyxy"][number]
    sides = np.maximum(box[2:] - box[:2], 1)
    scale = min(extent / sides.max(), MOST_ENLARGED * view / size.max())
    target = np.maximum(sides * scale * rng.uniform(0.9, 1.1, 2), 4).astype(int)
    crop, mirrored = (box / np.tile(size, 2)).clip(0, 1), rng.random() < 0.5
    pixels = window(images.open(image, int(size.max() * scale) + 1), crop, target, mirrored)
    pixels = ImageEnhance.Brightness(pixels).enhance(rng.uniform(0.8, 1.2))
    if "mask" not in objects:
        return pixels, Image.new("L", pixels.size, 255)
    mask = objects["mask"][number]
    cell = max(2, int(scale * size.max() / max(mask.shape)))
    coarse = np.asarray(window(Image.fromarray(mask), crop, target, mirrored))
    return pixels, Image.fromarray(follow_edges(coarse, np.asarray(pixels), cell)).point(OPACITY)


def follow_edges(mask: np.ndarray, pixels: np.ndarray, radius: int) -> np.ndarray:
    """The fast guided filter (He and Sun, 2015): near each pixel, the mask becomes linear in the colour.

    `mask` is [H, W] and `pixels` [H, W, 3], both uint8. OpenCV has one too, but only in its contrib
    build, which any package that installs the plain build replaces.
    """
    size = mask.shape[::-1]
    small = [max(1, round(side * 2 / radius)) for side in size]  # where the radius is 2

    def local_mean(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values.reshape(*values.shape[:2], -1), (5, 5)).reshape(values.shape)

    both = cv2.resize(np.dstack([pixels, mask]), small, interpolation=cv2.INTER_AREA).astype(np.float32)[..., None]
    mean = local_mean(both)
    covariance = local_mean(both * both.mT) - mean * mean.mT  # [h, w, 4, 4]: three colours and the mask
    slope = np.linalg.solve(covariance[..., :3, :3] + FLAT_VARIANCE * np.eye(3), covariance[..., :3, 3:])
    line = np.concatenate([slope, mean[..., 3:, :] - slope.mT @ mean[..., :3, :]], axis=2)[..., 0]
    line = cv2.resize(local_mean(line.astype(np.float32)), size)
    return (np.einsum("hwc,hwc->hw", line[..., :3], pixels) + line[..., 3]).clip(0, 255).astype(np.uint8)


def window(image: Image.Image, crop: np.ndarray, size: np.ndarray, mirrored: bool) -> Image.Image:
    """The part of an image between the shares `crop` (xyxy), resized."""
    left, top, right, bottom = (crop * np.tile(image.size, 2)).tolist()
    part = image.resize((int(size[0]), int(size[1])), Image.Resampling.BILINEAR, (left, top, right, bottom))
    return part.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else part
