"""Predicting in videos."""

from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

import lcl_torch
from lcl_torch.data.footage import every, survey_video
from lcl_torch.data.video import frames, upright
from tests.outputs_support import files_in, read_json, rows_of, run_command
from tests.test_verdicts import verdicts


def write_clip(file, pictures, rotation=0, codec="libx264", **options):
    """Ten frames a second, with a key frame in every twelve."""
    with av.open(file, "w", container_options=options) as container:
        stream = container.add_stream(codec, 25 if codec == "mpeg2video" else 10, {"g": "12"})
        stream.cctx.width, stream.cctx.height = pictures[0].size
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return file


def moving(count):
    scene = Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 64, 3), dtype=np.uint8)).resize((512, 32))
    return [scene.crop((at, 0, at + 48, 32)) for at in range(count)]


@pytest.fixture(scope="module")
def photos(demo):
    return [Image.open(demo / f"JPEGImages/val_{at:04}.jpg").resize((160, 120)) for at in range(9)]


@pytest.fixture(scope="module")
def footage(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    write_clip(folder / "clip.MP4", photos)
    photos[0].save(folder / "still.jpg")
    (folder / "broken.mp4").write_bytes((folder / "clip.MP4").read_bytes()[:3000])
    return folder


@pytest.fixture(scope="module")
def out(footage, tiny_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("found")
    settings = ["every=4", "draw=true", "export=yolo,csv", "min_score=0.05", "trainer.precision=32-true"]
    assert run_command("predict", f"run={tiny_run}", f"images={footage}", f"out={out}", *settings) == 0
    return out


def test_frames_and_videos_have_verdicts(out):
    video, *own, still = verdicts(out)
    assert [(row["image"], row["frame"], row["time"]) for row in (video, *own, still)] == [
        ("clip.MP4", "", ""),
        ("clip.MP4#0000000", "0", "0.0"),
        ("clip.MP4#0000004", "4", "0.4"),
        ("clip.MP4#0000008", "8", "0.8"),
        ("still.jpg", "", ""),
    ]
    assert all(float(video[key]) == max(float(row[key]) for row in own) > 0 for key in ("found", "score", "count"))
    assert "broken.mp4,cannot be decoded as a video" in (out / "skipped.csv").read_text()
    assert 'src=""' not in (page := (out / "report.html").read_text()) and "clip.MP4#0000004" in page


def test_python_finds_what_the_command_finds(out, footage, tiny_run):
    predictor = lcl_torch.load(tiny_run, precision="32-true")
    found = predictor.predict(footage / "clip.MP4", min_score=0.05, every=np.int64(4))
    assert [(own.frame, own.time) for own in found] == [(0, 0), (4, 0.4), (8, 0.8)]
    written = [row[2:] for row in rows_of(out / "boxes.json") if row[0] != "still.jpg"]
    np.testing.assert_allclose(np.concatenate([own.boxes for own in found]), written, atol=0.02)
    pixels = [upright(decoded) for _, decoded in frames(found[1].image)]
    assert found[1].draw() == found[1].draw(pixels[4]) != found[1].draw(pixels[5])
    with pytest.raises(lcl_torch.UserError, match=r"broken\.mp4: cannot be decoded"):
        predictor.predict(footage)
    with pytest.raises(lcl_torch.UserError, match="every=0 is not valid"):
        predictor.predict(footage, every=0)


def test_exports_hold_the_frames_and_a_drawn_video(out, photos):
    assert files_in(out / "drawn") == {"clip.mp4", "still.jpg"}
    drawn = [(frame.time, upright(decoded).size) for frame, decoded in frames(str(out / "drawn/clip.mp4"))]
    assert drawn == [(time, (160, 120)) for time in (0, 0.4, 0.8)]
    first, middle, last = sorted((out / "export/yolo/images").glob("*/clip_*.jpg"))
    assert first.parent == last.parent and middle.name == "clip_0000004.jpg"
    assert np.abs(np.array(Image.open(middle), int) - np.array(photos[4])).mean() < 8
    assert "clip.MP4#0000004," in (out / "export/csv/boxes.csv").read_text()
    assert {"video": "clip.MP4", "frame": 4, "time": 0.4}.items() <= read_json(out / "boxes.json")["images"][1].items()


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_a_phones_rotation_is_applied(photos, tmp_path, rotation):
    """FFmpeg's angle is the counter-clockwise turn that a player makes."""
    file = write_clip(tmp_path / "phone.mov", [photos[0].rotate(-rotation, expand=True)] * 2, rotation)
    images = survey_video(file, file.name, every(1))
    assert images.sizes.tolist() == [[160, 120]] * 2
    assert np.abs(np.array(images.open(1), int) - np.array(photos[0])).mean() < 8


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.mts", "libx264"), ("a.avi", "libx264"), ("a.avi", "mjpeg"),
     ("a.mpg", "mpeg2video"), ("a.wmv", "wmv2")],
)  # fmt: skip
def test_frames_are_the_same_in_any_order(tmp_path, name, codec):
    file = write_clip(tmp_path / name, moving(150), codec=codec)
    expected, images = [upright(decoded) for _, decoded in frames(str(file))], survey_video(file, name, every(1))
    assert len(images) == 150 and images.sources[-1].time == pytest.approx(5.96 if name == "a.mpg" else 14.9, abs=0.35)
    for at in [0, 149, 3, 4, 4, 140, *np.random.default_rng(0).integers(150, size=12)]:
        assert images.open(at) == expected[at]


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi"])
def test_a_video_that_was_cut_short_is_not_taken_for_whole(tmp_path, name):
    options = {"cut.mp4": {"movflags": "faststart"}, "cut.avi": {"codec": "mjpeg"}}.get(name, {})
    file = write_clip(tmp_path / name, moving(150), **options)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    assert all(isinstance(survey_video(file, name, every(25), quick), str) for quick in (False, True))


def test_an_avi_that_was_written_to_a_pipe_is_whole(tmp_path):
    with (tmp_path / "piped.avi").open("wb") as file:
        write_clip(SimpleNamespace(name=file.name, write=file.write), moving(30), codec="mjpeg")
    assert len(list(frames(file.name))) == 30


def test_a_playlist_does_not_open_other_files(footage, tmp_path):
    (tmp_path / "other.mp4").write_bytes((footage / "clip.MP4").read_bytes())
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    assert "cannot be decoded" in survey_video(tmp_path / "list.mp4", "list.mp4", every(1))


def test_a_cameras_metadata_need_not_be_utf_8(tmp_path):
    file = write_clip(tmp_path / "trap.avi", moving(3), codec="mjpeg")
    assert b"Lavf" in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"Lavf", b"L\xe4\xfff"))
    assert len(survey_video(file, file.name, every(1))) == 3
