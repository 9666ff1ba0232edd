"""A trained detector, for use from Python."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from lcl_torch.data.decoding import DECODE_ERRORS, Source, to_rgb
from lcl_torch.data.images import Images, find_images
from lcl_torch.data.inspection import read_image
from lcl_torch.data.video import Frame, VideoError, checked_every, frames, is_video, upright
from lcl_torch.detections import Detections, picture_of
from lcl_torch.errors import UserError
from lcl_torch.model import load_model
from lcl_torch.runtime.engine import Engine
from lcl_torch.runtime.prefetch import decode_ahead
from lcl_torch.tiles.detection import predict_whole
from lcl_torch.tiles.setting import Tile, checked_tile

Input = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor


class Predictor:
    """`module` is the `Detector` itself: an `nn.Module` from a list of images to their boxes, before thresholds."""

    def __init__(self, run: Path, weights: str | None, tile: Tile = "auto", **trainer: Any) -> None:
        self._engine = Engine.start(**trainer)
        with self._engine.running():
            self._model, self.module = load_model(run, self._engine.hardware, weights, checked_tile(tile))

    @property
    def classes(self) -> tuple[str, ...]:
        return self._model.classes

    def predict(
        self, images: Input | Iterable[Input], min_score: float | None = None, every: int = 1
    ) -> list[Detections]:
        """One result for each image, in order. A folder or a pattern stands for its images and videos, sorted,
        and a video for one in `every` of its frames.

        An array is [height, width, channels] and a tensor [channels, height, width], or a batch of such:
        RGB, as integers in 0..255, as uint16 or as floats in 0..1. Without `min_score`, each class has
        its own threshold. An unreadable image raises `UserError`.
        """
        return list(self.stream(images, min_score, every))

    def stream(
        self, images: Input | Iterable[Input], min_score: float | None = None, every: int = 1
    ) -> Iterator[Detections]:
        """As `predict`, but it takes only a few images at a time, so that `images` may be endless."""
        if min_score is not None and not (isinstance(min_score, Real) and 0 <= min_score <= 1):
            raise UserError(f"min_score={min_score!r} is not valid: scores lie between 0 and 1.")
        return self._stream(_sources(images, checked_every(every)), min_score)

    def _stream(self, sources: Iterator[Source], min_score: float | None) -> Iterator[Detections]:
        batch_size = 1 if self._model.tile else self.module.chunk_size
        for first in count(0, batch_size):
            if not (batch := list(islice(sources, batch_size))):
                return
            with self._engine.running():  # never across a yield, where the caller's own code runs
                found = list(self._detect(batch, first, min_score))
            yield from found

    def _detect(self, sources: list[Source], first: int, min_score: float | None) -> Iterator[Detections]:
        paths = [source if isinstance(source, str) else None for source in sources]
        names = [path or f"image {at}" for at, path in enumerate(paths, first)]
        read = decode_ahead(self._read, sources, self._engine.hardware.loaders, len(sources))
        pictures, sizes = zip(*read, strict=True)
        images = Images(names, list(pictures), np.array(sizes), digests=names)  # nothing is cached under them
        boxes = predict_whole(self.module, images, self._model.tile, self._engine.hardware)
        drawn = boxes[self._model.confident(boxes, min_score)].by_image(len(paths))
        for source, path, size, own in zip(sources, paths, sizes, drawn, strict=True):
            labels = [self.classes[label] for label in own.label.tolist()]
            found = Detections(path, own.xyxy.numpy(), own.score.numpy(), labels, own.label.numpy(), size)
            if isinstance(source, Frame):
                found = replace(found, image=source.video, frame=source.number, time=source.time)
            yield found

    def _read(self, source: Source) -> tuple[Source, tuple[int, int]]:
        """The picture, at once made as small as the detector wants it, and its full size."""
        tile, module = self._model.tile, self.module
        source = source.decode() if isinstance(source, Frame) else source
        side = None if tile else module.long_side
        read = read_image(source, side) if isinstance(source, str) else (source, source.size)
        if isinstance(read, str):
            raise UserError(f"{source}: {read}.")
        picture, size = read
        if tile or module.opens_files:
            return picture if tile else source, size
        return Image.fromarray(module.load(Images([""], [picture], np.array([size]), [""]), 0)), size


def _sources(given: Input | Iterable[Input], every: int) -> Iterator[Source]:
    """Pixels are copied as they arrive: by the next item, the caller may have closed the image or reused its memory."""
    if isinstance(given, Image.Image):
        yield _copied(given)
    elif isinstance(given, str | os.PathLike):
        root, names = find_images(os.fspath(given))
        for name in names:
            yield from _frames(str(root / name), every) if is_video(name) else [str(root / name)]
    elif isinstance(given, np.ndarray | Tensor) and given.ndim != 4 and given.dtype != object and not _is_text(given):
        yield picture_of(given)
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        for item in given:
            yield from _sources(item, every)
    else:
        raise UserError(f"An image is a path, a PIL image, an array or a tensor, not {type(given).__name__}.")


def _frames(path: str, every: int) -> Iterator[Frame]:
    try:
        for frame, decoded in frames(path):
            if frame.number % every == 0:
                yield replace(frame, pixels=upright(decoded))
    except VideoError as error:
        raise UserError(f"{path}: {error}.") from error


def _is_text(array: np.ndarray | Tensor) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "U"


def _copied(image: Image.Image) -> Image.Image:
    name = getattr(image, "filename", None) or "A PIL image"
    if not image.width or not image.height:
        raise UserError(f"{name} has no pixels.")
    try:
        return to_rgb(image)
    except (*DECODE_ERRORS, AssertionError, AttributeError) as error:  # Pillow asserts that the file is still open
        raise UserError(
            f"{name} cannot be decoded: {str(error) or 'its file was closed before it was read'}."
        ) from error
