"""Selective search and HOG pyramids start from pictures on the host, not from tensors."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from lcl_torch.data.images import Images


def as_images(pixels: Sequence[Tensor]) -> Images:
    """From uint8 RGB [height, width, 3]. They have no digests, and so cannot be cached."""
    pictures = [Image.fromarray(own.cpu().numpy()) for own in pixels]
    names = [f"image {at}" for at in range(len(pictures))]
    return Images(names, list(pictures), np.array([picture.size for picture in pictures]), [""] * len(names))
