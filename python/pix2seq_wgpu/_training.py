"""Fine-tuning."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from . import _native
from ._devices import checker_for
from ._model import located


class Training(NamedTuple):
    """How a finished run went. A continued run's figures cover its earlier steps too."""

    model: Path
    """The new model, which `Model` opens."""
    losses: list[float]
    """One for each step."""
    ap: dict[int, float]
    """The box AP on the validation pictures, by step. It is empty if there were too few to hold any back."""
    log: Path
    """A CSV file with a row for each step."""
    plot: Path
    """An SVG picture of the loss and the AP."""


def train(
    annotations: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] = "resnet-640",
    images: str | os.PathLike[str] | None = None,
    validate: str | os.PathLike[str] | None = None,
    validate_images: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    batch: int = 32,
    rate: float | None = None,
    seed: int = 0,
    flip: bool = True,
    overwrite: bool = False,
    device: str | int = "auto",
    progress: Callable[[int, int, float], object] | None = None,
) -> Training:
    """Teaches a model your own classes, as `pix2seq-wgpu train` does. The keywords are that command's flags.

    annotations: COCO's JSON, whose pictures are in `images`, or a YOLO dataset's `data.yaml`.
    output: the model to write. The log, the plot and the saved state go beside it.
    flip: mirror half of the pictures. Turn it off where a mirror changes a class, as for text.
    progress: called after each step with its number, the steps in all, and the loss.

    After Ctrl-C, or an exception from `progress`, the state is saved, and the same call continues the run.
    """
    keywords = locals() | {"model": located(model), "device": str(device)}
    losses, ap, log, plot = _native.train(keywords, checker_for(device), progress or (lambda *_: None))
    return Training(Path(output), losses, dict(ap), log, plot)
