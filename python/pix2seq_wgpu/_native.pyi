# The compiled half of the package, from `python/src`. `tools/check-python` checks this file against it.

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, final

from numpy.typing import NDArray
from typing_extensions import Self

__all__ = [
    "VERSION",
    "Encoded",
    "Frames",
    "Lines",
    "Model",
    "Painter",
    "adapters",
    "find_pictures",
    "masks",
    "model_names",
    "train",
    "upright",
    "wait_for_drivers",
]

_Path: TypeAlias = str | os.PathLike[str]
# A contiguous array of height × width × channels, and whether blue comes first.
_Pixels: TypeAlias = tuple[NDArray[Any], bool]
# A path, a file's bytes, pixels, or a function that gives one of those.
_Picture: TypeAlias = str | bytes | _Pixels | Callable[[], _Picture]
# Three bytes for each pixel, and the width.
_Rows: TypeAlias = tuple[bytearray, int]

class _Line(TypedDict):
    plain: str
    with_tokens: str
    has_masks: bool
    pose_points: int
    is_tracked: bool
    is_full: bool

VERSION: str

@final
class Model:
    def __new__(cls, model: _Path, device: str, precision: str, window: int | None, checker: _Path | None) -> Self: ...
    @property
    def device(self) -> str: ...
    @property
    def tasks(self) -> str: ...
    @property
    def labels(self) -> str: ...
    def spell(self, token: int) -> tuple[str, str] | None: ...
    def predict(self, picture: _Picture, options: dict[str, Any]) -> _Line: ...
    def predict_list(self, pictures: Sequence[_Picture], options: dict[str, Any], count: int) -> Lines: ...
    def stream(self, source: tuple[_Path, int, timedelta] | None, options: dict[str, Any], track: bool) -> Frames: ...
    def encode(self, picture: _Picture) -> Encoded: ...

@final
class Lines:
    def __iter__(self) -> Self: ...
    def __next__(self) -> _Line | Exception: ...
    def close(self) -> None: ...

@final
class Frames:
    @property
    def name(self) -> str: ...
    def take(self, bgr: bool) -> tuple[_Line, _Rows] | None: ...
    def push(self, picture: _Picture, frame: int, time: float) -> _Line: ...
    def close(self) -> None: ...

@final
class Painter:
    def __new__(cls, labels: str, is_for_video: bool) -> Self: ...
    def __getnewargs__(self) -> tuple[str, bool]: ...
    def draw(self, picture: _Picture, line: str, style: tuple[bool, bool, int | None], bgr: bool) -> _Rows: ...
    def preview(self, picture: _Picture, line: str) -> bytes: ...

@final
class Encoded:
    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        tokens: int,
        sampling: tuple[float, int, float],
        seed: int,
        stop_tokens: Sequence[int],
    ) -> list[tuple[list[int], list[float]]]: ...
    def point_to_tokens(self, x: float, y: float) -> tuple[int, int]: ...
    def tokens_to_point(self, y_token: int, x_token: int) -> tuple[float, float]: ...

def adapters() -> str: ...
def find_pictures(paths: Sequence[_Path]) -> list[str]: ...
def masks(line: str) -> bytearray: ...
def model_names() -> list[str]: ...
def train(
    keywords: dict[str, Any], checker: _Path | None, progress: Callable[[int, int, float], object]
) -> tuple[list[float], list[tuple[int, float]], Path, Path]: ...
def upright(picture: _Picture, line: str, bgr: bool) -> _Rows: ...
def wait_for_drivers() -> None: ...
