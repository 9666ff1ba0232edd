"""Find image files and decode them: upright, RGB, and no larger than needed."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from lcl_torch.errors import UserError

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff", ".ppm", ".pgm"}
DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)

Source = str | Image.Image  # a file's path, or an image in memory


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def list_images(folder: Path) -> list[str]:
    """Every image below a folder, as sorted relative paths with forward slashes."""
    names = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        # A link to a folder above itself would be walked for ever.
        folders[:] = [
            f for f in folders if not is_hidden(f) and not here.resolve().is_relative_to((here / f).resolve())
        ]
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        names += [prefix + f for f in files if f[f.rfind(".") :].lower() in SUFFIXES and not is_hidden(f)]
    return sorted(names)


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


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(width, height) once the EXIF rotation is applied."""
    sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if sideways else image.size


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright 8-bit RGB. Deep images are stretched to their own range; transparency shows white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        image = Image.fromarray(((values - values.min()) * (255 / (np.ptp(values) or 1))).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def decode(source: Source, long_side: int | None = None) -> Image.Image:
    """With `long_side`, a JPEG is decoded at the smallest scale that is still at least that large."""
    if isinstance(source, Image.Image):
        return to_rgb(source)
    with Image.open(source) as image:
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
