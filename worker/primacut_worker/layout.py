"""The frames that a job covers, their division into chunks, and how to decode them."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from pydantic import BaseModel

from primacut_core.errors import VideoError
from primacut_core.schemas.options import Options
from primacut_core.video.chunks import Chunk, PacketIndex, split_into_chunks
from primacut_core.video.source import DevicePlanes, Frame, Source, YuvPlanes
from primacut_models.ops.frames import OVERLAP_FRAME_COUNT

# Users copy times that were rounded to the millisecond.
TIME_TOLERANCE_SECONDS = Fraction(1, 2000)


@dataclass(frozen=True)
class ChunkFrame:
    """A decoded frame, in the form that methods take (`primacut_models.ops.frames.Frame`)."""

    source_frame: Frame
    time_seconds: float
    is_overlap: bool = False

    @property
    def pts(self) -> int:
        return self.source_frame.pts

    @property
    def shape(self) -> tuple[int, int]:
        return self.source_frame.shape

    @property
    def planes(self) -> YuvPlanes | DevicePlanes | None:
        return self.source_frame.planes

    @property
    def decoder_resize_threshold(self) -> float:
        return self.source_frame.decoder_resize_threshold

    def to_rgb(self, shape: tuple[int, int]) -> np.ndarray:
        return self.source_frame.to_rgb(shape)


class ChunkLayout(BaseModel):
    first_index: int
    """The index in the source of the job's first frame."""
    chunks: list[Chunk]

    @property
    def expected_frame_count(self) -> int:
        """The packet count. The exact frame count is known only after decoding."""
        return sum(chunk.expected_frames for chunk in self.chunks)

    def read_chunk(self, source: Source, chunk_index: int) -> Generator[ChunkFrame]:
        """Decode a chunk's frames, with the overlap frames of the adjacent chunks."""
        chunk = self.chunks[chunk_index]
        frames = source.read_frames(
            seek_point=chunk.seek_point, start=chunk.overlap_start, stop=self.chunks[-1].stop
        )
        trailing_count = 0
        with closing(frames):
            for frame in frames:
                trailing_count += chunk.stop is not None and frame.pts >= chunk.stop
                is_overlap = frame.pts < chunk.start or trailing_count > 0
                yield ChunkFrame(frame, to_seconds(source, frame.pts), is_overlap)
                if trailing_count == OVERLAP_FRAME_COUNT:
                    return

    def read_all_frames(self, source: Source) -> Iterator[Frame]:
        first, last = self.chunks[0], self.chunks[-1]
        return source.read_frames(seek_point=first.seek_point, start=first.start, stop=last.stop)


def build_chunk_layout(
    source: Source, options: Options, index: PacketIndex | None = None
) -> ChunkLayout:
    """Divide the range from `options.start` to `options.end`. With no `index`, scan `source`."""
    index = index or source.build_index(options.end, allow_truncated=options.allow_truncated)
    start = _round_up_to_pts(source, options.start or 0)
    stop = None if options.end is None else _round_up_to_pts(source, options.end)
    chunks = split_into_chunks(
        index, start=start, stop=stop, overlap_frame_count=OVERLAP_FRAME_COUNT
    )
    if not chunks:
        raise build_empty_range_error()
    first_index = source.count_frames_before(chunks[0].start, index) if options.start else 0
    return ChunkLayout(first_index=first_index, chunks=chunks)


def build_empty_range_error() -> VideoError:
    return VideoError("empty_range", "the video has no frame between start and end")


def read_frames_at(
    source: Source,
    index: PacketIndex,
    ascending_pts: Iterable[int],
    on_progress: Callable[[], object],
) -> Iterator[ChunkFrame]:
    """Decode the frames with these `pts`, and seek over the GOPs that hold none of them."""
    with ExitStack() as stack:
        frame: Frame | None = None
        for pts in ascending_pts:
            point = index.find_seek_point(pts)
            if frame is None or (point and point.pts > frame.pts + 2 * frame.duration_pts):
                stack.close()  # Lets the source reuse its decoder.
                frames = stack.enter_context(closing(source.read_frames(seek_point=point)))
                frame = None
            while frame is None or frame.pts < pts:
                on_progress()
                if (frame := next(frames, None)) is None:
                    raise build_missing_frame_error(source, pts)
            yield ChunkFrame(frame, to_seconds(source, frame.pts))


def build_missing_frame_error(source: Source, pts: int) -> VideoError:
    seconds = to_seconds(source, pts)
    return VideoError("damaged_video", f"the frame at {seconds:.3f} s could not be decoded again")


def to_seconds(source: Source, pts: int) -> float:
    # Integer division rounds as `float(Fraction)` does, and is several times faster.
    return (pts - source.first_pts) * source.time_base.numerator / source.time_base.denominator


def _round_up_to_pts(source: Source, seconds: float) -> int:
    offset = math.ceil((Fraction(seconds) - TIME_TOLERANCE_SECONDS) / source.time_base)
    return source.first_pts + max(offset, 0)
