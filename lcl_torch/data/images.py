"""Find image files and decode them: upright, RGB, and no larger than needed."""

import glob
import os
import struct
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from lcl_torch.data.limits import MAX_PIXELS
from lcl_torch.errors import UserError

# Listed so that they are reported as skipped, with what to do, and not passed over in silence.
UNREAD_SUFFIXES = {".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff", ".jp2"}
SUFFIXES |= {".ppm", ".pgm", *UNREAD_SUFFIXES}
# A file's content decides among these, not its name. Pillow knows more, some of which start other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "JPEG2000", "AVIF")
DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}  # by EXIF orientation
TURNS |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}

if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit refuses the photos of some phones
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

Source = str | Image.Image  # a file's path, or an image in memory


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def suffix_of(name: str) -> str:
    """`Path(name).suffix.lower()` for names that have one, at a twentieth of the cost."""
    return name[name.rfind(".") :].lower()


def list_files(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Every visible file with one of the suffixes below a folder, as sorted relative paths with forward slashes."""
    names = []
    pending = [("", [folder.resolve()])]  # a folder, and the real paths of the way to it
    while pending:
        prefix, way = pending.pop()
        try:
            entries = [entry for entry in os.scandir(way[-1]) if not is_hidden(entry.name)]
        except OSError as error:
            raise UserError(f"{folder / prefix} cannot be listed: {error.strerror}.") from error
        for entry in entries:
            if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():  # a link may lead nowhere
                real = Path(entry.path).resolve()
                if not any(step.is_relative_to(real) for step in way):  # a link back would be walked for ever
                    pending.append((f"{prefix}{entry.name}/", [*way, real]))
            elif suffix_of(entry.name) in suffixes:
                names.append(prefix + entry.name)
    return sorted(names)


def list_images(folder: Path) -> list[str]:
    return list_files(folder, SUFFIXES)


def find_images(given: str) -> tuple[Path, list[str]]:
    """The images of a file, a folder or a glob pattern: a root, and their paths relative to it."""
    path = Path(given).expanduser().absolute()
    if path.is_file():
        return path.parent, [path.name]
    if path.is_dir():
        root, names = path, list_images(path)
    elif glob.escape(given) != given:
        root = next(parent for parent in path.parents if parent.is_dir())
        matches = (match.relative_to(root) for match in root.glob(path.relative_to(root).as_posix()))
        names = sorted(
            m.as_posix() for m in matches if m.suffix.lower() in SUFFIXES and not any(map(is_hidden, m.parts))
        )
    else:
        raise UserError(f"{path} does not exist.")
    if not names:
        raise UserError(f"{path} holds no images.")
    return root, names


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


def to_rgb(image: Image.Image) -> Image.Image:
    """A new image in upright 8-bit RGB. Transparency shows white."""
    image.load()
    # ImageOps.exif_transpose also writes the metadata anew, which fails on the odd tags of some cameras.
    turn = TURNS.get(_orientation(image))
    image = image.copy() if turn is None else image.transpose(Image.Transpose[turn])
    image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """16-bit photos are scaled. Images that use a narrow band, as thermal and 12-bit ones do, are stretched to it."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    if low >= 0 and high < 2**16 and high - low >= 2**14:
        low, high = 0, 2**16 - 1
    return Image.fromarray(((values - low) * (255 / (high - low or 1))).round().astype(np.uint8))


def open_image(path: str) -> Image.Image:
    """Read the header only."""
    Image.init()
    return Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN])


def decode(source: Source, long_side: int | None = None) -> Image.Image:
    """With `long_side`, a JPEG is decoded at the smallest scale that is still at least that large."""
    if isinstance(source, Image.Image):
        return to_rgb(source)
    with open_image(source) as image:
        if long_side:
            scale = long_side / max(image.size)
            image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))
        return to_rgb(image)


@dataclass(frozen=True)
class Images:
    """Images that are known to decode. Everywhere, an image is its position here."""

    names: list[str]  # as shown to the user
    sources: list[Source]
    sizes: np.ndarray  # [images, 2] int64: upright width and height
    digests: list[str]  # of the content

    def __len__(self) -> int:
        return len(self.names)

    def select(self, rows: np.ndarray) -> "Images":
        names, sources = [self.names[row] for row in rows], [self.sources[row] for row in rows]
        return Images(names, sources, self.sizes[rows], [self.digests[row] for row in rows])

    def open(self, image: int, long_side: int | None = None) -> Image.Image:
        try:
            return decode(self.sources[image], long_side)
        except DECODE_ERRORS as error:
            raise UserError(f"{self.sources[image]} could be read when the run began, but not now: {error}.") from error
