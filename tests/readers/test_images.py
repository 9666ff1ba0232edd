"""Images as cameras and the web make them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile

from lcl_torch.data.decoding import to_rgb
from lcl_torch.data.images import find_images, list_images
from lcl_torch.errors import UserError
from tests.readers.scenes import boxes_of, load, picture, refusal, write

GREYS = np.kron(np.array([[30, 90, 120], [160, 200, 230]], np.uint8), np.ones((16, 16), np.uint8))  # 48 × 32
GREY = Image.fromarray(GREYS)
COLOUR = Image.fromarray(np.stack([GREYS, GREYS[::-1], GREYS[:, ::-1]], axis=2))
KINDS = {
    "cmyk.jpg": (COLOUR.convert("CMYK"), {}, COLOUR),
    "grey.jpg": (GREY, {}, GREY),
    "progressive.JPG": (COLOUR, {"progressive": True}, COLOUR),
    "stereo.jpg": (COLOUR, {"format": "MPO", "save_all": True, "append_images": [GREY]}, COLOUR),
    "palette.png": (COLOUR.quantize(), {}, COLOUR),
    "alpha.png": (COLOUR.convert("RGBA"), {}, COLOUR),
    "grey alpha.png": (GREY.convert("LA"), {}, GREY),
    "clear.png": (Image.new("RGBA", GREY.size), {}, Image.new("L", GREY.size, 255)),
    "16-bit.png": (Image.fromarray(GREYS.astype(np.uint16) * 257), {}, GREY),
    "16-bit.tif": (Image.fromarray((GREYS.astype(np.uint16) * 257).astype(">u2")), {}, GREY),
    "png named.JPEG": (COLOUR, {"format": "PNG"}, COLOUR),
    "photo.webp": (COLOUR, {"lossless": True}, COLOUR),
    "photo.tiff": (COLOUR, {"compression": "tiff_lzw"}, COLOUR),
    "photo.bmp": (COLOUR, {}, COLOUR),
    "moving.gif": (COLOUR, {"save_all": True, "append_images": [GREY]}, COLOUR),
}


def distance(image, expected):
    assert (image.mode, image.size) == ("RGB", expected.size)
    return np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize("name", KINDS)
def test_kinds_of_image(name, tmp_path):
    image, options, expected = KINDS[name]
    image.save(tmp_path / name, **options)
    assert distance(load(tmp_path).images.open(0), expected) < 4


@pytest.mark.parametrize("values", [GREYS.astype(np.uint16) * 4 + 29_000, GREYS.astype(np.float32) / 255])
def test_a_narrow_band_of_values_is_stretched(values, tmp_path):
    Image.fromarray(values).save(tmp_path / "thermal.tif")
    assert distance(load(tmp_path).images.open(0), GREY.point(lambda value: (value - 30) * 255 / 200)) < 1


STORED = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
STORED |= {7: "TRANSVERSE", 8: "ROTATE_270"}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_images_and_boxes_are_upright(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    COLOUR.transpose(Image.Transpose[STORED[orientation]]).save(tmp_path / f"a.{suffix}", exif=exif)
    write(tmp_path / "classes.txt", "cat")
    write(tmp_path / "a.txt", "0 0.75 0.5 0.5 1")
    data = load(tmp_path)
    assert data.images.sizes.tolist() == [[48, 32]]
    assert distance(data.images.open(0), COLOUR) < 6
    with Image.open(tmp_path / f"a.{suffix}") as given:
        assert distance(to_rgb(to_rgb(given)), COLOUR) < 6
    assert boxes_of(data) == {f"a.{suffix}": [("cat", 24, 0, 48, 32)]}


@pytest.mark.filterwarnings("ignore:.*EXIF", "ignore:Truncated File Read")
@pytest.mark.parametrize(
    "exif",
    [
        b"Exif\0\0nonsense",
        b"Exif\0\0II*\0\xff\xff\0\0",
        # Upside down, with a resolution that is text: it can be read, but not written again.
        b"Exif\0\0II*\0"
        + struct.pack("<IH", 8, 2)
        + struct.pack("<HHII", 274, 3, 1, 3)
        + struct.pack("<HHI4sI", 282, 2, 4, b"abc", 0),
    ],
    ids=["no header", "past the end", "wrong type"],
)
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_damaged_metadata_does_not_lose_the_image(exif, suffix, tmp_path):
    COLOUR.save(tmp_path / f"a.{suffix}", exif=exif)
    assert distance(load(tmp_path).images.open(0), COLOUR.rotate(180) if b"abc" in exif else COLOUR) < 6


@pytest.mark.parametrize(("size", "decoded"), [((4000, 3000), (500, 375)), ((12_000, 400), (1500, 50))])
def test_large_photos_and_panoramas_are_decoded_small(size, decoded, tmp_path):
    Image.new("RGB", size, "teal").save(tmp_path / "a.jpg")
    images = load(tmp_path).images
    assert (tuple(images.sizes[0]), images.open(0, 448).size) == (size, decoded)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "gif", "bmp"])
def test_a_truncated_image_is_skipped(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as the calling program may have
    with Image.open(picture(tmp_path / "whole.jpg")) as whole:
        whole.resize((200, 100)).save(file := tmp_path / f"cut.{suffix}")
    write(file, file.read_bytes()[: file.stat().st_size * 3 // 4])
    data = load(tmp_path)
    assert (data.images.names, list(data.skipped)) == (["whole.jpg"], [file.name])


def png_header(width, height, bits=8, colour_type=2):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = struct.pack(">II5B", width, height, bits, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_each_skipped_file_has_its_reason(tmp_path):
    whole = picture(tmp_path / "whole.jpg").read_bytes()
    write(tmp_path / "padded.jpg", whole + bytes(500))
    files = {
        "empty.jpg": (b"", "not an image"),
        "page.jpg": (b"<html>Not found</html>", "not an image"),
        "script.jpg": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        "phone.HEIC": (b"\0\0\0\x18ftypheic", "cannot be decoded"),
        "stopped.jpg": (whole[:-200] + bytes(5000), "truncated"),
        "large.png": (png_header(16_000, 16_000), "limit of 250,000,000 pixels"),
        "vast.png": (png_header(90_000, 90_000), "limit of 250,000,000 pixels"),
    }
    for name, (content, _) in files.items():
        write(tmp_path / name, content)
    data = load(tmp_path)
    assert sorted(data.images.names) == ["padded.jpg", "whole.jpg"]
    assert {name: cause in data.skipped[name] for name, (_, cause) in files.items()} == dict.fromkeys(files, True)


def test_no_readable_image(tmp_path):
    write(tmp_path / "cat" / "a.jpg", b"")
    assert "(cat/a.jpg: not an image" in refusal(tmp_path)


def test_links_are_followed_but_not_in_circles(tmp_path):
    picture(tmp_path / "set/cat/a.jpg")
    picture(tmp_path / "elsewhere/b.jpg")
    (tmp_path / "set/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "set")
    (tmp_path / "set/cat/up").symlink_to(tmp_path)
    (tmp_path / "set/cat/itself").symlink_to(tmp_path / "set/cat/itself")
    assert list_images(tmp_path / "set") == ["cat/a.jpg", "cat/itself", "dog/b.jpg"]


def test_a_file_a_folder_or_a_pattern(tmp_path):
    folder = tmp_path / "day [1]"
    for name in ("a.jpg", "b.JPG", "more/c.jpg", ".d.jpg"):
        picture(folder / name)
    assert find_images(str(folder / "a.jpg")) == (folder, ["a.jpg"])
    assert find_images(str(folder)) == (folder, ["a.jpg", "b.JPG", "more/c.jpg"])
    assert find_images(f"{folder}/**/*.jpg") == (folder, ["a.jpg", "more/c.jpg"])
    with pytest.raises(UserError, match="holds no images"):
        find_images(f"{folder}/*.png")
