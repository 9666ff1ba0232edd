"""Images of more than 8 bits, other bands and other formats; and what reading them costs the caller."""

import hashlib
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from lcl_torch.data.arrays import from_array
from lcl_torch.data.decoding import decode, to_rgb
from lcl_torch.data.images import find_images
from lcl_torch.data.inspection import inspect_image, read_image
from tests.readers.test_images import png_header

RAMP = np.kron(np.linspace(0, 255, 12).round().reshape(3, 4), np.ones((8, 8))).astype(np.uint8)  # 32 × 24
COLOUR = np.dstack([RAMP, RAMP[::-1], RAMP[:, ::-1]])
TWELVE_BITS = COLOUR.astype(np.uint16) * 16


def error(image, expected):
    return np.abs(np.asarray(image, int) - np.atleast_3d(expected))


def write_deep(file, samples):
    assert cv2.imwrite(str(file), samples[..., [2, 1, 0, 3][: samples.shape[2]]])
    return str(file)


@pytest.mark.parametrize("factor", [4, 16, 64, 257])
@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_deep_colour_is_the_same_from_a_file_a_pil_image_and_an_array(tmp_path, suffix, factor):
    file = write_deep(tmp_path / f"a.{suffix}", samples := COLOUR.astype(np.uint16) * factor)
    with Image.open(file) as opened:
        for image in (decode(file), to_rgb(opened), from_array(samples)):
            assert error(image, COLOUR).max() == 0


def test_each_page_of_deep_colour_is_its_own(tmp_path):
    cv2.imwritemulti(str(tmp_path / "a.tif"), [TWELVE_BITS[..., ::-1], TWELVE_BITS])
    with Image.open(tmp_path / "a.tif") as pages:
        first, second = map(to_rgb, ImageSequence.Iterator(pages))
    assert error(first, COLOUR).max() == error(second, COLOUR[..., ::-1]).max() == 0


def plain_tiff(samples, **more):
    """Uncompressed 16-bit RGB, with tags that neither library can write."""
    height, width, bands = samples.shape
    tags = {256: width, 257: height, 258: 16, 262: 2, 273: 8, 277: bands, 278: height, 279: samples.nbytes}
    tags |= {{"orientation": 274, "planar": 284}[name]: value for name, value in more.items()}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in sorted(tags.items()))
    header = struct.pack("<2sHI", b"II", 42, 8 + samples.nbytes)
    return header + samples.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_deep_colour_is_upright(tmp_path, orientation, turns):
    (tmp_path / "a.tif").write_bytes(plain_tiff(np.rot90(TWELVE_BITS, turns), orientation=orientation))
    assert error(decode(str(tmp_path / "a.tif")), COLOUR).max() == 0


def test_a_fourth_band_without_a_tag_is_left_out_in_silence(tmp_path, capfd):
    (tmp_path / "a.tif").write_bytes(plain_tiff(np.dstack([TWELVE_BITS, TWELVE_BITS[..., 0]])))
    level = cv2.utils.logging.getLogLevel()
    assert error(decode(str(tmp_path / "a.tif")), COLOUR).max() == 0
    assert (capfd.readouterr().err, cv2.utils.logging.getLogLevel()) == ("", level)


def test_deep_colour_that_cannot_be_read_rightly_is_skipped(tmp_path):
    (tmp_path / "planes.tif").write_bytes(plain_tiff(TWELVE_BITS, planar=2))
    assert "separate planes" in inspect_image(str(tmp_path / "planes.tif"))
    file = write_deep(tmp_path / "cut.png", TWELVE_BITS)
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:-60])
    assert "truncated" in inspect_image(file)


@given(st.integers(0, 23), st.integers(0, 31), st.integers(7000, 65535))
def test_a_hot_pixel_changes_no_other(row, column, value):
    samples = RAMP.astype(np.uint16) * 16
    samples[row, column] = value
    assert np.argwhere(error(to_rgb(Image.fromarray(samples)), RAMP).any(axis=2)).tolist() in ([], [[row, column]])


@pytest.mark.parametrize("stuck", [np.s_[:2, :2], np.s_[0], np.s_[:, 11:13], np.s_[9:12, 9:12]])
def test_a_cluster_of_stuck_pixels_changes_no_other(stuck):
    samples, expected = RAMP.astype(np.uint16) * 16, RAMP.copy()
    samples[stuck], expected[stuck] = 60_000, 255
    assert error(from_array(samples), expected).max() == 0


@given(st.floats(-1e20, 200) | st.floats(400, 1e20))
def test_any_fill_value_far_from_the_picture_changes_nothing_else(fill):
    heights = np.pad(RAMP / 10 + 300, 20, constant_values=fill).astype(np.float32)
    assert error(np.asarray(from_array(heights))[20:-20, 20:-20], RAMP).max() == 0


def test_a_tiff_of_float_colour_is_skipped_with_what_to_do(tmp_path):
    assert "save it as 8- or 16-bit RGB" in inspect_image(write_deep(tmp_path / "a.tif", COLOUR.astype(np.float32)))


def test_a_small_warm_object_is_no_hot_pixel():
    samples = np.random.default_rng(0).integers(29_000, 29_020, (300, 300)).astype(np.uint16)
    samples[100:104, 100:104] = 30_000
    pixels = np.asarray(from_array(samples))
    assert pixels[100:104, 100:104].min() == 255 and pixels[:100].max() <= 5


