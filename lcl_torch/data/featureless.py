"""Pictures of one plain colour, such as a camera gives with its cap on. Their tags cannot be right."""

from functools import partial

import numpy as np

from lcl_torch.data.images import Images
from lcl_torch.runtime.prefetch import decode_ahead, in_chunks
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays

BLOCK = 4  # pixels a side, which are averaged so that a sensor's noise is no feature
MOST_CONTRAST = 8  # of 255, between the darkest and the brightest block of any channel
GLANCE = 64  # pixels on the long side
CHUNK = 256


def is_featureless(images: Images, image: int) -> bool:
    """A quick, reduced decoding clears nearly every picture. Only the full one is sure to show a tiny object."""
    blocks = (np.asarray(images.open(image, side).reduce(BLOCK)) for side in (GLANCE, None))
    return all(np.ptp(own, axis=(0, 1)).max() <= MOST_CONTRAST for own in blocks)


def find_featureless(images: Images, among: np.ndarray, stage: Stage) -> np.ndarray:
    def check(image: int) -> Arrays:
        return {"featureless": np.array([is_featureless(images, image)])}

    compute = partial(in_chunks, partial(decode_ahead, check, threads=stage.hardware.loaders, ahead=CHUNK))
    records = stage.stream("plain pictures", among, compute, CHUNK)
    return among[np.array([record["featureless"][0] for record in records.each(among)], bool)]
