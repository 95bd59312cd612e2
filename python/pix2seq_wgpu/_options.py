"""The keywords of a prediction, for type checkers and `help`. `python/src/options.rs` reads them."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict


class Options(TypedDict, total=False):
    """Keywords for `Model.predict` and `stream`, named like the flags of `pix2seq-wgpu run`. None is the default.

    task: detect (the default), segment, keypoints or caption; several as a list, or with commas.
    conf: the lowest score to keep; 0.5 by default.
    classes: keep only these, by name or id.
    box: prompt masks and keypoints with `(x0, y0, x1, y1, class)`, or a list of those, instead of detecting.
    boxes: do so with each picture's boxes in this COCO, JSON Lines or data.yaml file.
    map: pairs that file's names for classes with the model's, as in `{"Pedestrian": "person"}`.
    max_objects: generate five tokens for each of this many objects.
    stop_early: stop after three objects in a row that the model confidently calls noise.
    greedy: always take the most probable token.
    temperature, top_k, top_p: replace the checkpoint's sampling.
    seed: the same seed repeats a prediction exactly; 0 by default.
    samples: the outlines in each mask's vote.
    tile: also look in squares of this many pixels, for objects that are too small or too many for one look.
    overlap: how much of its side a tile shares with the next; 0.2 by default.
    batch: the pictures to run together; by default it suits the model and the device.
    """

    task: str | Iterable[str] | None
    conf: float | None
    classes: str | int | Iterable[str | int] | None
    box: Iterable[Any] | None
    boxes: str | os.PathLike[str] | None
    map: Mapping[str, str] | None
    max_objects: int | None
    stop_early: bool | None
    greedy: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    samples: int | None
    tile: int | None
    overlap: float | None
    batch: int | None
