"""Base classes of the values that stages exchange."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict


class Artifact(BaseModel):
    """Fields hold numbers, strings, bytes, NumPy arrays, named tuples, artifacts, or containers."""

    model_config = ConfigDict(arbitrary_types_allowed=True)


class ChunkAnalysis(Artifact):
    """What every method's analysis holds. Overlap frames are left out."""

    frame_pts: list[int]
    frame_times_seconds: list[float]
    shot_start_pts: list[int]
    """The first frame of each shot that begins in this chunk, but for the video's first shot."""
    uniform_pts: list[int]
    """Frames of one color, which hold no object."""


def list_shot_starts(analyses: Iterable[ChunkAnalysis]) -> list[int]:
    """Return the `pts` of each shot's first frame, over all chunks, in ascending order."""
    starts: list[int] = []
    for analysis in analyses:
        if not starts:
            starts += analysis.frame_pts[:1]
        starts += analysis.shot_start_pts
    return sorted(set(starts))
