"""The `sam2` method: SAM 2.1 tracks each prompted object through its shot."""

import pickle
import tempfile
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from primacut_models.methods.base import FrameResult, InferenceContext, TrackRequest
from primacut_models.methods.results import build_empty_result, measure_objects
from primacut_models.methods.sam2.artifacts import (
    KnownMask,
    PromptMemory,
    Sam2Plan,
    SpanPlan,
    decode_png,
    select_nearest_memories,
)
from primacut_models.methods.sam2.config import Sam2Config
from primacut_models.methods.sam2.network import load_network
from primacut_models.methods.sam2.object_tracker import FrameEncoder, ObjectTracker
from primacut_models.methods.sam2.prompt_segmenter import PromptSegmenter
from primacut_models.methods.sam2.roi import Roi
from primacut_models.methods.sam2.shot_tracker import ShotTracker, Span
from primacut_models.ops.frames import Frame
from primacut_models.tracking.artifacts import ChunkAnalysis
from primacut_models.tracking.shot_detection import ShotScanner

# Where objects overlap, the higher logit wins. These outrank the network's, which stay below 100.
KNOWN_MASK_LOGITS = {"supplied": 2000.0, "prompted": 1000.0, "tracked": 10.0}


class Sam2Method:
    analysis_type = ChunkAnalysis
    plan_type = Sam2Plan

    def __init__(self, context: InferenceContext) -> None:
        self._threads = context.threads
        self._network = load_network(context)
        self._segmenter = PromptSegmenter(context)

    def analyze(
        self, frames: Iterable[Frame], config: Sam2Config, *, object_count: int
    ) -> ChunkAnalysis:
        return ShotScanner(frames, self._threads).finish()

    def track(
        self,
        analyses: Sequence[ChunkAnalysis],
        config: Sam2Config,
        request: TrackRequest,
        *,
        object_count: int,
    ) -> Iterator[Sam2Plan]:
        spans_by_chunk: dict[int, list[tuple[Span, dict[int, list[PromptMemory]]]]] = defaultdict(
            list
        )
        offsets_by_span: dict[Span, list[int]] = defaultdict(list)
        # The first plan is complete only after the backward pass, so the masks wait on disk.
        with tempfile.TemporaryFile() as mask_file:
            for spans in _split_into_shots(analyses):
                tracker = ShotTracker(
                    self._network, self._segmenter, config, request, analyses, spans
                )
                for span, known_mask in tracker.track_objects():
                    offsets_by_span[span].append(mask_file.tell())
                    pickle.dump(known_mask, mask_file)
                for span in spans:
                    spans_by_chunk[span.chunk_index].append((span, tracker.get_prompt_memories()))

            def read_mask(offset: int) -> KnownMask:
                mask_file.seek(offset)
                return pickle.load(mask_file)

            for chunk_index, analysis in enumerate(analyses):
                span_plans = [
                    SpanPlan(
                        first_pts=span.first_pts,
                        first_frame_index=span.first_frame_index,
                        known_masks=[read_mask(offset) for offset in offsets_by_span[span]],
                        prompt_memories={
                            label: _select_span_memories(memories, span, config)
                            for label, memories in memories_by_label.items()
                        },
                    )
                    for span, memories_by_label in spans_by_chunk[chunk_index]
                ]
                yield Sam2Plan(spans=span_plans, uniform_pts=analysis.uniform_pts)

    def segment(
        self, frames: Iterable[Frame], plan: Sam2Plan, config: Sam2Config
    ) -> Iterator[FrameResult]:
        first_pts = [span.first_pts for span in plan.spans]
        chunk_frames = (frame for frame in frames if not frame.is_overlap)
        for index, span_frames in groupby(
            chunk_frames, lambda f: bisect_right(first_pts, f.pts) - 1
        ):
            yield from self._segment_span(
                span_frames, plan.spans[index], set(plan.uniform_pts), config
            )

    def _segment_span(
        self, frames: Iterable[Frame], plan: SpanPlan, uniform_pts: set[int], config: Sam2Config
    ) -> Iterator[FrameResult]:
        trackers = {
            label: ObjectTracker(self._network, config, memories)
            for label, memories in sorted(plan.prompt_memories.items())
        }
        known_masks = {(known.pts, known.label): known for known in plan.known_masks}
        prompt_pts = {known.pts for known in plan.known_masks if known.origin != "tracked"}
        for index, frame in enumerate(frames, plan.first_frame_index):
            if not trackers or (frame.pts in uniform_pts and frame.pts not in prompt_pts):
                yield build_empty_result(frame)
                continue
            encoder = FrameEncoder(
                self._network, frame.to_rgb(frame.shape), index, config.input_size
            )
            labels = _LabelMap(frame.shape)
            for label, tracker in trackers.items():
                if (known := known_masks.get((frame.pts, label))) is None:
                    labels.add_object(label, *tracker.predict_mask(encoder))
                    continue
                mask = decode_png(known.png)
                box = Roi.from_mask(mask)
                if known.origin == "tracked":
                    tracker.add_mask(encoder, mask)
                else:
                    tracker.restart(box)
                labels.add_object(
                    label, mask, known.confidence, box, KNOWN_MASK_LOGITS[known.origin]
                )
            yield labels.build_result(frame.pts)


class _LabelMap:
    """Merges the masks of one frame. On a tie, the object that was added first wins."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._labels = np.zeros(shape, np.uint8)
        self._max_logits = np.zeros(shape, np.float32)
        self._confidences: dict[int, float] = {}

    def add_object(
        self, label: int, mask: np.ndarray, confidence: float, roi: Roi, logits: np.ndarray | float
    ) -> None:
        max_logits = roi.crop(self._max_logits)
        is_assigned = roi.crop(mask) & (logits > max_logits)
        roi.crop(self._labels)[is_assigned] = label
        np.copyto(max_logits, logits, where=is_assigned)
        self._confidences[label] = confidence

    def build_result(self, pts: int) -> FrameResult:
        objects = tuple(
            each._replace(confidence=self._confidences[each.label])
            for each in measure_objects(self._labels, 0.0)
        )
        lost_labels = tuple(sorted(self._confidences.keys() - {each.label for each in objects}))
        return FrameResult(pts, self._labels, min(self._confidences.values()), objects, lost_labels)


def _split_into_shots(analyses: Iterable[ChunkAnalysis]) -> list[list[Span]]:
    """Return each shot's spans."""
    shots: list[list[Span]] = []
    frame_count = 0
    for chunk_index, analysis in enumerate(analyses):
        frame_pts, start_pts = analysis.frame_pts, set(analysis.shot_start_pts)
        starts = [i for i, pts in enumerate(frame_pts) if i == 0 or pts in start_pts]
        for start, stop in pairwise([*starts, len(frame_pts)]):
            if not shots or frame_pts[start] in start_pts:
                shots.append([])
            first_pts, last_pts = frame_pts[start], frame_pts[stop - 1]
            shots[-1].append(
                Span(chunk_index, first_pts, last_pts, frame_count + start, stop - start)
            )
        frame_count += len(frame_pts)
    return shots


def _select_span_memories(
    memories: Sequence[PromptMemory], span: Span, config: Sam2Config
) -> list[PromptMemory]:
    """Return the memories that are among the nearest to some frame of `span`."""
    selected = {
        memory.frame_index: memory
        for index in range(span.first_frame_index, span.first_frame_index + span.frame_count)
        for memory in select_nearest_memories(memories, index, config.prompt_memory_count)
    }
    return list(selected.values())
