"""Many machines, through Ray Data. It needs the `ray` extra: `pip install 'pix2seq-wgpu[ray]'`.

>>> paths = ray.data.from_items([{"path": path} for path in find_pictures("/shared/photos")])
>>> rows = paths.map_batches(Predictor, fn_constructor_kwargs={"model": "resnet-640"}, batch_size=256, num_gpus=1)
>>> rows.write_json("/shared/results")
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

try:
    import pyarrow as pa
    import ray
except ImportError as error:
    raise ImportError("pix2seq_wgpu.ray needs Ray Data: pip install 'pix2seq-wgpu[ray]'") from error

from ._assigned_gpu import adapter_for
from ._devices import devices
from ._model import Model
from ._options import Options
from ._result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["SCHEMA", "Predictor"]

_KEYPOINT = pa.struct({"name": pa.string(), "x": pa.float64(), "y": pa.float64(), "score": pa.float64()})
_DETECTION = pa.struct(
    {
        "box": pa.list_(pa.float64()),
        "class_id": pa.int64(),
        "label": pa.string(),
        "score": pa.float64(),
        "mask": pa.struct({"size": pa.list_(pa.int64()), "counts": pa.string()}),
        "keypoints": pa.list_(_KEYPOINT),
        "keypoints_score": pa.float64(),
    }
)
SCHEMA = pa.schema(
    {
        "image": pa.string(),
        "width": pa.int64(),
        "height": pa.int64(),
        "detections": pa.list_(_DETECTION),
        "caption": pa.string(),
        "error": pa.string(),
    }
)
"""The columns that a `Predictor` makes. They are the fields of `pix2seq-wgpu run --json`."""

# A batch's size decides rounding. Sizing them as for one long job keeps a row the same however Ray divides the rows.
_LONG_JOB = 1_000_000


class Predictor:
    """A class for `Dataset.map_batches`. Each actor opens the model once, on the GPU or the CPUs that Ray gave it.

    A row's picture is in its `bytes` column (from `read_binary_files`), or else `image` (arrays, from `read_images`),
    or else in the file at `path`, which every node must be able to read. `column` names another.

    Each row gives one row, with the columns of `SCHEMA` and any others that it had. `image` is its `path`. A bad
    picture has an `error`, no detections, and a width and height of 0.

    The other arguments are those of `Model` and of `Model.predict`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "resnet-640",
        *,
        column: str | None = None,
        device: str | int = "auto",
        precision: Literal["auto", "f16", "f32"] = "auto",
        window: int | None = None,
        bgr: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self.model = Model(model, device=_claim_resources(device), precision=precision, window=window)
        self._column, self._bgr, self._options = column, bgr, dict(options)
        # Bad options fail here, rather than on every batch.
        self.model.predict([], **options)

    def __call__(self, batch: Mapping[str, Any]) -> pa.Table:
        """Takes a batch in Ray's default format, a dict of arrays."""
        if not isinstance(batch, Mapping):
            raise TypeError("a Predictor takes Ray's default batches; leave out `batch_format`")
        column = self._column or next((name for name in ("bytes", "image", "path") if name in batch), "path")
        if column not in batch:
            raise ValueError(f"the rows have no `{column}` column; name one of {list(batch)} with `column`")
        pictures = list(batch[column])
        names = batch["path"] if "path" in batch and column != "path" else pictures
        outcomes = self.model._each(pictures, _LONG_JOB, self._bgr, self._options)
        table = pa.Table.from_pylist([_row(*pair) for pair in zip(names, outcomes, strict=True)], SCHEMA)
        for name, values in batch.items():
            if name not in (column, "path", *SCHEMA.names):
                table = table.append_column(name, pa.array(values if values.ndim == 1 else values.tolist()))
        return table


def _claim_resources(device: str | int) -> str | int:
    """The device that Ray assigned to this actor. It also limits the engine to the actor's CPUs."""
    context = ray.get_runtime_context() if ray.is_initialized() else None
    if context is None or context.get_actor_id() is None:
        return device
    gpus, cpus = context.get_accelerator_ids().get("GPU", []), context.get_assigned_resources().get("CPU")
    if cpus:
        os.environ.setdefault("RAYON_NUM_THREADS", str(math.ceil(cpus)))
    if device not in ("auto", "gpu"):
        return device
    if len(gpus) > 1:
        raise ValueError(f"this actor has {len(gpus)} GPUs, and a model uses one; pass num_gpus=1 and more actors")
    if not gpus and device == "gpu":
        raise ValueError("Ray gave this actor no GPU; pass num_gpus=1 to map_batches")
    return adapter_for(gpus[0], devices()) if gpus else "cpu"


def _row(name: object, outcome: Result | Exception) -> dict[str, Any]:
    path = os.fsdecode(name) if isinstance(name, str | os.PathLike) else ""
    # Arrow holds only Unicode, and the command spells other bytes in a name the same way.
    image = os.fsencode(path).decode(errors="replace")
    if isinstance(outcome, Exception):
        cause = getattr(outcome, "strerror", None) or str(outcome).removeprefix(f"{image}: ")
        # A null would make pandas, which writes Ray's JSON, turn the whole column into floats.
        return {"image": image, "width": 0, "height": 0, "detections": [], "error": cause}
    row = outcome.to_dict()
    return row | {"image": image, "detections": [{"keypoints": []} | found for found in row["detections"]]}
