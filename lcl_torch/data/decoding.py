"""Decode an image: upright, 8-bit RGB, and no larger than needed."""

import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from lcl_torch.data.limits import MAX_ALPHA_PIXELS, MAX_DEEP_PIXELS, MAX_PIXELS
from lcl_torch.data.pixels import from_samples, on_white
from lcl_torch.data.video import Frame

# A file's content decides among these, not its name. Pillow knows more, some of which start other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "JPEG2000", "AVIF")
# The AVIF and HEIC decoders raise RuntimeError.
DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)
TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}  # by EXIF orientation
TURNS |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}
GDAL_NO_DATA = 42113  # a TIFF tag
LARGE_PIXELS = 50_000_000  # threads take turns at larger images, so that memory does not grow with the cores

Source = str | Image.Image | Frame  # a file's path, an image in memory, or a video's frame


class TooLargeError(ValueError):
    """An image past one of the limits on its pixels."""


class _Shared:
    """A change to a library's global settings, made by the first thread that enters and undone by the last to leave."""

    def __init__(self, change: Callable[[], AbstractContextManager[None]]) -> None:
        self._change, self._undo, self._lock, self._users = change, ExitStack(), threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@_Shared
@contextmanager
def _pillow_settings() -> Iterator[None]:
    """Pillow's pixel limit refuses the photos of some phones, and many programs tell it to fill in truncated files."""
    limit, truncated = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = limit and max(limit, MAX_PIXELS), False
    yield
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = limit, truncated


@_Shared
@contextmanager
def _quiet_opencv() -> Iterator[None]:
    """It would print a warning for each TIFF tag that it does not know."""
    import cv2

    logging = cv2.utils.logging
    level = logging.setLogLevel(logging.LOG_LEVEL_SILENT)
    yield
    logging.setLogLevel(level)


_large_image = threading.RLock()


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Read the header only. Use this in place of `Image.open`, which knows neither HEIC nor our limits."""
    with _pillow_settings, _open(path) as image:
        limit, kind = MAX_PIXELS, ""
        if _is_deep(image):
            limit, kind = MAX_DEEP_PIXELS, " for more than 8 bits"
        elif image.has_transparency_data:
            limit, kind = MAX_ALPHA_PIXELS, " with transparency"
        if image.width * image.height > limit:
            raise TooLargeError(f"more than the limit of {limit:,} pixels{kind}")
        yield image


def _open(path: str | Path) -> Image.Image:
    try:
        return Image.open(path, formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError:
        import pi_heif

        if not pi_heif.is_supported(path):
            raise
        return pi_heif.HeifImageFile(path)  # registering the plug-in would change the caller's Pillow


def one_at_a_time(image: Image.Image) -> AbstractContextManager[object]:
    """Hold this while decoding the image."""
    return _large_image if image.width * image.height > LARGE_PIXELS else nullcontext()


def _orientation(image: Image.Image) -> int:
    """Damaged metadata does not cost the image."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return orientation if isinstance(orientation, int) else 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(width, height) once the EXIF rotation is applied."""
    sideways = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)  # Pillow turns TIFFs itself
    return (image.height, image.width) if sideways else image.size


def _has_deep_colour(image: Image.Image) -> bool:
    """Whether a file that is not yet decoded has 16-bit colour, of which Pillow would keep the upper 8 bits."""
    tiles = getattr(image, "tile", None)
    if not tiles or image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    layout = tiles[0].args  # PNG's is the likes of "RGB;16B", and PPM's ends with the largest value
    return (image.format == "PNG" and ";16" in layout) or (image.format == "PPM" and layout[-1] == 2**16 - 1)


def _is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits a sample. Ask before it is decoded."""
    return image.mode.startswith(("I", "F")) or _has_deep_colour(image)


def is_rescaled(image: Image.Image) -> bool:
    """Whether `from_samples` decides how it looks. Ask before it is decoded."""
    return _is_deep(image) or (image.format == "TIFF" and image.mode == "RGBA")


def _deep_colour(image: Image.Image) -> np.ndarray:
    """[height, width, 3 or 4] uint16. Like Pillow, OpenCV turns a TIFF upright and leaves a PNG as it is stored."""
    import cv2

    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2:  # neither library reads it rightly
        raise ValueError("its 16-bit bands lie in separate planes: save it with interleaved pixels")
    assert isinstance(image, ImageFile.ImageFile) and image.fp
    page = image.tell()
    image.fp.seek(0)
    # A map, so that each page of a long TIFF costs only its own bytes.
    content = np.memmap(image.filename, mode="r") if image.filename else np.frombuffer(image.fp.read(), np.uint8)
    with _quiet_opencv:
        whole, pages = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, None, (page, page + 1))
    if not whole:
        raise ValueError("its 16-bit pixels are truncated or damaged")
    (samples,) = pages
    return cv2.cvtColor(samples, cv2.COLOR_BGR2RGB if samples.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, dst=samples)


def _converted(image: Image.Image) -> Image.Image:
    """Upright RGB. It is the same object if nothing had to change."""
    if is_rescaled(image):
        samples = _deep_colour(image) if _has_deep_colour(image) else np.atleast_3d(np.asarray(image))
        no_data = getattr(image, "tag_v2", {}).get(GDAL_NO_DATA)
        rgb = from_samples(samples, float(no_data) if no_data else None)
    else:
        image.load()
        if image.has_transparency_data:
            rgb = on_white(image.size, lambda top, bottom: image.crop((0, top, image.width, bottom)))
        else:
            rgb = image if image.mode == "RGB" else image.convert("RGB")
    # ImageOps.exif_transpose also writes the metadata anew, which fails on the odd tags of some cameras.
    turn = None if image.format == "TIFF" else TURNS.get(_orientation(image))
    return rgb if turn is None else rgb.transpose(Image.Transpose[turn])


def to_rgb(image: Image.Image) -> Image.Image:
    """A new image in upright 8-bit RGB, without metadata. Transparency shows white."""
    rgb = _converted(image)
    rgb = rgb.copy() if rgb is image else rgb
    rgb.info = {}
    return rgb


def decode(source: Source, long_side: int | None = None) -> Image.Image:
    """With `long_side`, a JPEG is decoded at the smallest scale that is still at least that large."""
    if isinstance(source, Image.Image):
        return to_rgb(source)
    if isinstance(source, Frame):
        return source.decode()
    with open_image(source) as image:
        if long_side:
            scale = long_side / max(image.size)
            image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))
        with one_at_a_time(image):
            rgb = _converted(image)
        rgb = rgb._new(rgb.im)  # the same pixels, free of the file: `copy` would double the memory
    rgb.info = {}
    return rgb
