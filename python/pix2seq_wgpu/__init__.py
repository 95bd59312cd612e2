"""Pix2Seq object detection on any GPU, or on the CPU.

>>> model = pix2seq_wgpu.Model("shapes")
>>> found = model.predict("examples/shapes.png", conf=0.5)
>>> found.boxes, found.scores, found.labels
"""

from . import _native
from ._devices import Adapter, devices
from ._encoded import Encoded, Sequence
from ._errors import DeviceError, DownloadError, ModelError, PictureError, VideoError
from ._model import Model
from ._options import Options
from ._pictures import Picture, find_pictures
from ._result import Result
from ._training import Training, train

__version__: str = _native.VERSION
__all__ = [
    "Adapter",
    "DeviceError",
    "DownloadError",
    "Encoded",
    "Model",
    "ModelError",
    "Options",
    "Picture",
    "PictureError",
    "Result",
    "Sequence",
    "Training",
    "VideoError",
    "devices",
    "find_pictures",
    "train",
]
