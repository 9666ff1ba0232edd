"""Pictures of one plain colour, however shaded, as of a blank wall or a capped lens. Their tags cannot be right."""

from functools import partial

import numpy as np

from lcl_torch.data.images import Images
from lcl_torch.runtime.prefetch import decode_ahead, in_chunks
from lcl_torch.runtime.stage import Stage
from lcl_torch.runtime.store import Arrays

BLOCK = 4  # pixels a side, which are averaged so that a sensor's noise is no feature
MOST_CONTRAST = 8  # of 255, between the darkest and the brightest block of any channel
FEWEST_BLOCKS = 8  # along an axis; through fewer, a parabola could follow an object
GLANCE = 64  # pixels on the long side
CHUNK = 256


def is_featureless(images: Images, image: int) -> bool:
    """A quick, reduced decoding clears nearly every picture. Only the full one is sure to show a tiny object."""
    blocks = (np.asarray(images.open(image, side).reduce(BLOCK)) for side in (GLANCE, None))
    return all(np.ptp(_unshaded(own), axis=(0, 1)).max() <= MOST_CONTRAST for own in blocks)


def _unshaded(blocks: np.ndarray) -> np.ndarray:
    """[rows, columns, 3] less a parabola along each axis, which takes out a gradient or a vignette."""
    rest = blocks.astype(np.float32)
    for axis, length in enumerate(rest.shape[:2]):
        if length >= FEWEST_BLOCKS:
            powers = np.vander(np.linspace(-1, 1, length), 3)
            rest -= np.expand_dims(powers @ np.linalg.lstsq(powers, rest.mean(axis=1 - axis))[0], 1 - axis)
    return rest


def find_featureless(images: Images, among: np.ndarray, stage: Stage) -> np.ndarray:
    def check(image: int) -> Arrays:
        return {"featureless": np.array([is_featureless(images, image)])}

    compute = partial(in_chunks, partial(decode_ahead, check, threads=stage.hardware.loaders, ahead=CHUNK))
    records = stage.stream("plain pictures", among, compute, CHUNK)
    return among[np.array([record["featureless"][0] for record in records.each(among)], bool)]
