"""Read every image once before the long work: is it whole, how large is it, what is its content?"""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from lcl_torch.data.images import DECODE_ERRORS, Images, Source, upright_size
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.hardware import cores
from lcl_torch.runtime.prefetch import prefetch
from lcl_torch.runtime.progress import progress_bar

Skipped = dict[str, str]  # an image's name, and why it was left out


def survey(names: Sequence[str], sources: Sequence[Source], engine: Engine) -> tuple[Images, np.ndarray, Skipped]:
    """The readable images, their positions in `names`, and the others."""
    mine = []
    with progress_bar("reading images", len(names), engine.progress) as bar:
        for finding in prefetch(_inspect, engine.share(sources), min(8, cores())):
            mine.append(finding)
            bar.update(min(engine.world_size, len(names) - bar.n))
    shares = engine.gather(mine)
    rows, digests, sizes, skipped = [], [], [], {}
    for row, name in enumerate(names):
        finding = shares[row % engine.world_size][row // engine.world_size]
        if isinstance(finding, str):
            skipped[name] = finding
        else:
            rows.append(row)
            digests.append(finding[0])
            sizes.append(finding[1])
    kept = [names[row] for row in rows], [sources[row] for row in rows]
    return Images(*kept, np.array(sizes, np.int64).reshape(-1, 2), digests), np.array(rows, np.int64), skipped


def _inspect(source: Source) -> tuple[str, tuple[int, int]] | str:
    """The content's digest and the upright size, or why the image cannot be used."""
    try:
        if isinstance(source, Image.Image):
            content, size = source.tobytes() + repr((source.mode, source.size)).encode(), upright_size(source)
        else:
            content = Path(source).read_bytes()
            with Image.open(io.BytesIO(content)) as image:
                size = upright_size(image)
                image.draft(None, (1, 1))  # an eighth of the size still reads every byte of a JPEG
                image.load()
    except FileNotFoundError:
        return "the file does not exist"
    except UnidentifiedImageError:
        return "not an image, or of an unknown format"
    except DECODE_ERRORS as error:
        return f"cannot be decoded: {error}"
    return hashlib.sha256(content).hexdigest()[:32], size
