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
from lcl_torch.data.survey_memory import Finding, SurveyMemory
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.progress import progress_bar

Skipped = dict[str, str]  # an image's name, and why it was left out
FINDING = np.dtype([("digest", "S32"), ("size", np.int64, 2)])
MISSING = "the file does not exist"
TOO_LARGE = f"more than the limit of {MAX_PIXELS:,} pixels"


def survey(
    names: Sequence[str], sources: Sequence[Source], engine: Engine, cache: Path | None = None
) -> tuple[Images, np.ndarray, Skipped]:
    """The readable images, their positions in `names`, and the others."""
    share, memory = engine.share(range(len(names))), SurveyMemory(cache, len(names))
    mine, refused = np.zeros(len(share), FINDING), {}
    with _whole_images_only(), progress_bar("reading images", len(names), engine.progress) as bar:
        for at, finding in enumerate(memory.findings(_inspect, engine.share(sources))):
            if isinstance(finding, str):
                refused[share[at]] = finding
            else:
                mine[at] = finding
            bar.update(min(engine.world_size, len(names) - bar.n))
    findings, reasons = np.empty(len(names), FINDING), dict[int, str]()
    for rank, (own, own_reasons) in enumerate(engine.gather((mine, refused))):
        findings[rank :: engine.world_size] = own
        reasons |= own_reasons
    rows = np.delete(np.arange(len(names)), list(reasons))
    kept = [names[row] for row in rows.tolist()], [sources[row] for row in rows.tolist()]
    images = Images(*kept, findings["size"][rows], [digest.decode() for digest in findings["digest"][rows]])
    return images, rows, {names[row]: reasons[row] for row in sorted(reasons)}


@contextmanager
def _whole_images_only() -> Iterator[None]:
    """Many programs that might call this one have told Pillow to fill in truncated files."""
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def _inspect(source: Source) -> Finding:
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
