"""Read every image once before the long work: is it whole, how large is it, what is its content?"""

import hashlib
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from lcl_torch.data.images import DECODE_ERRORS, UNREAD_SUFFIXES, Images, Source, open_image, suffix_of, upright_size
from lcl_torch.data.limits import MAX_PIXELS
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.hardware import cores
from lcl_torch.runtime.prefetch import prefetch
from lcl_torch.runtime.progress import progress_bar

Skipped = dict[str, str]  # an image's name, and why it was left out
MISSING = "the file does not exist"
TOO_LARGE = f"more than the limit of {MAX_PIXELS:,} pixels"


def survey(names: Sequence[str], sources: Sequence[Source], engine: Engine) -> tuple[Images, np.ndarray, Skipped]:
    """The readable images, their positions in `names`, and the others."""
    mine = []
    with _whole_images_only(), progress_bar("reading images", len(names), engine.progress) as bar:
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


@contextmanager
def _whole_images_only() -> Iterator[None]:
    """Many programs that might call this one have told Pillow to fill in truncated files."""
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def _inspect(source: Source) -> tuple[str, tuple[int, int]] | str:
    """The content's digest and the upright size, or why the image cannot be used."""
    try:
        if isinstance(source, Image.Image):
            content = source.tobytes() + repr((source.mode, source.size, source.getpalette())).encode()
            return hashlib.sha256(content).hexdigest()[:32], upright_size(source)
        if not stat.S_ISREG(Path(source).stat().st_mode):
            return "not a file"
        with open_image(source) as image:
            if image.width * image.height > MAX_PIXELS:
                return TOO_LARGE
            size = upright_size(image)
            image.draft(None, (1, 1))  # an eighth of the size still reads every byte of a JPEG
            image.load()
            is_jpeg = image.format == "JPEG"
        content = Path(source).read_bytes()
    except FileNotFoundError:
        return MISSING
    except UnidentifiedImageError:
        if suffix_of(str(source)) in UNREAD_SUFFIXES:
            return "HEIC and camera raw files are not read: convert it to JPEG"
        return "not an image, or of an unknown format"
    except Image.DecompressionBombError:
        return TOO_LARGE
    except DECODE_ERRORS as error:
        return f"cannot be decoded: {error}"
    # A download that stopped leaves zeros where the end marker should be, and libjpeg takes them for pixels.
    if is_jpeg and content.endswith(bytes(64)) and content.rfind(b"\xff\xd9") < content.rfind(b"\xff\xda"):
        return "cannot be decoded: image file is truncated and filled with zeros"
    return hashlib.sha256(content).hexdigest()[:32], size
