"""Look at one image: is it whole, how large is it, what is its content? This loads no torch."""

import hashlib
import stat
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TypeVar

from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from lcl_torch.data.decoding import (
    DECODE_ERRORS,
    Source,
    TooLargeError,
    decode,
    is_rescaled,
    one_at_a_time,
    open_image,
    upright_size,
)
from lcl_torch.data.images import UNREAD_SUFFIXES, is_dead_link, suffix_of

T = TypeVar("T")
Finding = tuple[str, tuple[int, int]] | str  # the content's digest and the upright size, or why it cannot be used

MISSING = "the file does not exist"
DEAD_LINK = "a link to something that does not exist"
ZERO_FILLED = "cannot be decoded: image file is truncated and filled with zeros"
UNREAD_TIFF = "a TIFF that is damaged, or has float colour or bands that are not read: save it as 8- or 16-bit RGB"
ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
# Part of the digest of each image that pixels.py scales. Change it with those rules, and features are computed anew.
SCALING = b"scaling 2"


def inspect_image(source: Source, quick: bool = False) -> Finding:
    """Decodes the image, to find any damage. With `quick`, a JPEG or PNG that ends as it should is not decoded."""
    if isinstance(source, Image.Image):
        content = source.tobytes() + repr((source.mode, source.size, source.getpalette())).encode()
        return hashlib.sha256(content).hexdigest()[:32], upright_size(source)
    assert isinstance(source, str)  # a video is surveyed whole, not frame by frame
    return _opened(source, partial(_inspect_file, quick=quick))


def read_image(path: str, long_side: int | None) -> tuple[Image.Image, tuple[int, int]] | str:
    """What `decode` gives and the full upright size, or why the file cannot be used. It decodes once."""

    def read(file: Path, image: Image.Image) -> tuple[Image.Image, tuple[int, int]] | str:
        if image.format in ("JPEG", "MPO"):  # only these are decoded at a smaller size
            return ZERO_FILLED if _is_zero_filled(file) else (decode(path, long_side), upright_size(image))
        picture = decode(path)
        return picture, picture.size

    return _opened(path, read)


def _opened(source: str, look: Callable[[Path, Image.Image], T]) -> T | str:
    """What `look` makes of the open file, or why it cannot be used."""
    file, unread = Path(source), UNREAD_SUFFIXES.get(suffix_of(source))
    advice = unread and f"{unread} files are not read: convert it to JPEG or PNG"
    try:
        if not stat.S_ISREG(file.stat().st_mode):
            return "not a file"
        with open_image(file) as image:
            if advice and image.format == "TIFF":  # most raw files are TIFFs, whose first page is a small preview
                return advice
            with nullcontext() if image.format == "JPEG" else one_at_a_time(image):  # a JPEG is decoded small
                return look(file, image)
    except UnidentifiedImageError:
        return advice or (UNREAD_TIFF if _is_tiff(file) else "not an image, or of an unknown format")
    except TooLargeError as error:
        return str(error)
    except DECODE_ERRORS as error:
        if isinstance(error, OSError) and error.strerror:  # the system's error, whose text would hold the path
            missing = MISSING if isinstance(error, FileNotFoundError) else f"cannot be opened: {error.strerror}"
            return DEAD_LINK if is_dead_link(file) else missing
        return advice or f"cannot be decoded: {' '.join(str(error).split())}"


def _is_tiff(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(4) in TiffImagePlugin.PREFIXES


def _inspect_file(file: Path, image: Image.Image, quick: bool) -> Finding:
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256")
        content.seek(max(0, content.tell() - 64))
        tail = content.read()
    rescaled = is_rescaled(image)
    digest.update(SCALING if rescaled else b"")
    if quick and image.format == "PNG" and tail.endswith(ENDINGS["PNG"]) and "exif" not in image.info:
        return digest.hexdigest()[:32], image.size  # Pillow would decode it to look for EXIF behind the pixels
    if rescaled:
        return digest.hexdigest()[:32], decode(str(file)).size
    size = upright_size(image)
    if not (quick and tail.endswith(ENDINGS.get(str(image.format), ()))):
        image.draft(None, (1, 1))  # an eighth of the size still reads every byte of a JPEG
        image.load()
    if image.format == "JPEG" and not any(tail) and _is_zero_filled(file):
        return ZERO_FILLED
    return digest.hexdigest()[:32], size


def _is_zero_filled(file: Path) -> bool:
    """A JPEG whose download stopped has zeros where its end marker should be, and libjpeg takes them for pixels."""
    content = file.read_bytes()
    return content.endswith(bytes(64)) and content.rfind(b"\xff\xd9") < content.rfind(b"\xff\xda")
