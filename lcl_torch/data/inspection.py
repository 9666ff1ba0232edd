"""Look at one image: is it whole, how large is it, what is its content? This loads no torch."""

import hashlib
import stat
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from lcl_torch.data.decoding import (
    DECODE_ERRORS,
    Source,
    TooLargeError,
    decode,
    is_deep,
    is_rescaled,
    one_at_a_time,
    open_image,
    upright_size,
)
from lcl_torch.data.images import UNREAD_SUFFIXES, is_dead_link, suffix_of

Finding = tuple[str, tuple[int, int]] | str  # the content's digest and the upright size, or why it cannot be used

MISSING = "the file does not exist"
DEAD_LINK = "a link to something that does not exist"
# Part of the digest of each image that pixels.py scales. Change it with those rules, and features are computed anew.
SCALING = b"scaling 2"


def inspect_image(source: Source) -> Finding:
    """Decodes the whole image, to find any damage. Threads may call it at once."""
    if isinstance(source, Image.Image):
        content = source.tobytes() + repr((source.mode, source.size, source.getpalette())).encode()
        return hashlib.sha256(content).hexdigest()[:32], upright_size(source)
    return _inspect_file(Path(source), whole=True)


def inspect_header(path: str) -> tuple[int, int] | str:
    """The upright size, or why the file cannot be used. It is quick, and does not notice a truncated file."""
    finding = _inspect_file(Path(path), whole=False)
    return finding if isinstance(finding, str) else finding[1]


def _inspect_file(file: Path, whole: bool) -> Finding:
    unread = UNREAD_SUFFIXES.get(suffix_of(file.name))
    advice = unread and f"{unread} files are not read: convert it to JPEG or PNG"
    try:
        if not stat.S_ISREG(file.stat().st_mode):
            return "not a file"
        with open_image(file) as image:
            if advice and image.format == "TIFF":  # most raw files are TIFFs, whose first page is a small preview
                return advice
            rescaled, deep, size = is_rescaled(image), is_deep(image), upright_size(image)
            if not whole:
                return "", size
            if deep:
                decode(str(file))
            else:
                image.draft(None, (1, 1))  # an eighth of the size still reads every byte of a JPEG
                with one_at_a_time(image):
                    image.load()
            if image.format == "JPEG" and _ends_in_zeros(file.read_bytes()):
                return "cannot be decoded: image file is truncated and filled with zeros"
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256")
    except UnidentifiedImageError:
        return advice or "not an image, or of an unknown format"
    except TooLargeError as error:
        return str(error)
    except DECODE_ERRORS as error:
        if isinstance(error, OSError) and error.strerror:  # the system's error, whose text would hold the path
            missing = MISSING if isinstance(error, FileNotFoundError) else f"cannot be opened: {error.strerror}"
            return DEAD_LINK if is_dead_link(file) else missing
        return advice or f"cannot be decoded: {' '.join(str(error).split())}"
    digest.update(SCALING if rescaled else b"")
    return digest.hexdigest()[:32], size


def _ends_in_zeros(jpeg: bytes) -> bool:
    """A download that stopped leaves zeros where the end marker should be, and libjpeg takes them for pixels."""
    return jpeg.endswith(bytes(64)) and jpeg.rfind(b"\xff\xd9") < jpeg.rfind(b"\xff\xda")
