"""Pictures as an H.264 video that any player shows."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

from PIL import Image

TICKS = 90_000  # in a second: MPEG's clock
LONE_SECONDS = 1.0  # for which the only frame of a video is shown


def write_video(file: Path, pictures: Iterable[Image.Image], times: list[float]) -> None:
    """Each picture is shown from its time on, so the video plays at the original's speed."""
    import av

    step = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else LONE_SECONDS
    with av.open(f"file:{file}", "w") as container:
        rate = Fraction(TICKS, max(1, round(step * TICKS)))
        # Without lookahead the encoder holds one frame, however long the video is.
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", "tune": "zerolatency", "crf": "20"})
        stream.cctx.pix_fmt, stream.cctx.time_base, tick = "yuv420p", Fraction(1, TICKS), -1
        for picture, time in zip(pictures, times, strict=True):
            if tick < 0:
                stream.cctx.width, stream.cctx.height = (
                    side + side % 2 for side in picture.size
                )  # colour is stored for pairs
            frame = av.VideoFrame.from_image(picture)
            tick = max(tick + 1, round(time * TICKS))
            frame.pts, frame.time_base = tick, Fraction(1, TICKS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
