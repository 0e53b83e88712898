"""The track stage of tracking by detection: joins the chunks' analyses into a plan for each."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from primacut_models.ops.boxes import Box
from primacut_models.ops.frames import OVERLAP_FRAME_COUNT, Frame
from primacut_models.ops.letterbox import ActiveArea, select_median_box
from primacut_models.tracking.artifacts import Artifact, list_shot_starts
from primacut_models.tracking.association import associate_detections
from primacut_models.tracking.config import TrackingConfig
from primacut_models.tracking.detections import DetectionAnalysis, SampledFrame, normalize_embedding
from primacut_models.tracking.interpolation import TrackBox, build_sampled_boxes, interpolate_boxes
from primacut_models.tracking.selection import select_primary_tracks


class FramePlan(Artifact):
    shot_index: int
    track_boxes: list[TrackBox]
    """In the coordinates of the shot's active area."""
    needs_inference: bool
    """False if the frame may take its scores from its neighbors."""
    is_uniform: bool


class ShotPlan(Artifact):
    active_box: Box
    embeddings: dict[int, np.ndarray]
    """By label: (channels,) of unit length."""


class PlannedFrame(NamedTuple):
    frame: Frame
    plan: FramePlan
    shot: ShotPlan

    @property
    def active_area(self) -> ActiveArea:
        return ActiveArea(self.frame, self.shot.active_box)


class ChunkPlan(Artifact):
    shots: dict[int, ShotPlan]
    """By shot index."""
    frames: dict[int, FramePlan]
    """By `pts`, overlap frames included."""

    def attach_plan(self, frame: Frame) -> PlannedFrame:
        plan = self.frames[frame.pts]
        return PlannedFrame(frame, plan, self.shots[plan.shot_index])


class ShotTracks:
    """The primary objects of one shot."""

    def __init__(
        self,
        frames: Sequence[SampledFrame],
        object_count: int,
        config: TrackingConfig,
        on_progress: Callable[[], object],
    ) -> None:
        def report_frames() -> Iterator[SampledFrame]:
            for frame in frames:
                on_progress()
                yield frame

        self._config = config
        self._times_seconds = [frame.time_seconds for frame in frames]
        tracks = associate_detections(report_frames(), config)
        labels = select_primary_tracks(tracks, self._times_seconds, object_count, config)
        self._sampled_boxes = build_sampled_boxes(labels, self._times_seconds, config)
        sums: dict[int, np.ndarray] = {}
        for track, label in labels.items():
            sums[label] = sums.get(label, 0) + track.saliency * track.embedding
        self.plan = ShotPlan(
            active_box=select_median_box([frame.active_box for frame in frames]),
            embeddings={label: normalize_embedding(total) for label, total in sums.items()},
        )

    def get_boxes(self, time_seconds: float) -> list[TrackBox]:
        """Return the boxes at this time, in the coordinates of the active area."""
        boxes = interpolate_boxes(
            time_seconds, self._times_seconds, self._sampled_boxes, self._config
        )
        local = (item._replace(box=item.box.to_local(self.plan.active_box)) for item in boxes)
        return [item for item in local if item.box.area > 0]


def build_chunk_plans(
    analyses: Iterable[DetectionAnalysis],
    object_count: int,
    config: TrackingConfig,
    on_progress: Callable[[], object],
    *,
    inference_stride: int = 1,
) -> Iterator[ChunkPlan]:
    """Yield one plan for each analysis.

    `inference_stride` sets `needs_inference` on every nth frame of a shot. It is also set on the
    shot's last frame, and wherever an object may be absent.
    """
    chunks = list(analyses)  # Detections are small.
    all_pts = [pts for chunk in chunks for pts in chunk.frame_pts]
    times_seconds = [time for chunk in chunks for time in chunk.frame_times_seconds]
    uniform_pts = {pts for chunk in chunks for pts in chunk.uniform_pts}
    samples = [frame for chunk in chunks for frame in chunk.sampled_frames]
    start_pts = list_shot_starts(chunks)
    shot_edges = [*(bisect_left(all_pts, pts) for pts in start_pts), len(all_pts)]
    sample_edges = [bisect_left(samples, pts, key=lambda frame: frame.pts) for pts in start_pts]
    shots = [
        ShotTracks(samples[start:stop], object_count, config, on_progress)
        for start, stop in pairwise([*sample_edges, len(samples)])
    ]

    def plan_frame(index: int) -> FramePlan:
        shot_index = bisect_right(shot_edges, index) - 1
        is_uniform = all_pts[index] in uniform_pts
        boxes = [] if is_uniform else shots[shot_index].get_boxes(times_seconds[index])
        needs_inference = (
            (index - shot_edges[shot_index]) % inference_stride == 0
            or index + 1 == shot_edges[shot_index + 1]
            or not all(box.is_detected for box in boxes)
        )
        return FramePlan(
            shot_index=shot_index,
            track_boxes=boxes,
            needs_inference=needs_inference,
            is_uniform=is_uniform,
        )

    stop = 0
    for chunk in chunks:
        start, stop = stop, stop + len(chunk.frame_pts)
        indices = range(len(all_pts))[
            max(start - OVERLAP_FRAME_COUNT, 0) : stop + OVERLAP_FRAME_COUNT
        ]
        frames = {all_pts[index]: plan_frame(index) for index in indices}
        shot_plans = {plan.shot_index: shots[plan.shot_index].plan for plan in frames.values()}
        yield ChunkPlan(shots=shot_plans, frames=frames)
