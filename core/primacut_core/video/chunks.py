"""The packet index, and its division into chunks that decode independently."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pydantic import BaseModel

CHUNK_FRAME_COUNT = 300


class SeekPoint(NamedTuple):
    """Where decoding can start. Opaque to callers, who store it and pass it to `read_frames`."""

    pts: int
    """The keyframe's timestamp."""
    is_first: bool = False
    """Reached by reading from the start of the file."""
    byte_offset: int | None = None
    """The keyframe packet's position, in containers that are not sought by timestamp."""
    skipped_range: tuple[int, int] | None = None
    """The bytes from the first MP4 fragment or Matroska cluster up to the keyframe's."""
    gap_timestamps: tuple[int, ...] = ()
    """The chunk's frames that directly follow data which the demuxer skipped as corrupt."""


class Truncation(NamedTuple):
    """The file ends before its stated end."""

    missing_frame_count: int
    stop_seconds: float
    """The time of the last available frame."""

    @property
    def detail(self) -> str:
        count = self.missing_frame_count
        missing = "1 frame is" if count == 1 else f"about {count:,} frames are"
        return (
            f"the video is truncated: decoding stopped at {self.stop_seconds:.2f} s "
            f"and {missing} missing"
        )


class PacketIndex(NamedTuple):
    timestamps: Sequence[int]
    """The sorted pts of every displayed frame (or field)."""
    seek_points: Sequence[SeekPoint] = ()
    """Sorted by pts. Empty if the video can only be decoded from its start."""
    truncation: Truncation | None = None
    gap_timestamps: Sequence[int] = ()
    chunk_scale: int = 1
    """A multiplier of CHUNK_FRAME_COUNT, for files whose header outweighs a chunk's packets."""

    def find_seek_point(self, pts: int) -> SeekPoint | None:
        """The last seek point at or before `pts`, or the first one."""
        if not self.seek_points:
            return None
        position = bisect_right(self.seek_points, pts, key=lambda point: point.pts) - 1
        return self.seek_points[max(position, 0)]


class Chunk(BaseModel):
    """The frames with start <= pts < stop. Frame indices are assigned after decoding."""

    seek_point: SeekPoint | None
    overlap_start: int
    """The pts of the first overlap frame before the chunk; `start` for the first chunk."""
    start: int
    stop: int | None
    expected_frames: int


def split_into_chunks(
    index: PacketIndex, *, start: int, stop: int | None, overlap_frame_count: int
) -> list[Chunk]:
    """Split the frames with start <= pts < stop. Returns [] if there are none.

    Each chunk starts `overlap_frame_count` frames after a keyframe, so that decoding its overlap
    frames does not need the previous GOP.
    """
    timestamps, gaps = index.timestamps, index.gap_timestamps
    first = bisect_left(timestamps, start)
    end = len(timestamps) if stop is None else bisect_left(timestamps, stop)
    if first >= end:
        return []
    frame_count = CHUNK_FRAME_COUNT * index.chunk_scale
    boundaries, points = [first], [index.find_seek_point(timestamps[first])]
    for point in index.seek_points:
        boundary = bisect_left(timestamps, point.pts) + overlap_frame_count
        if boundary - boundaries[-1] >= frame_count and end - boundary >= max(frame_count // 4, 1):
            boundaries.append(boundary)
            points.append(point)
    chunks = []
    for seek_point, (lower, upper) in zip(points, pairwise([*boundaries, end]), strict=True):
        overlap_start = timestamps[lower]
        if seek_point is not None:
            overlap_start = overlap_start if lower == first else seek_point.pts
            chunk_gaps = gaps[
                bisect_left(gaps, seek_point.pts) : bisect_right(gaps, timestamps[upper - 1])
            ]
            seek_point = seek_point._replace(gap_timestamps=tuple(chunk_gaps))
        chunks.append(
            Chunk(
                seek_point=seek_point,
                overlap_start=overlap_start,
                start=timestamps[lower],
                stop=stop if upper == end else timestamps[upper],
                expected_frames=upper - lower,
            )
        )
    return chunks
