"""Reduces each kind of picture to one that the engine takes: a path, a file's bytes, or a contiguous array."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import numpy as np

from . import _native
from ._errors import PictureError

if TYPE_CHECKING:
    import PIL.Image


class SupportsArray(Protocol):
    def __array__(self) -> Any: ...


Picture: TypeAlias = Union[
    str, "os.PathLike[str]", bytes, bytearray, memoryview, IO[bytes], "PIL.Image.Image", SupportsArray
]
"""A path, a file's bytes, an open file, a Pillow image, or an array of height × width × channels."""

_EXIF_ORIENTATION = 0x0112
# Pillow reads a file on first use, and is not safe if two threads do that to one image.
_PILLOW_LOADING = threading.Lock()


def find_pictures(*paths: str | os.PathLike[str]) -> list[str]:
    """Lists the pictures in folders as `pix2seq-wgpu run` does: recursively, in order of name, by content or extension.

    A path that is no folder is listed as it is.
    """
    return _native.find_pictures(paths)


def is_many(value: object) -> bool:
    """Whether this is a collection of pictures, rather than a picture that happens to be iterable."""
    is_picture = isinstance(value, str | bytes | bytearray | memoryview) or _is_array(value) or hasattr(value, "read")
    return isinstance(value, Iterable) and not is_picture


def reduce(picture: Any, bgr: bool) -> _native._Picture:
    if _is_array(picture):
        return _from_array(np.asarray(picture), bgr)
    if _is_pillow(picture):
        return _from_pillow(picture)
    if isinstance(picture, str | os.PathLike):
        return os.fsdecode(picture)
    content = picture.read() if hasattr(picture, "read") else picture
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    raise TypeError(
        f"a picture is a path, bytes, a binary file, a Pillow image or an array, not {type(picture).__name__}"
    )


def reduce_later(picture: Any, bgr: bool) -> _native._Picture:
    """Leaves the copying of pixels until the model needs them, so that a long list is never held twice."""
    is_cheap = isinstance(picture, str | os.PathLike | bytes)
    # An open file can be read only once.
    return reduce(picture, bgr) if is_cheap or hasattr(picture, "read") else partial(reduce, picture, bgr)


def to_array(rows: tuple[bytearray, int]) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """Takes the engine's three bytes for each pixel, and the width."""
    return np.frombuffer(rows[0], np.uint8).reshape(-1, rows[1], 3)


def _is_array(value: object) -> bool:
    if not hasattr(value, "__array__") or isinstance(value, np.generic) or _is_pillow(value):
        return False
    # An array of text or of objects, such as a data frame's column of paths, is a list of pictures.
    return getattr(getattr(value, "dtype", None), "kind", None) not in ("O", "U", "T")


def _is_pillow(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def _from_array(array: np.ndarray[Any, Any], bgr: bool) -> _native._Picture:
    _check(array)
    array = array if array.ndim == 3 else array[..., None]
    if array.shape[2] == 3 and array.strides[2] < 0:
        # This is `frame[..., ::-1]`. numpy copies that a byte at a time, and the engine swaps channels far faster.
        array, bgr = array[..., ::-1], not bgr
    return np.ascontiguousarray(array, np.uint8 if array.itemsize == 1 else np.uint16), bool(bgr)


def _check(array: np.ndarray[Any, Any]) -> None:
    if array.dtype.kind != "u" or array.itemsize > 2:
        advice = {
            "f": "scale it to 0..255 first, as with (array * 255).round().astype('uint8')",
            "i": "if it runs from 0 to 255, pass array.astype('uint8')",
            "b": "pass array.astype('uint8') * 255",
        }.get(array.dtype.kind, "convert it")
        raise TypeError(f"the array holds {array.dtype}, and a picture holds uint8 or uint16; {advice}")
    if array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4)):
        return
    if array.ndim == 3 and array.shape[0] in (1, 3, 4):
        advice = "its channels seem to come first, so pass numpy.moveaxis(array, 0, -1)"
    else:
        advice = {1: "for a file's content, pass bytes(array)", 4: "for a batch, pass list(array)"}.get(
            array.ndim, "convert it to RGB"
        )
    raise PictureError(f"the array's shape is {array.shape}, not height × width × 1, 3 or 4 channels; {advice}")


def _from_pillow(image: Any) -> _native._Picture:
    from PIL import ImageOps

    try:
        with _PILLOW_LOADING:
            if _would_lose_bits(image):
                image.fp.seek(0)
                return bytes(image.fp.read())
            image.load()
            is_turned = image.getexif().get(_EXIF_ORIENTATION, 1) != 1
        image = ImageOps.exif_transpose(image) if is_turned else image
    except (OSError, SyntaxError, ValueError) as error:
        raise PictureError(f"Pillow cannot read this picture: {error}") from error

    if image.mode.startswith("I;16"):
        return _from_array(np.asarray(image), bgr=False)
    if image.mode == "I":
        # Pillow opens some 16-bit files in this 32-bit mode.
        values = np.asarray(image)
        if values.min(initial=0) >= 0 and values.max(initial=0) <= 0xFFFF:
            return _from_array(values.astype(np.uint16), bgr=False)
    if image.mode in ("I", "F"):
        raise PictureError(f"a Pillow image of mode {image.mode} has no known range; scale it to 8 or 16 bits")

    if image.mode == "La":
        image = image.convert("LA")
    palette_mode = image.palette.mode if image.mode == "P" else ""
    has_alpha = image.mode in ("RGBA", "RGBa", "LA", "PA") or "A" in palette_mode or "transparency" in image.info
    mode = "RGBA" if has_alpha else "L" if image.mode in ("1", "L") else "RGB"
    return _from_array(np.asarray(image if image.mode == mode else image.convert(mode)), bgr=False)


def _would_lose_bits(image: Any) -> bool:
    """Whether this is an unread file of 16-bit colour. Pillow keeps only the high bytes, and sensors fill the low."""
    tiles = getattr(image, "tile", None)
    is_unread = bool(tiles) and image.fp is not None and image.format in ("PNG", "TIFF") and image.tell() == 0
    return is_unread and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0][3])
