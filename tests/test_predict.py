import itertools
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import lcl_torch
from lcl_torch import UserError
from tests.outputs_support import files_in, read_json, rows_of, run_command


@pytest.fixture(scope="module")
def photos(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("new") / "my photos [1], é=2"
    (folder / "deep").mkdir(parents=True)
    for number, name in enumerate(["a.jpg", "b.JPG", "deep/c.jpg"]):
        shutil.copy(demo / f"JPEGImages/val_000{number}.jpg", folder / name)
    return folder


@pytest.fixture(scope="module")
def detector(tiny_run):
    return lcl_torch.load(tiny_run)


@pytest.mark.parametrize(
    ("given", "names"),
    [("a.jpg", ["a.jpg"]), (".", ["a.jpg", "b.JPG", "deep/c.jpg"]), ("**/[ac].jpg", ["a.jpg", "deep/c.jpg"])],
)
def test_the_command_takes_a_file_a_folder_or_a_pattern(tiny_run, photos, detector, tmp_path, given, names):
    settings = ("draw=true", "export=csv", "min_score=0")
    assert run_command("predict", f"run={tiny_run}", f"images={photos / given}", f"out={tmp_path}", *settings) == 0
    assert [image["file_name"] for image in read_json(tmp_path / "boxes.json")["images"]] == names
    assert len(files_in(tmp_path / "drawn")) == len(names)
    assert {"export/csv/boxes.csv", "report.html"} <= files_in(tmp_path)
    from_python = np.concatenate([own.boxes for own in detector.predict(photos / given, min_score=0)])
    assert len(from_python)
    np.testing.assert_allclose([row[2:] for row in rows_of(tmp_path / "boxes.json")], from_python, atol=0.02)


def chw(pixels):
    return torch.tensor(pixels).permute(2, 0, 1)


FORMS = {
    "PIL": Image.fromarray,
    "array": lambda pixels: pixels,
    "float array": lambda pixels: pixels / 255,
    "16-bit array": lambda pixels: pixels.astype(np.uint16) * 257,
    "RGBA array": lambda pixels: np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)]),
    "reversed view": lambda pixels: np.ascontiguousarray(pixels[..., ::-1])[..., ::-1],
    "tensor": chw,
    "float tensor": lambda pixels: (chw(pixels) / 255).requires_grad_(),
    "tensor, channels last": torch.tensor,
    "batch of tensors": lambda pixels: chw(pixels)[None],
    "generator": lambda pixels: iter([pixels]),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_image_in_memory_gives_the_files_boxes(detector, photos, tmp_path, form):
    Image.open(photos / "a.jpg").save(tmp_path / "a.png")
    (expected,) = detector.predict(tmp_path / "a.png", min_score=0)
    (result,) = detector.predict(FORMS[form](np.asarray(Image.open(tmp_path / "a.png"))), min_score=0)
    assert len(result) and (result.image, expected.image) == (None, str(tmp_path / "a.png"))
    np.testing.assert_array_equal(result.boxes, expected.boxes)
    assert result.labels == expected.labels


def test_results_keep_the_order_of_mixed_inputs_and_their_sizes(detector, photos):
    results = detector.predict([np.zeros((30, 50), np.uint8), photos / "a.jpg"] * 5, min_score=0)
    assert [result.image for result in results] == [None, str(photos / "a.jpg")] * 5
    assert [bool(result.boxes.max() <= 50) for result in results] == [True, False] * 5
    assert detector.predict([]) == []


def test_an_endless_stream_is_read_a_few_images_at_a_time(detector):
    taken = itertools.count()
    next(detector.stream(np.zeros((40, 40, 3), np.uint8) for _ in taken))
    assert next(taken) <= 256


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (torch.linspace(-2, 2, 300).view(3, 10, 10), "must lie in 0..1"),
        (np.full((9, 9, 3), np.nan), "must lie in 0..1"),
        (np.zeros((9, 9, 7), np.uint8), "not that of an image"),
        (np.zeros((0, 9, 3), np.uint8), "not that of an image"),
        (b"\xff\xd8", "not bytes"),
        ([None], "not NoneType"),
        ("no such.jpg", "does not exist"),
        ("", "is empty"),
    ],
)
def test_what_is_not_an_image_is_refused(detector, given, cause):
    with pytest.raises(UserError, match=cause):
        detector.predict(given)


@pytest.mark.gpu
def test_a_tensor_on_the_gpu_gives_the_same_boxes(tiny_run, photos):
    pixels = chw(np.asarray(Image.open(photos / "a.jpg")))
    on_gpu, on_host = lcl_torch.load(tiny_run, accelerator="gpu").predict([pixels.cuda(), pixels], min_score=0)
    np.testing.assert_allclose(on_gpu.boxes[0], on_host.boxes[0], atol=0.5)


def test_each_frame_gets_its_own_boxes(detector, photos, tmp_path):
    frames = [Image.open(photos / name).resize((96, 80)) for name in ("a.jpg", "b.JPG", "deep/c.jpg")]
    frames[0].save(tmp_path / "pages.tif", save_all=True, append_images=frames[1:])
    expected = [found.boxes.tolist() for found in detector.predict(frames, min_score=0)]
    assert expected[0] != expected[1] != expected[2]

    def opened():
        for page in range(3):
            with Image.open(tmp_path / "pages.tif") as image:
                image.seek(page)
                yield image

    with Image.open(tmp_path / "pages.tif") as pages:
        for given in (ImageSequence.Iterator(pages), opened()):
            assert [found.boxes.tolist() for found in detector.stream(given, min_score=0)] == expected


def test_an_image_whose_file_is_closed_is_refused(detector, photos):
    with Image.open(photos / "a.jpg") as image:
        pass
    with pytest.raises(UserError, match=r"a\.jpg cannot be decoded"):
        detector.predict(image)


@pytest.mark.parametrize("score", [50, -0.1, float("nan"), "0.5"])
def test_a_score_outside_0_to_1_is_refused_at_the_call(detector, score):
    with pytest.raises(UserError, match="between 0 and 1"):
        detector.stream([], min_score=score)


@pytest.mark.parametrize(
    ("setting", "cause"), [({"device": "cpu"}, 'accelerator="cpu"'), ({"devices": 2}, "one device")]
)
def test_load_names_the_settings_that_it_takes(tiny_run, setting, cause):
    with pytest.raises(UserError, match=cause):
        lcl_torch.load(tiny_run, **setting)


def test_the_command_lists_what_it_cannot_read(tiny_run, photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "new")
    (folder / "scan.dcm").write_bytes(bytes(128) + b"DICM")
    (folder / "day 2").symlink_to(tmp_path / "unplugged")
    assert run_command("predict", f"run={tiny_run}", f"images={folder}", f"out={tmp_path / 'out'}", "report=false") == 0
    skipped = (tmp_path / "out" / "skipped.csv").read_text()
    assert "scan.dcm,DICOM files are not read" in skipped and "day 2,a link to something" in skipped
