"""The exceptions for which Python has no fitting type of its own."""


class PictureError(ValueError):
    """A picture is damaged, too large, or in a form that is not supported."""


class VideoError(OSError):
    """A video or a stream is damaged or cannot be reached, or ffmpeg is missing."""


class ModelError(ValueError):
    """A model is unknown, damaged or not supported."""


class DownloadError(ConnectionError):
    """A published model could not be fetched."""


class DeviceError(RuntimeError):
    """The GPU is absent, cannot run the model, or was lost. After a loss, open the model again."""
