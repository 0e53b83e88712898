"""The result of probing a video."""

from pydantic import BaseModel


class VideoInfo(BaseModel):
    """The video at display size. A value that the file does not state is None."""

    name: str
    width: int
    height: int
    frames_per_second: float | None
    duration_seconds: float | None
    has_audio: bool
