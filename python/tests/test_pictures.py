"""Pictures as people have them give the result of a clean one, or an error that names the cause."""

import io
import os
import struct
import zlib

import numpy as np
import pytest
from conftest import FIXTURES, SCENES, found, run_lines
from PIL import Image

import pix2seq_wgpu
from pix2seq_wgpu import PictureError


def encoded(image, format="PNG", **settings):
    file = io.BytesIO()
    image.save(file, format, **settings)
    return file.getvalue()


def with_alpha(array, alpha):
    return np.dstack([array, np.broadcast_to(np.uint8(alpha), array.shape[:2])])


class Tensor:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array

    def __iter__(self):
        return iter(self.array)


FORMS = {
    "bytes": lambda array: encoded(Image.fromarray(array)),
    "memoryview": lambda array: memoryview(bytearray(encoded(Image.fromarray(array)))),
    "file": lambda array: io.BytesIO(encoded(Image.fromarray(array))),
    "pillow": Image.fromarray,
    "tensor": Tensor,
    "columns first in memory": np.asfortranarray,
    "negative rows": lambda array: array[::-1].copy()[::-1],
    "negative channels": lambda array: array[..., ::-1].copy()[..., ::-1],
    "every other pixel": lambda array: array.repeat(2, axis=1)[:, ::2],
    "crop": lambda array: np.pad(array, [(3, 3), (5, 5), (0, 0)])[3:-3, 5:-5],
    "opaque": lambda array: with_alpha(array, 255),
    "three of four channels": lambda array: with_alpha(array, 0)[..., :3],
    "16 bits": lambda array: array.astype(np.uint16) * 257,
    "big-endian": lambda array: (array.astype(np.uint16) * 256 + np.minimum(array, 254)).astype(">u2"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_result(model, array, form):
    expected = found(model.predict(array))
    assert found(model.predict(FORMS[form](array))) == expected
    assert [found(result) for result in model.predict([FORMS[form](array)])] == [expected]


def test_bgr_applies_to_arrays_alone(model, array):
    expected, blue_first = found(model.predict(array)), array[..., ::-1]
    assert found(model.predict(blue_first)) != expected
    for picture in [blue_first, blue_first.copy(), with_alpha(blue_first, 255), Image.fromarray(array)]:
        assert found(model.predict(picture, bgr=True)) == expected


@pytest.mark.parametrize("width", [1, 5, 11, 33, 97])
def test_bgr_at_any_width(model, width):
    noise = np.random.default_rng(0).integers(0, 256, (7, width, 3), np.uint8)
    assert np.array_equal(model.predict(noise[..., ::-1]).picture, noise[..., ::-1])
    assert np.array_equal(model.predict(noise, bgr=True).picture, noise)


def test_grey_and_transparency(model, array):
    grey = array[..., 1]
    expected = found(model.predict(np.dstack([grey] * 3)))
    assert found(model.predict(grey)) == found(model.predict(grey[..., None])) == expected
    whitened, alpha = array.copy(), np.full(array.shape[:2], 255)
    whitened[:, :50], alpha[:, :50] = 255, 0
    assert found(model.predict(with_alpha(array, alpha))) == found(model.predict(whitened))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_pillow_image_is_turned_as_its_file_is(model, array, format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(Image.fromarray(array), format, exif=exif, lossless=True)
    image, expected = Image.open(io.BytesIO(content)), model.predict(content)
    assert expected.width == (160 if orientation < 5 else 120)
    assert found(model.predict(image)) == found(model.predict(image)) == found(expected)


def deep_png(values):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


FILES = {
    "palette": lambda image: encoded(image.quantize()),
    "palette with transparency": lambda image: encoded(image.quantize(), transparency=0),
    "colour key": lambda image: encoded(image, transparency=image.getpixel((0, 0))),
    "one bit": lambda image: encoded(image.convert("1")),
    "grey and alpha": lambda image: encoded(Image.merge("LA", image.split()[:2])),
    "inks": lambda image: encoded(image.convert("CMYK"), "TIFF"),
    "12 of 16 bits": lambda image: encoded(Image.fromarray(np.asarray(image)[..., 0] * np.uint16(16))),
    "16-bit PGM": lambda image: encoded(Image.fromarray(np.asarray(image)[..., 0] * np.uint16(200)), "PPM"),
    "10 of 16 bits in colour": lambda image: deep_png(np.asarray(image) * np.uint16(4)),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_pillow_image_gives_its_files_result(model, array, kind):
    content = FILES[kind](Image.fromarray(array))
    assert found(model.predict(Image.open(io.BytesIO(content)))) == found(model.predict(content))


def test_one_unread_pillow_image_many_times_in_a_list(model):
    results = model.predict([Image.open(SCENES[2])] * 16)
    assert [found(each) for each in results] == [found(each) for each in model.predict([SCENES[2]] * 16)]


def test_any_collection_of_paths(model):
    expected = [result.to_dict() for result in model.predict(SCENES[:3])]
    for paths in [iter(SCENES[:3]), tuple(map(str, SCENES[:3])), np.array([str(path) for path in SCENES[:3]])]:
        assert [result.to_dict() for result in model.predict(paths)] == expected


def test_a_folder_is_listed_as_the_command_lists_it(model, tmp_path):
    for name in ["b/1.png", "a é.png", os.fsdecode(b"\xff.png"), "no-extension", ".hidden/2.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(SCENES[0].read_bytes())
    (tmp_path / "notes.txt").write_text("not a picture")
    results = model.predict(pix2seq_wgpu.find_pictures(tmp_path))
    assert [result.to_dict() for result in results] == run_lines(tmp_path)
    assert len(results) == 4 and all(os.path.exists(result.path) for result in results)


@pytest.mark.parametrize(
    ("spoil", "kind", "words"),
    [
        (lambda array: array / 255, TypeError, "float64.*scale it"),
        (lambda array: array.astype(int), TypeError, "int64"),
        (lambda array: array.transpose(2, 0, 1), PictureError, "channels seem to come first"),
        (lambda array: array[None], PictureError, "for a batch"),
        (lambda array: array[..., :2], PictureError, r"\(120, 160, 2\)"),
        (lambda array: array.ravel(), PictureError, "pass bytes"),
        (lambda array: array[:0], PictureError, "no pixels"),
        (lambda array: Image.fromarray(array).convert("F"), PictureError, "mode F"),
        (lambda array: Image.open(io.BytesIO(SCENES[0].read_bytes()[:150])), PictureError, "truncated"),
        (lambda array: SCENES[0].read_bytes()[:150], PictureError, "cannot decode this PNG"),
        (lambda array: FIXTURES / "README.md", PictureError, "README.md: not in a supported format"),
        (lambda array: "absent.png", FileNotFoundError, "absent.png"),
        (lambda array: FIXTURES, IsADirectoryError, "fixtures"),
        (lambda array: None, TypeError, "not NoneType"),
    ],
)
def test_a_bad_picture_raises_alone_or_in_a_list(model, array, spoil, kind, words):
    with pytest.raises(kind, match=words):
        model.predict(spoil(array))
    with pytest.raises(kind, match=words) as raised:
        model.predict([array, spoil(array)])
    assert isinstance(raised.value, OSError) or "picture 1 of the list" in str(raised.value)
    before, error, after = model.predict([array, spoil(array), array], return_exceptions=True)
    assert isinstance(error, kind) and len(before) == len(after) == 3
