"""Find image files, and hold those that decode. This loads no torch."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from lcl_torch.data.decoding import DECODE_ERRORS, Source, decode
from lcl_torch.data.video import VIDEO_SUFFIXES, is_video
from lcl_torch.errors import UserError

__all__ = ["DECODE_ERRORS", "Images", "Source", "decode", "find_images", "list_images"]

_READ = "jpg jpeg jpe jfif mpo png apng bmp gif webp avif heic heif hif tif tiff jp2 j2k jpf jpx ppm pgm pbm pnm"
_UNREAD = {
    "camera raw": "3fr arw cr2 cr3 crw dcr dng erf fff gpr iiq k25 kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl "
    "sr2 srf srw x3f",
    "JPEG XL": "jxl",
    "JPEG XR": "jxr wdp hdp",
    "DICOM": "dcm dicom ima",
    "medical volume": "nii nrrd mha mhd",
    "microscope": "czi lif lsm nd2 ndpi mrxs svs",
    "FITS": "fits fit fts",
    "HDR": "exr hdr pfm",
    "image editor": "psd psb xcf",
    "vector": "svg eps",
    "TGA, PCX, DDS and QOI": "tga pcx dds qoi",
}
# Listed like any image, so that they are reported as skipped, with what to do, and not passed over in silence.
UNREAD_SUFFIXES = {f".{suffix}": kind for kind, suffixes in _UNREAD.items() for suffix in suffixes.split()}
SUFFIXES = {f".{suffix}" for suffix in _READ.split()} | UNREAD_SUFFIXES.keys()
FOOTAGE_SUFFIXES = SUFFIXES | VIDEO_SUFFIXES
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def suffix_of(name: str) -> str:
    """`Path(name).suffix.lower()` for names that have one, at a twentieth of the cost."""
    return name[name.rfind(".") :].lower()


def is_dead_link(file: Path | os.DirEntry[str]) -> bool:
    return os.path.islink(file) and not os.path.exists(file)  # noqa: PTH110, PTH114 (these never raise)


def _walk(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Every visible file and dead link below a folder, with its relative path."""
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
            else:
                yield prefix + entry.name, entry


def list_files(folder: Path, suffixes: Collection[str] | None = None) -> list[str]:
    """Every visible file below a folder, or those with the suffixes, as sorted relative paths with forward slashes."""
    return sorted(name for name, _ in _walk(folder) if suffixes is None or suffix_of(name) in suffixes)


def _may_be_image(file: Path | os.DirEntry[str]) -> bool:
    """A dead link counts whatever its name: it may have led to a whole folder of images."""
    return suffix_of(file.name) in SUFFIXES or (file.is_symlink() and is_dead_link(file))


def list_images(folder: Path) -> list[str]:
    """Includes what will be skipped with a reason: dead links, and image formats that are not read."""
    return sorted(name for name, entry in _walk(folder) if _may_be_image(entry))


def find_images(given: str) -> tuple[Path, list[str]]:
    """The images and videos of a file, a folder or a glob pattern: a root, and their paths relative to it."""
    if not given.strip():
        raise UserError("The path of the images is empty: give a file, a folder or a pattern.")
    path = Path(given).expanduser().absolute()
    if path.is_file():
        return path.parent, [path.name]

    def wanted(file: Path | os.DirEntry[str]) -> bool:
        return _may_be_image(file) or is_video(file.name)

    if path.is_dir():
        root, names = path, sorted(name for name, entry in _walk(path) if wanted(entry))
    elif glob.escape(given) != given:
        root = next(parent for parent in path.parents if parent.is_dir())
        matches = (match.relative_to(root) for match in root.glob(path.relative_to(root).as_posix()))
        names = sorted(m.as_posix() for m in matches if wanted(root / m) and not any(map(is_hidden, m.parts)))
    else:
        raise UserError(f"{path} does not exist.")
    if not names:
        raise UserError(f"{path} holds no images.")
    return root, names


@dataclass(frozen=True)
class Images:
    """Images that are known to decode. Everywhere, an image is its position here."""

    names: list[str]  # as shown to the user
    sources: list[Source]
    sizes: np.ndarray  # [images, 2] int64: upright width and height
    digests: list[str]  # of the content

    @staticmethod
    def joined(parts: Sequence["Images"]) -> "Images":
        return Images(
            [name for part in parts for name in part.names],
            [source for part in parts for source in part.sources],
            np.concatenate([part.sizes for part in parts]),
            [digest for part in parts for digest in part.digests],
        )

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
