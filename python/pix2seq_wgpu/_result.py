"""What a model found in one picture."""

from __future__ import annotations

import json
import os
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._encoded import Sequence
from ._pictures import to_array

if TYPE_CHECKING:
    import supervision


class Result:
    """What a model found in one picture. Objects come best first, and positions are in the upright picture's pixels.

    For `plot`, it refers to its picture: an array without copying it, and a file by its path. `to_dict` does not.
    """

    path: str | None
    """The picture's path if it was given as one, or a frame's video, without any password."""
    is_full: bool
    """Whether the model's whole list went to confident objects, so that it probably left others out; see `tile`."""

    def __init__(
        self, line: _native._Line, picture: _native._Picture, painter: _native.Painter, bgr: bool, video: str = ""
    ) -> None:
        self._line, self._painter, self._bgr, self.is_full = line, painter, bool(bgr), line["is_full"]
        self.path = picture if isinstance(picture, str) else video or None
        # The working folder may have changed by the time that the picture is drawn.
        is_relative = isinstance(picture, str) and not os.path.isabs(picture)
        self._picture = os.path.join(os.getcwd(), str(picture)) if is_relative else picture

    @cached_property
    def _plain(self) -> dict[str, Any]:
        return self.to_dict()

    @cached_property
    def _with_tokens(self) -> dict[str, Any]:
        return self.to_dict(tokens=True)

    def _each(self, field: str) -> list[Any]:
        return [found.get(field) for found in self._plain["detections"]]

    @property
    def width(self) -> int:
        """The upright picture's width."""
        return int(self._plain["width"])

    @property
    def height(self) -> int:
        """The upright picture's height."""
        return int(self._plain["height"])

    @property
    def frame(self) -> int | None:
        """A frame's number in its video, from 0."""
        return self._plain.get("frame")

    @property
    def time(self) -> float | None:
        """A frame's time in its video, in seconds."""
        return self._plain.get("time")

    @cached_property
    def boxes(self) -> NDArray[np.float32]:
        """N × 4: x0, y0, x1, y1."""
        return np.array(self._each("box"), np.float32).reshape(-1, 4)

    @cached_property
    def scores(self) -> NDArray[np.float32]:
        """The probability of each object's class."""
        return np.array(self._each("score"), np.float32)

    @cached_property
    def class_ids(self) -> NDArray[np.int64]:
        """Each object's class, as a key of `Model.classes`."""
        return np.array(self._each("class_id"), np.int64)

    @cached_property
    def labels(self) -> list[str]:
        """The name of each object's class."""
        return self._each("label")

    @cached_property
    def track_ids(self) -> NDArray[np.int64] | None:
        """With `track=True`, a number from 1 that each object keeps from frame to frame, or -1 if it has none yet."""
        return np.array([id or -1 for id in self._each("track_id")], np.int64) if self._line["is_tracked"] else None

    @cached_property
    def masks(self) -> NDArray[np.bool_] | None:
        """N × height × width, with the segment task. They take no memory until they are first asked for."""
        if not self._line["has_masks"]:
            return None
        return np.frombuffer(_native.masks(self._line["plain"]), np.bool_).reshape(len(self), self.height, self.width)

    @cached_property
    def keypoints(self) -> NDArray[np.float32] | None:
        """N × points × 3: x, y and score, with the keypoints task. They are NaN for an object that has no pose."""
        if not self._line["pose_points"]:
            return None
        poses = np.full((len(self), self._line["pose_points"], 3), np.nan, np.float32)
        for pose, points in zip(poses, self._each("keypoints")):
            for row, point in zip(pose, points or []):
                row[:] = point["x"], point["y"], point["score"]
        return poses

    @property
    def caption(self) -> str | None:
        """A sentence about the picture, with the caption task."""
        return self._plain.get("caption")

    @cached_property
    def tokens(self) -> NDArray[np.int64]:
        """What detection generated, without its prompt: `ymin xmin ymax xmax class` for each object, noise included.

        With `tile` it is empty, since each tile has its own.
        """
        return np.array(self._with_tokens["tokens"], np.int64)

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        """Each of those tokens' probability, before temperature, top-k and top-p."""
        return np.array(self._with_tokens["probabilities"], np.float32)

    @cached_property
    def indices(self) -> NDArray[np.int64]:
        """Each object's place in the model's own order. Its tokens start at five times this."""
        return np.array([found["index"] for found in self._with_tokens["detections"]], np.int64)

    @cached_property
    def sequences(self) -> list[Sequence]:
        """What the other tasks generated, each with its prompt."""
        sequences = self._with_tokens.get("sequences", [])
        return [Sequence.of(each["prompt"], each["tokens"], each["probabilities"]) for each in sequences]

    def to_dict(self, *, tokens: bool = False) -> dict[str, Any]:
        """What `pix2seq-wgpu run --json` prints for the picture, and with `tokens` what `--tokens` adds.

        `image` is empty for a picture that had no path. `pix2seq-wgpu export` reads a file of these as JSON lines.
        """
        line: dict[str, Any] = json.loads(self._line["with_tokens"] if tokens else self._line["plain"])
        return line

    def to_supervision(self) -> supervision.Detections:
        """The boxes, scores, classes, masks and tracks, for the `supervision` package."""
        import supervision

        return supervision.Detections(
            xyxy=self.boxes.copy(),
            mask=self.masks,
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            tracker_id=None if self.track_ids is None else self.track_ids.copy(),
            data={"class_name": np.array(self.labels, str)},
        )

    @property
    def picture(self) -> NDArray[np.uint8]:
        """A copy of the upright picture or frame: height × width × 3, RGB unless the prediction had `bgr=True`."""
        return to_array(_native.upright(self._picture, self._line["plain"], self._bgr))

    def plot(
        self, *, hide_labels: bool = False, hide_scores: bool = False, line_width: int | None = None
    ) -> NDArray[np.uint8]:
        """`picture` with everything drawn on it, as `run -o` saves it. A caption goes in a band below."""
        style = bool(hide_labels), bool(hide_scores), line_width
        return to_array(self._painter.draw(self._picture, self._line["plain"], style, self._bgr))

    def _repr_png_(self) -> bytes:
        return self._painter.preview(self._picture, self._line["plain"])

    def __len__(self) -> int:
        return len(self._plain["detections"])

    def __repr__(self) -> str:
        objects = ", ".join(f"{count} {label}" for label, count in Counter(self.labels).items()) or "no objects"
        caption = "" if self.caption is None else f"; {self.caption!r}"
        name = (self.path or "a picture") + ("" if self.frame is None else f", frame {self.frame}")
        return f"<Result for {name} ({self.width}×{self.height}): {objects}{caption}>"
