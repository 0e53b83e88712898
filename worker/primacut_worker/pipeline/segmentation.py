"""The `segment` stage for one chunk: runs the method on each shot, or reuses a parent's masks."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile, islice

import numpy as np

from primacut_core.video.source import Frame, Source
from primacut_models.methods.base import FrameResult
from primacut_models.ops.parallel import FrameThreadPool
from primacut_worker.layout import ChunkFrame, build_missing_frame_error, to_seconds
from primacut_worker.pipeline.artifacts import ChunkSchedule, MaskRecord, ShotSpan
from primacut_worker.pipeline.postprocessing import Postprocessing, clear_transparent_pixels
from primacut_worker.pipeline.records import build_mask_record, rebuild_mask_record


@dataclass
class ChunkSegmenter:
    """The method gets one shot at a time in every job, so skipping a shot cannot change another."""

    schedule: ChunkSchedule
    source: Source
    frames: Generator[ChunkFrame]
    """Lazy: frames after the last shot that needs the method are never decoded."""
    segment_shot: Callable[[Iterator[ChunkFrame]], Iterator[FrameResult]]
    parent_records: Iterator[MaskRecord]
    """Lazy: read only for a shot that is reused."""
    postprocessing: Postprocessing
    palette: bool
    threads: FrameThreadPool
    on_progress: Callable[[], object]
    _next_frame: ChunkFrame | None = None
    _pending_frames: dict[int, Frame] = field(default_factory=dict)
    """By `pts`: the frames that await a result and may have transparency."""

    def generate_records(self) -> Iterator[MaskRecord]:
        for span in self.schedule.spans:
            match span.action:
                case "segment":
                    yield from self._encode_results(span, self._run_method(span))
                case "reuse":
                    yield from self._reuse_records(span)
                case "empty":
                    labels = np.zeros((self.source.info.height, self.source.info.width), np.uint8)
                    results = (FrameResult(pts, labels, 1.0, ()) for pts in span.frame_pts)
                    yield from self._encode_results(span, results)
        self.frames.close()  # Lets the source reuse its decoder for the next chunk.

    def _run_method(self, span: ShotSpan) -> Iterator[FrameResult]:
        results = self.segment_shot(self._read_shot(span))
        for pts in span.frame_pts:
            result = next(results, None)
            if result is None or result.pts != pts:
                raise build_missing_frame_error(self.source, pts)
            yield result

    def _read_shot(self, span: ShotSpan) -> Iterator[ChunkFrame]:
        while frame := self._next_frame or next(self.frames, None):
            self._next_frame = None
            if frame.pts > span.shot_last_pts:
                self._next_frame = frame
                return
            if frame.pts < span.shot_start_pts:
                self.on_progress()
                continue
            # A frame with planes is opaque, and may occupy a GPU decoder's surface.
            if not frame.is_overlap and frame.planes is None:
                self._pending_frames[frame.pts] = frame.source_frame
            yield frame

    def _encode_results(
        self, span: ShotSpan, results: Iterator[FrameResult]
    ) -> Iterator[MaskRecord]:
        def encode_result(item: tuple[int, FrameResult]) -> MaskRecord:
            frame_index, result = item
            if frame := self._pending_frames.pop(result.pts, None):
                result = clear_transparent_pixels(result, frame)
            return build_mask_record(
                result,
                self.postprocessing,
                frame_index=frame_index,
                time_seconds=to_seconds(self.source, result.pts),
                source_name=self.source.get_frame_name(result.pts),
                is_corrupt=result.pts in self.schedule.corrupt_pts,
                palette=self.palette,
            )

        return self.threads.map_in_groups(encode_result, enumerate(results, span.first_index))

    def _reuse_records(self, span: ShotSpan) -> Iterator[MaskRecord]:
        remaining = dropwhile(lambda r: r.entry.index < span.first_index, self.parent_records)
        records = islice(remaining, len(span.frame_pts))
        if not (self.schedule.needs_postprocessing or self.schedule.needs_encoding):
            return records
        pending = self.postprocessing if self.schedule.needs_postprocessing else Postprocessing()
        rebuild = partial(rebuild_mask_record, postprocessing=pending, palette=self.palette)
        return self.threads.map(rebuild, records)
