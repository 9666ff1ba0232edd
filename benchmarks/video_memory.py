"""Peak memory of `lcl-predict every=25` on ten seconds and on ten minutes of generated 1080p video.

python -m benchmarks.video_memory RUN [settings of lcl-predict]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import av
from PIL import Image

from lcl_torch.outputs.exports.drawn_video import write_video

RATE = 25


def write_clip(file: Path, second: Path, seconds: int) -> None:
    """One second over and over, which needs no encoding."""
    with av.open(second) as source, av.open(file, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for at in range(seconds):
            source.seek(0)
            for packet in source.demux():
                if packet.pts is not None and packet.time_base:
                    packet.pts = packet.dts = packet.pts + round(at / packet.time_base)
                    packet.stream = stream
                    target.mux(packet)


def main(run: str, *settings: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        second = Path(scratch, "second.mp4")
        pictures = (Image.new("RGB", (1920, 1080), (10 * at, 99, 0)) for at in range(RATE))
        write_video(second, pictures, [at / RATE for at in range(RATE)])
        for seconds in (10, 600):
            clip, out = Path(scratch, "clips", f"{seconds}.mp4"), Path(scratch, f"found{seconds}")
            clip.parent.mkdir(exist_ok=True)
            write_clip(clip, second, seconds)
            line = ["predict.py", f"run={run}", f"images={clip}", f"every={RATE}", f"out={out}", *settings]
            subprocess.run([sys.executable, *line], check=True, capture_output=True)
            metrics = json.loads((out / "metrics.json").read_bytes())
            peak = max(stage["peak_memory_mb"] for stage in metrics["stages"].values())
            print(f"{seconds} s: {metrics['images']} frames looked at, peak {peak:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
