"""The images of an export: the originals where any tool can read them, upright JPEGs where not."""

import io
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image

from lcl_torch.data.decoding import DECODE_ERRORS, decode, is_rescaled, open_image
from lcl_torch.errors import UserError
from lcl_torch.outputs.annotated import Annotated, AnnotatedImage, plain_stems
from lcl_torch.outputs.drawing import draw_banner, draw_boxes
from lcl_torch.outputs.exports.drawn_video import write_video
from lcl_torch.outputs.origin import COMMENT, original_digest
from lcl_torch.runtime.cache import check_room
from lcl_torch.runtime.files import writing
from lcl_torch.runtime.progress import progress_bar

T = TypeVar("T")

SUFFIXES = {"JPEG": ".jpg", "PNG": ".png"}
QUALITY, DRAWN_QUALITY = 95, 90
THREADS = 4
THUMBNAIL_SIDE = 16


@dataclass(frozen=True)
class Pictures:
    annotated: Annotated
    link: bool  # to the originals, in place of copies
    progress: bool

    def place(self, folder: Path, formats: tuple[str, ...] = ("JPEG", "PNG")) -> list[str]:
        """Put every image in the folder, and return their file names."""

        def place_one(image: AnnotatedImage) -> str:
            if image.frame:
                _save_jpeg(upright(image), image, folder / f"{image.stem}.jpg", QUALITY)
                return f"{image.stem}.jpg"
            with _reading(image), open_image(image.source) as opened:
                plain = opened.format in formats and opened.mode in ("RGB", "L") and not is_rescaled(opened)
                plain = plain and opened.getexif().get(ExifTags.Base.Orientation, 1) == 1
                as_it_is = plain and opened.size == (image.width, image.height)
            file = folder / (image.stem + SUFFIXES[str(opened.format) if as_it_is else "JPEG"])
            if not as_it_is:
                _save_jpeg(upright(image), image, file, QUALITY)
            elif self.link:
                file.symlink_to(image.source.resolve())
            else:
                shutil.copyfile(image.source, file)
            return file.name

        if not self.link:
            self._check_room(folder, "pass export_images=link, or an out on a larger disk")
        folder.mkdir(parents=True)
        return self._each(place_one, "exporting images")

    def thumbnails(self) -> np.ndarray:
        """[images, THUMBNAIL_SIDE² × 3] uint8."""

        def shrink(image: AnnotatedImage) -> bytes:
            with _reading(image):
                picture = decode(image.pixels, 8 * THUMBNAIL_SIDE)
            return picture.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR).tobytes()

        return np.frombuffer(b"".join(self._each(shrink, "finding twins")), np.uint8).reshape(-1, 3 * THUMBNAIL_SIDE**2)

    def draw(self, folder: Path) -> None:
        """A copy of every image with its boxes on it, and of every video with the frames that were looked at."""

        def drawn(image: AnnotatedImage) -> Image.Image:
            return draw_boxes(upright(image), image.boxes, self.annotated.classes)

        def draw_one(image: AnnotatedImage) -> None:
            picture = drawn(image)
            if image.suspect_tags:
                draw_banner(picture, f"suspect tag: {', '.join(sorted(image.suspect_tags))}")
            _save_jpeg(picture, image, folder / f"{image.stem}.jpg", DRAWN_QUALITY)

        self._check_room(folder, "leave out draw=true, or pass an out on a larger disk")
        folder.mkdir(parents=True)
        stills = [image for image in self.annotated.images if not image.frame]
        replace(self, annotated=replace(self.annotated, images=stills))._each(draw_one, "drawing boxes")
        videos = defaultdict[str, list[tuple[float, AnnotatedImage]]](list)
        for image in self.annotated.images:
            if image.frame:
                videos[image.source.as_posix()].append((image.frame.time, image))
        with progress_bar("drawing videos", len(videos), self.progress and bool(videos)) as bar:
            for stem, timed in zip(plain_stems(_below_shared_folder(videos)), videos.values(), strict=True):
                times, images = zip(*timed, strict=True)
                write_video(folder / f"{stem}.mp4", map(drawn, images), list(times))
                bar.update()

    def _check_room(self, folder: Path, way_out: str) -> None:
        needed = sum(source.stat().st_size for source in {image.source for image in self.annotated.images})
        check_room(folder, needed, "copies of the images", way_out)

    def _each(self, work: Callable[[AnnotatedImage], T], title: str) -> list[T]:
        images, results = self.annotated.images, []
        threads = 1 if any(image.frame for image in images) else THREADS  # or each would decode the whole video
        with ThreadPoolExecutor(threads) as pool, progress_bar(title, len(images), self.progress) as bar:
            for result in pool.map(work, images):
                results.append(result)
                bar.update()
        return results


def _below_shared_folder(paths: Collection[str]) -> list[str]:
    shared = os.path.commonpath([Path(path).parent for path in paths]) if paths else ""
    return [Path(path).relative_to(shared).as_posix() for path in paths]


@contextmanager
def _reading(image: AnnotatedImage) -> Iterator[None]:
    try:
        yield
    except DECODE_ERRORS as error:
        raise UserError(f"{image.source} could be read when its boxes were found, but not now: {error}.") from error


@lru_cache(1)
def _digest(file: Path, changed: int) -> str:
    """Once for all the frames of a video."""
    return original_digest(file)


def _save_jpeg(picture: Image.Image, original: AnnotatedImage, file: Path, quality: int) -> None:
    encoded = io.BytesIO()  # given a file, Pillow does not notice a write that stops short
    digest = _digest(original.source, original.source.stat().st_mtime_ns)
    comment = COMMENT + (original.frame.digest(digest) if original.frame else digest).encode()
    picture.save(encoded, "JPEG", quality=quality, comment=comment)
    with writing(file):
        file.write_bytes(encoded.getbuffer())


def upright(image: AnnotatedImage) -> Image.Image:
    with _reading(image):
        picture = decode(image.pixels)
    if picture.size != (image.width, image.height):
        raise UserError(f"{image.source} has changed its size since its boxes were found.")
    picture.info.clear()  # a colour profile of the original, as of a CMYK file, no longer applies
    return picture
