"""The track stage: decides what each shot's objects are, and plans every chunk."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from primacut_models.inference.backend import InferenceBackend
from primacut_models.methods.base import InferenceContext, TrackRequest
from primacut_models.methods.csnet.analyze import encode_jpeg, read_stored_image
from primacut_models.methods.csnet.artifacts import (
    CSNetAnalysis,
    CSNetPlan,
    FrameAnalysis,
    FramePlan,
    SpanPlan,
)
from primacut_models.methods.csnet.config import CSNetConfig
from primacut_models.methods.csnet.discovery import discover_primary_object
from primacut_models.methods.csnet.gap_filling import fill_gaps
from primacut_models.methods.csnet.instances import track_instances
from primacut_models.methods.csnet.prompting import apply_prompts
from primacut_models.methods.csnet.shot_frames import ObjectTrack, Sample, ShotFrames
from primacut_models.methods.csnet.shot_plan import ShotPlanner
from primacut_models.ops.boxes import Box
from primacut_models.ops.letterbox import select_median_box

CACHED_CHUNK_COUNT = 4


class Timeline:
    """The little that is held of every chunk. Images and maps are loaded on demand."""

    def __init__(self, analyses: Sequence[CSNetAnalysis]) -> None:
        self._load_chunk = lru_cache(CACHED_CHUNK_COUNT)(analyses.__getitem__)
        self.frame_pts: list[int] = []
        self.times_seconds: list[float] = []
        self.uniform_pts: set[int] = set()
        self.chunk_edges, self.frame_shape = [0], (0, 0)
        self.samples: list[Sample] = []
        self.active_boxes: list[Box] = []
        shot_start_pts: list[int] = []
        for chunk_index in range(len(analyses)):
            chunk = self._load_chunk(chunk_index)
            self.frame_pts += chunk.frame_pts
            self.times_seconds += chunk.frame_times_seconds
            self.uniform_pts.update(chunk.uniform_pts)
            self.chunk_edges.append(len(self.frame_pts))
            self.frame_shape = max(self.frame_shape, chunk.frame_shape)
            shot_start_pts += chunk.shot_start_pts
            for position, frame in enumerate(chunk.sampled_frames):
                load = partial(self._load_frame, chunk_index, position)
                load_jpeg = partial(lambda load: load().jpeg, load)
                self.samples.append(Sample(frame.pts, frame.time_seconds, load_jpeg, load))
                self.active_boxes.append(frame.active_box)
        self.shot_start_pts = sorted({*self.frame_pts[:1], *shot_start_pts})

    def find_shot(self, pts: int) -> int:
        return bisect_right(self.shot_start_pts, pts) - 1

    def get_sample_slice(self, shot_index: int) -> slice:
        edges = [
            bisect_left(self.samples, pts, key=lambda sample: sample.pts)
            for pts in self.shot_start_pts[shot_index : shot_index + 2]
        ]
        return slice(edges[0], edges[1] if edges[1:] else None)

    def _load_frame(self, chunk_index: int, position: int) -> FrameAnalysis:
        return self._load_chunk(chunk_index).sampled_frames[position]


@dataclass(frozen=True)
class VideoTracker:
    timeline: Timeline
    config: CSNetConfig
    request: TrackRequest
    object_count: int
    context: InferenceContext
    backend: InferenceBackend

    def plan_chunks(self) -> Iterator[CSNetPlan]:
        timeline = self.timeline
        # Frames come in order, and a chunk shares at most two of each with the next.
        get_planner = lru_cache(2)(self._track_shot)
        get_span = lru_cache(2)(lambda shot, span: get_planner(shot).plan_span(span))
        supplied_masks: dict[int, dict[int, np.ndarray]] = {}
        for prompt in self.request.prompts:
            if prompt.mask is not None:
                supplied_masks.setdefault(prompt.pts, {})[prompt.label] = np.packbits(prompt.mask)

        for start, stop in pairwise(timeline.chunk_edges):
            span_indices: dict[tuple[int, int], int] = {}
            spans: dict[int, SpanPlan] = {}
            frames: dict[int, FramePlan] = {}
            for index in range(max(start - 1, 0), min(stop + 1, len(timeline.frame_pts))):
                pts = timeline.frame_pts[index]
                shot_index = timeline.find_shot(pts)
                plan = get_planner(shot_index).plan_frame(timeline.times_seconds[index])
                key = shot_index, plan.span_index
                if key not in span_indices:
                    span_indices[key] = len(spans)
                    spans[len(spans)] = get_span(*key)
                plan.span_index = span_indices[key]
                memories = spans[plan.span_index].memories
                plan.objects = [each for each in plan.objects if each.track_box.label in memories]
                if pts in timeline.uniform_pts:
                    plan = FramePlan(span_index=plan.span_index, objects=[])
                plan.supplied_masks = supplied_masks.get(pts, {})
                frames[pts] = plan
            yield CSNetPlan(spans=spans, frames=frames)

    def _track_shot(self, shot_index: int) -> ShotPlanner:
        timeline, request = self.timeline, self.request
        prompts = [each for each in request.prompts if timeline.find_shot(each.pts) == shot_index]
        sample_slice = timeline.get_sample_slice(shot_index)
        samples = {sample.pts: sample for sample in timeline.samples[sample_slice]}
        if unsampled_pts := sorted({prompt.pts for prompt in prompts} - samples.keys()):
            for frame in request.read_frames(unsampled_pts):
                jpeg = encode_jpeg(read_stored_image(frame, self.config))
                samples[frame.pts] = Sample(frame.pts, frame.time_seconds, jpeg.__bytes__, None)
        shot = ShotFrames(
            [samples[pts] for pts in sorted(samples)],
            timeline.frame_shape,
            select_median_box(timeline.active_boxes[sample_slice]),
            self.context,
            self.backend,
            self.config,
            request.on_progress,
        )
        tracks: dict[int, ObjectTrack] = {}
        peak_probabilities: dict[int, float] = {}
        is_skipped = timeline.shot_start_pts[shot_index] in request.skipped_shot_pts
        is_automatic = request.prompt_mode == "correct" and not is_skipped
        if is_automatic and self.object_count > 1:
            tracks = track_instances(shot, self.object_count)
        elif is_automatic:
            track, peak_probabilities = discover_primary_object(shot)
            tracks = {1: fill_gaps(shot, track)} if track else {}
        if prompts:
            tracks = apply_prompts(shot, tracks, prompts, request)
        return ShotPlanner(shot, tracks, peak_probabilities)
