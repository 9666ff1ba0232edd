"""Decode the frames of videos with PyAV, upright and one at a time. This loads no torch."""

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

from PIL import Image

from lcl_torch.errors import UserError

_READ = "mp4 m4v mov 3gp mkv webm avi mts m2ts mpg mpeg wmv asf flv ogv"
VIDEO_SUFFIXES = {f".{suffix}" for suffix in _READ.split()}
# FFmpeg goes by a file's content, and also knows playlists, which would open other files or the network.
ONLY_PLAIN_FILES = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg", "protocol_whitelist": "file"}
NEAR = 100  # frames: decoding this far ahead is about as quick as seeking, which goes back to a key frame
VIDEO_DIGITS = 22  # of the 32 in a frame's digest are its video's
SLACK_SECONDS = 1.0  # that a whole file's packets may end before its stated duration
UNSTATED_FRAMES = 2**30  # what FFmpeg puts in the header of an AVI that it writes to a pipe

Decoded = Generator[tuple["Frame", Any], None, None]  # with PyAV's frame, which is not yet converted to RGB


class VideoError(ValueError):
    """A video that cannot be read. The text says why, without its path."""


@dataclass(frozen=True, slots=True)
class Frame:
    video: str  # the file's path
    number: int  # from 0
    time: float  # seconds since the first frame
    stamp: int | None = None  # its place on the stream's clock, to seek by; without one it is found by counting
    pixels: Image.Image | None = field(default=None, compare=False, repr=False)  # if it is held in memory

    def __str__(self) -> str:
        return f"Frame {self.number} of {self.video}"

    def name(self, video_name: str) -> str:
        return f"{video_name}#{self.number:07}"

    def digest(self, video_digest: str) -> str:
        return f"{video_digest[:VIDEO_DIGITS]}{self.number:010}"

    def decode(self) -> Image.Image:
        return self.pixels.copy() if self.pixels else upright(_cursor.fetch(self))


def checked_every(every: object) -> int:
    if isinstance(every, bool) or not isinstance(every, Integral) or int(every) < 1:
        raise UserError(
            f"every={every!r} is not valid: it takes a whole number above 0, to look at one frame in so many."
        )
    return int(every)


def is_video(name: str) -> bool:
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


def video_of(frame_name: str) -> str:
    """Undoes `Frame.name`."""
    return frame_name.rpartition("#")[0]


def upright(decoded: Any) -> Image.Image:
    """Phones store their frames sideways, with the angle by which to turn them."""
    picture = decoded.to_image()
    return picture.rotate(decoded.rotation, expand=True) if decoded.rotation else picture


def upright_size(decoded: Any) -> tuple[int, int]:
    if decoded.rotation % 90:
        return upright(decoded).size
    return (decoded.height, decoded.width) if decoded.rotation % 180 else (decoded.width, decoded.height)


@contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream."""
    import av
    from av import FFmpegError  # a video may be closed as Python ends, when modules are already emptied

    if not Path(path).is_file():
        raise VideoError("not a file")
    try:
        with av.open(f"file:{path}", container_options=ONLY_PLAIN_FILES) as container:
            if (stream := container.streams.best("video")) is None:
                raise VideoError("holds no video stream")
            yield container, stream
    except FFmpegError as error:
        raise VideoError(f"cannot be decoded as a video: {error.strerror}") from error


def frames(path: str, only_first: bool = False) -> Decoded:
    """Every frame in turn. Damage raises `VideoError` where it is met, and a cut file at its end.

    With `only_first`, the rest is read but not decoded.
    """
    with _opened(path) as (container, stream):
        step = 1 / float(stream.guessed_rate or 25)
        number, time, end, first = 0, -step, 0.0, None
        for packet in container.demux():  # the sound too, which may run longer
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            wanted = packet.stream.index == stream.index and not (only_first and number)
            for decoded in packet.decode() if wanted else ():
                if decoded.is_corrupt:
                    raise VideoError(f"the video is damaged at frame {number}")
                first = decoded.time if first is None else first
                stated = None if decoded.time is None else decoded.time - first
                time = stated if stated is not None and stated > time else time + step
                yield Frame(path, number, time, decoded.pts), decoded
                number += 1
        if not number:
            raise VideoError("the video has no frame")
        if end + SLACK_SECONDS + step < (duration := _stated_seconds(container, stream)):
            raise VideoError(f"the video is truncated: it ends after {end:.1f} of its {duration:.1f} seconds")


def _stated_seconds(container: Any, stream: Any) -> float:
    """0 if the file does not say. FFmpeg scales an AVI's duration to the bytes that are there, which hides a cut."""
    if container.format.name == "avi":
        return float(stream.frames * stream.time_base) if stream.frames < UNSTATED_FRAMES else 0
    return float(container.duration or 0) / 1e6


def _from_stamp(frame: Frame) -> Decoded:
    """The frame and those after it, or none if the seek missed it, as it can in a file without an index."""
    assert frame.stamp is not None
    with _opened(frame.video) as (container, stream):
        container.seek(frame.stamp, stream=stream)
        number = frame.number
        for decoded in container.decode(stream):
            if number > frame.number or decoded.pts == frame.stamp:
                yield Frame(frame.video, number, frame.time), decoded  # only the number is read
                number += 1
            elif decoded.pts is None or decoded.pts > frame.stamp:
                return


class _Cursor(threading.local):
    """Each thread keeps one video open where it last read, as frames are mostly asked for in order."""

    def __init__(self) -> None:
        self.file: object = None
        self.number = 0  # of the next frame
        self.rest: Iterator[tuple[Frame, Any]] = iter(())

    def fetch(self, frame: Frame) -> Any:
        file, ahead = (frame.video, Path(frame.video).stat().st_mtime_ns), frame.number - self.number
        ways = [self.rest] if file == self.file and ahead >= 0 and (ahead <= NEAR or frame.stamp is None) else []
        ways += [] if frame.stamp is None else [_from_stamp(frame)]
        for rest in (*ways, frames(frame.video)):
            if decoded := next((decoded for own, decoded in rest if own.number == frame.number), None):
                self.file, self.number, self.rest = file, frame.number + 1, rest
                return decoded
        raise VideoError(f"the video has no frame {frame.number}")


_cursor = _Cursor()
