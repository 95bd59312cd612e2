"""A model on a device."""

from __future__ import annotations

import atexit
import json
import logging
import os
import sys
import weakref
from collections.abc import Generator, Iterable
from contextlib import closing
from datetime import timedelta
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native
from ._devices import checker_for
from ._encoded import Encoded
from ._options import Options
from ._pictures import Picture, is_many, reduce, reduce_later, to_array
from ._result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

_RUNNING: weakref.WeakSet[_native.Lines | _native.Frames] = weakref.WeakSet()


def located(model: str | os.PathLike[str]) -> str:
    """A model's name, or its absolute path."""
    # `Path("./shapes")` drops its dot, so a `Path` that exists is never taken for a name.
    is_path = os.path.exists(model) and (not isinstance(model, str) or model not in _native.model_names())
    return os.path.join(os.getcwd(), model) if is_path else os.fspath(model)


class Model:
    """A model on a device. Threads can share it, and it releases the GIL while it works.

    model: a name from `pix2seq-wgpu models`, a converted file, or a checkpoint's folder. A published name is downloaded
        on its first use. `shapes` is built in, and knows only triangles, circles and squares.
    device: `auto` (the best hardware GPU that works, else the CPU), `gpu` (even a software one), `cpu`, or a place in
        `devices()`.
    precision: `auto` (f16, redoing a picture in f32 if it overflows), `f16` or `f32`.
    window: the tokens that each pass of the decoder checks, from 1 to 32. By default it suits the device and the batch.

    A pickle holds these arguments and no weights, so the model's file must be there when it is loaded.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "resnet-640",
        *,
        device: str | int = "auto",
        precision: Literal["auto", "f16", "f32"] = "auto",
        window: int | None = None,
    ) -> None:
        source = located(model)
        self._arguments = {"model": source, "device": device, "precision": precision, "window": window}
        self._native = _native.Model(source, str(device), precision, window, checker_for(device))
        self._labels, self._has_told_of_crowd = self._native.labels, False

    @property
    def device(self) -> str:
        """Where it runs, in words."""
        return self._native.device

    @property
    def tasks(self) -> list[str]:
        """The tasks that it was trained for."""
        return list(json.loads(self._native.tasks))

    @cached_property
    def classes(self) -> dict[int, str]:
        """The name of each class id. It is empty for a model that has only ids."""
        return {label["id"]: label["name"] for label in json.loads(self._labels)}

    # A `str` is also an iterable of paths, to a type checker. The first overload that fits is the right one.
    @overload
    def predict(  # type: ignore[overload-overlap]
        self, pictures: Picture, /, *, bgr: bool = False, **options: Unpack[Options]
    ) -> Result: ...
    @overload
    def predict(
        self,
        pictures: Iterable[Picture],
        /,
        *,
        bgr: bool = False,
        return_exceptions: Literal[False] = False,
        **options: Unpack[Options],
    ) -> list[Result]: ...
    @overload
    def predict(
        self, pictures: Iterable[Picture], /, *, bgr: bool = False, return_exceptions: bool, **options: Unpack[Options]
    ) -> list[Result | Exception]: ...
    def predict(self, pictures: Any, /, *, bgr: bool = False, return_exceptions: bool = False, **options: Any) -> Any:
        """Finds the objects in a picture. A list of pictures gives a list of results, and runs in batches.

        A picture is a path, a file's bytes, an open file, a Pillow image, or an array of height × width × channels:
        grey, RGB or RGBA, in uint8 or uint16. Files and Pillow images are turned upright by their EXIF orientation.

        bgr: arrays have OpenCV's order of channels, BGR or BGRA.
        return_exceptions: in a list, a bad picture's exception takes the place of its result, and the rest go on.
        options: the command's flags, such as `task`, `conf`, `classes` and `greedy`. `help(Options)` lists them.
        """
        if not is_many(pictures):
            picture = reduce(pictures, bgr)
            return self._result(self._native.predict(picture, options), picture, bgr)
        listed, results = list(pictures), []
        with closing(self._each(listed, len(listed), bgr, options)) as outcomes:
            for place, outcome in enumerate(outcomes):
                if isinstance(outcome, Exception) and not return_exceptions:
                    if not isinstance(outcome, OSError):
                        outcome.args = (f"picture {place} of the list: {outcome}",)
                    raise outcome
                results.append(outcome)
        return results

    def _each(
        self, pictures: Iterable[Any], count: int, bgr: bool, options: dict[str, Any]
    ) -> Generator[Result | Exception]:
        """Batches are sized for a job of `count` pictures."""
        reduced = [reduce_later(picture, bgr) for picture in pictures]
        with closing(self._native.predict_list(reduced, options, count)) as lines:
            _RUNNING.add(lines)
            for picture, line in zip(reduced, lines, strict=True):
                yield line if isinstance(line, Exception) else self._result(line, picture, bgr)

    def _result(
        self,
        line: _native._Line,
        picture: _native._Picture,
        bgr: bool,
        painter: _native.Painter | None = None,
        video: str = "",
    ) -> Result:
        result = Result(line, picture, painter or _native.Painter(self._labels, False), bgr, video)
        if result.is_full and not self._has_told_of_crowd:
            self._has_told_of_crowd = True
            logging.getLogger("pix2seq_wgpu").warning(
                "%s fills the model's whole list of objects, so it may have more; see `tile` and `max_objects`",
                result.path or "a picture",
            )
        return result

    def stream(
        self,
        source: str | os.PathLike[str] | Iterable[Picture],
        /,
        *,
        track: bool = False,
        every: int = 1,
        reconnect: float = 60,
        rate: float = 25,
        bgr: bool = False,
        **options: Unpack[Options],
    ) -> Generator[Result]:
        """Yields a result for each frame, with its `frame` and `time`. Leaving the loop closes the source.

        source: a video's path, an address such as `rtsp://host/stream`, or `camera:0`, which all need ffmpeg. Or any
            iterable of pictures, each of which is answered before the next is taken.
        track: follow objects from frame to frame, in `track_ids`.
        every: take frames 0, N, 2N and so on.
        reconnect: the seconds to keep trying when a camera or a stream is lost.
        rate: for an iterable, its frames a second. Tracking needs their times.
        bgr: the arrays that go in, and those from `picture` and `plot`, have OpenCV's order of channels.
        options: as for `predict`.
        """
        if every < 1 or rate <= 0 or reconnect < 0:
            raise ValueError("`every` must be 1 or more, `rate` above 0, and `reconnect` 0 or more")
        # An array of frames has four dimensions, or three if they are grey, which one picture has too.
        if not (isinstance(source, str | os.PathLike) or is_many(source) or getattr(source, "ndim", 0) == 4):
            raise TypeError(f"`stream` takes a video's path or an iterable of pictures, not {type(source).__name__}")
        patience = timedelta(seconds=min(reconnect, 1e9))
        video = (source, every, patience) if isinstance(source, str | os.PathLike) else None
        frames = self._native.stream(video, dict(options), track)
        _RUNNING.add(frames)
        painter = _native.Painter(self._labels, True)

        def results() -> Generator[Result]:
            with closing(frames):
                if isinstance(source, str | os.PathLike):
                    while taken := frames.take(bgr):
                        yield self._result(taken[0], (to_array(taken[1]), bgr), bgr, painter, frames.name)
                    return
                for number, picture in islice(enumerate(source), 0, None, every):
                    reduced = reduce(picture, bgr)
                    yield self._result(frames.push(reduced, number, number / rate), reduced, bgr, painter)

        return results()

    def encode(self, picture: Picture, *, bgr: bool = False) -> Encoded:
        """Encodes a picture once, for raw prompts with `Encoded.generate`."""
        return Encoded(self._native.encode(reduce(picture, bgr)))

    def spell(self, token: int) -> tuple[str, str] | None:
        """A token's kind (`coordinate`, `class` or `noise`) and its text. None for DETR, which has no tokens."""
        return self._native.spell(token)

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Model.__init__(self, **arguments)

    def __repr__(self) -> str:
        return f"<Model {self._arguments['model']} on {self.device}>"


@atexit.register
def _stop_work() -> None:
    for work in list(_RUNNING):
        work.close()
    # After an uncaught Ctrl-C, Python ends by that signal and unloads no driver, so there is nothing to wait for.
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) or hasattr(sys, "ps1"):
        _native.wait_for_drivers()
