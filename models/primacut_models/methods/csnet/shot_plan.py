"""From a shot's tracks to what each of its frames needs: boxes, and a memory of each object."""

import math
from bisect import bisect_left, bisect_right

import cv2
import numpy as np

from primacut_models.methods.csnet.artifacts import FramePlan, PlannedObject, SpanPlan
from primacut_models.methods.csnet.memory import build_memory
from primacut_models.methods.csnet.shot_frames import ObjectTrack, ShotFrames, stack_entries
from primacut_models.ops.box_masks import BoxMask
from primacut_models.tracking.interpolation import TrackBox, complete_boxes, interpolate_boxes

# The confidence of an empty frame while an object is lost.
LOST_CONFIDENCE = 0.3
# An object that is last seen this large did not leave through the edge that it touches.
MAX_EXIT_AREA = 0.3


class ShotPlanner:
    def __init__(
        self,
        shot: ShotFrames,
        tracks: dict[int, ObjectTrack],
        peak_probabilities: dict[int, float],
    ) -> None:
        """`peak_probabilities`, by sample index, qualify the frames of a shot with no track."""
        self._shot, self._peak_probabilities = shot, peak_probabilities
        self._tracks = {label: track for label, track in tracks.items() if track}
        self._indices = {label: sorted(track) for label, track in self._tracks.items()}
        self._times_seconds = [sample.time_seconds for sample in shot.samples]
        boxes = {
            label: {index: tracked.mask.box for index, tracked in track.items()}
            for label, track in self._tracks.items()
        }
        self._boxes = complete_boxes(boxes, self._times_seconds, shot.config.tracking)
        # By label: rows of the time, the area and the saliency fraction of its masks.
        self._series = {
            label: np.transpose(
                [
                    (self._times_seconds[index], tracked.mask.area, tracked.saliency_fraction)
                    for index, tracked in sorted(track.items())
                ]
            ).copy()
            for label, track in self._tracks.items()
        }
        start, stop = (self._times_seconds or [0.0])[0], (self._times_seconds or [0.0])[-1]
        span_count = max(round((stop - start) / shot.config.memory_seconds), 1)
        self._span_starts = np.linspace(start, stop, span_count, endpoint=False).tolist()

    @property
    def span_count(self) -> int:
        return len(self._span_starts)

    def plan_frame(self, time_seconds: float) -> FramePlan:
        """Return a frame's plan, with `span_index` counted within the shot."""
        tracking = self._shot.config.tracking
        boxes = interpolate_boxes(time_seconds, self._times_seconds, self._boxes, tracking)
        objects = [self._plan_object(box, time_seconds) for box in sorted(boxes)]
        index = max(bisect_right(self._times_seconds, time_seconds) - 1, 0)
        lost_labels = tuple(label for label in self._tracks if self._is_lost(label, index))
        peak = 0.0 if self._tracks else self._peak_probabilities.get(index, 0.0)
        return FramePlan(
            span_index=max(bisect_right(self._span_starts, time_seconds) - 1, 0),
            objects=objects,
            lost_labels=lost_labels,
            empty_confidence=LOST_CONFIDENCE if lost_labels else 1 - peak,
        )

    def plan_span(self, span_index: int) -> SpanPlan:
        """Build the memories of the objects that can have a box in this span."""
        tracking = self._shot.config.tracking
        start, stop = [*self._span_starts, math.inf][span_index : span_index + 2]
        # A box is interpolated up to this far from a mask.
        reach = max(tracking.max_gap_seconds, tracking.extrapolation_seconds)
        first = max(bisect_left(self._times_seconds, start - reach) - 1, 0)
        last = bisect_right(self._times_seconds, stop + reach)
        memories = {}
        for label, indices in self._indices.items():
            nearby = indices[bisect_left(indices, first) : bisect_right(indices, last)]
            if nearby and (entries := build_memory(self._shot, self._tracks[label], nearby)):
                memories[label] = stack_entries(entries, np.float16)
        return SpanPlan(active_box=self._shot.active_box, memories=memories)

    def _plan_object(self, box: TrackBox, time_seconds: float) -> PlannedObject:
        times_seconds, *series = self._series[box.label]
        area, fraction = (float(np.interp(time_seconds, times_seconds, each)) for each in series)
        prior = self._interpolate_mask(box, time_seconds) if len(self._tracks) > 1 else None
        return PlannedObject(box, area, fraction, prior)

    def _interpolate_mask(self, track_box: TrackBox, time_seconds: float) -> BoxMask:
        track, indices = self._tracks[track_box.label], self._indices[track_box.label]
        times_seconds = self._series[track_box.label][0]
        start = max(bisect_right(times_seconds, time_seconds) - 1, 0)
        ends = times_seconds[start : start + 2]
        position = start + float(np.interp(time_seconds, ends, range(len(ends))))
        earlier, later = (track[indices[f(position)]].mask for f in (math.floor, math.ceil))
        fraction = position % 1
        cells = cv2.addWeighted(earlier.cells, 1 - fraction, later.cells, fraction, 0)
        return BoxMask(earlier.box.interpolate(later.box, fraction), cv2.blur(cells, (9, 9)))

    def _is_lost(self, label: int, index: int) -> bool:
        """Whether the object has no mask just after this sample, though it never left the frame."""
        track, indices = self._tracks[label], self._indices[label]
        position = bisect_right(indices, index)
        next_index = min(index + 1, len(self._times_seconds) - 1)
        if not position or (index in track and next_index in track):
            return False
        mask = track[indices[position - 1]].mask
        box = mask.box.to_local(self._shot.active_box)
        edge_distance = min(box.left, box.top, 1 - box.right, 1 - box.bottom)
        is_at_edge = edge_distance < self._shot.config.tracking.frame_edge_margin
        return not is_at_edge or mask.area > MAX_EXIT_AREA