@pytest.mark.parametrize(
    ("fill", "tags"), [(-9999, {}), (-3.4028235e38, {}), (np.nan, {}), (-np.inf, {}), (-500, {42113: "-500"})]
)
def test_fill_values_show_black_and_change_nothing_else(tmp_path, fill, tags):
    heights = np.pad(RAMP / 10 + 300, 20, constant_values=fill).astype(np.float32)
    Image.fromarray(heights).save(tmp_path / "a.tif", tiffinfo=tags)
    for image in [decode(str(tmp_path / "a.tif"))] + ([] if tags else [from_array(heights)]):
        assert error(image, np.pad(RAMP, 20)).max() == 0


@pytest.mark.parametrize("colour", [COLOUR, TWELVE_BITS], ids=["8 bits", "12 bits"])
def test_a_fourth_band_is_alpha_only_if_it_looks_like_it(tmp_path, colour):
    infrared = np.dstack([colour, colour[..., 0] // 2])
    cut_out = np.dstack([colour, (RAMP > 100) * np.iinfo(colour.dtype).max]).astype(colour.dtype)
    for samples, expected in ((infrared, COLOUR), (cut_out, np.where(RAMP[..., None] > 100, COLOUR, 255))):
        for image in (decode(write_deep(tmp_path / "a.tif", samples)), from_array(samples)):
            assert error(image, expected).max() == 0


def test_only_rescaled_images_have_new_keys_in_the_cache(tmp_path):
    for samples, same in ((COLOUR, True), (TWELVE_BITS, False)):
        digest, _ = inspect_image(write_deep(tmp_path / "a.png", samples))
        assert (digest == hashlib.sha256((tmp_path / "a.png").read_bytes()).hexdigest()[:32]) == same


def test_transparency_is_whitened_across_strips():
    pixels = np.random.default_rng(0).integers(0, 256, (1100, 1000, 4), np.uint8)
    expected = Image.alpha_composite(Image.new("RGBA", (1000, 1100), "white"), Image.fromarray(pixels))
    assert to_rgb(Image.fromarray(pixels)).tobytes() == expected.convert("RGB").tobytes()


@pytest.mark.parametrize(("bits", "kind", "cause"), [(8, 6, "with transparency"), (16, 2, "more than 8 bits")])
def test_costly_images_are_refused_from_their_header(tmp_path, bits, kind, cause):
    (tmp_path / "a.png").write_bytes(png_header(15_000, 15_000, bits, kind))
    assert cause in inspect_image(str(tmp_path / "a.png"))


def test_avif_is_read_and_a_truncated_one_skipped(tmp_path):
    Image.fromarray(COLOUR).save(file := tmp_path / "a.avif", quality=100, subsampling="4:4:4")
    assert error(decode(str(file)), COLOUR).mean() < 2
    file.write_bytes(file.read_bytes()[:-40])
    assert isinstance(inspect_image(str(file)), str)


def test_unread_formats_and_dead_links_are_listed_with_a_reason(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "preview.NEF", format="TIFF")
    for name in ("a.orf", "b.jxl", "c.dcm", "notes.txt"):
        (tmp_path / name).write_bytes(b"content")
    for name in ("gone.jpg", "folder"):
        (tmp_path / name).symlink_to(tmp_path / "nowhere")
    causes = {"a.orf": "camera raw", "b.jxl": "JPEG XL", "c.dcm": "DICOM", "preview.NEF": "camera raw"}
    causes |= {"folder": "a link", "gone.jpg": "a link"}
    assert find_images(str(tmp_path))[1] == sorted(causes)
    for name, cause in causes.items():
        assert inspect_image(str(tmp_path / name)).startswith(cause)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_quick_look_finds_the_same(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(COLOUR).save(file := tmp_path / f"a.{suffix}", exif=exif)
    assert inspect_image(str(file), quick=True) == inspect_image(str(file))
    assert read_image(str(file), 8)[1] == (24, 32)
    file.write_bytes(file.read_bytes()[:-50])
    assert "truncated" in inspect_image(str(file), quick=True)


def test_a_quick_look_notices_a_jpeg_filled_with_zeros(tmp_path):
    Image.fromarray(COLOUR).save(file := tmp_path / "a.jpg")
    file.write_bytes(file.read_bytes()[:-50] + bytes(5000))
    assert "filled with zeros" in read_image(str(file), None)


def test_reading_loads_no_torch_and_leaves_pillow_as_it_was(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.jpg")
    (tmp_path / "b.heic").write_bytes(b"\0\0\0\x18ftypheic")
    script = """
import sys
from PIL import Image, ImageFile
Image.init()
Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, plugins = 10, True, set(Image.OPEN)
import lcl_torch.data.survey
from lcl_torch.data.inspection import inspect_image
assert inspect_image(sys.argv[1] + "/a.jpg")[1] == (32, 24)
assert "cannot be decoded" in inspect_image(sys.argv[1] + "/b.heic")
assert (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, set(Image.OPEN)) == (10, True, plugins)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_heic_is_read_upright_and_a_truncated_one_skipped(tmp_path):
    """The file is `COLOUR`, saved sideways with pillow-heif: pi-heif has no encoder."""
    content = (Path(__file__).parent / "stored" / "sideways.heic").read_bytes()
    (file := tmp_path / "IMG_1.HEIC").write_bytes(content)
    assert inspect_image(str(file))[1] == (32, 24)
    assert error(decode(str(file)), COLOUR).mean() < 2
    file.write_bytes(content[:-40])
    assert "cannot be decoded" in inspect_image(str(file))
