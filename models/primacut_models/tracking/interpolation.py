"""Box interpolation: from labeled tracks to a box for each object in each frame."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from primacut_models.ops.boxes import Box
from primacut_models.tracking.association import Track
from primacut_models.tracking.config import TrackingConfig

type BoxesBySample = dict[int, Box]


class TrackBox(NamedTuple):
    label: int
    box: Box
    is_detected: bool
    """False if the object may be absent, because an adjacent sampled frame has no detection."""


def build_sampled_boxes(
    labels: dict[Track, int], times_seconds: Sequence[float], config: TrackingConfig
) -> list[dict[int, TrackBox]]:
    """Return each sampled frame's boxes by label, with outliers replaced and short gaps filled."""
    boxes_by_label: dict[int, BoxesBySample] = defaultdict(dict)
    for track, label in labels.items():
        boxes = boxes_by_label[label]
        for index, detection in track.detections.items():
            boxes[index] = detection.box.union(boxes.get(index, detection.box))
    split_boxes = _split_merged_boxes(boxes_by_label, len(times_seconds), config)
    return complete_boxes(split_boxes, times_seconds, config)


def complete_boxes(
    boxes_by_label: dict[int, BoxesBySample], times_seconds: Sequence[float], config: TrackingConfig
) -> list[dict[int, TrackBox]]:
    """Replace outliers among each label's boxes, and fill short gaps between them."""
    sampled_boxes: list[dict[int, TrackBox]] = [{} for _ in times_seconds]
    for label, boxes in boxes_by_label.items():
        detected = _median_filter_boxes(boxes, config)
        for index, box in chain(
            _extrapolate_boxes(detected, times_seconds, config),
            _interpolate_gaps(detected, times_seconds, config),
        ):
            sampled_boxes[index][label] = TrackBox(label, box, is_detected=False)
        for index, box in detected.items():
            sampled_boxes[index][label] = TrackBox(label, box, is_detected=True)
    return sampled_boxes


def interpolate_boxes(
    time_seconds: float,
    times_seconds: Sequence[float],
    sampled_boxes: Sequence[dict[int, TrackBox]],
    config: TrackingConfig,
) -> list[TrackBox]:
    """Interpolate linearly between the two sampled frames that enclose `time_seconds`."""
    if not times_seconds:
        return []
    index = max(bisect_right(times_seconds, time_seconds) - 1, 0)
    if index + 1 == len(times_seconds) or time_seconds <= times_seconds[index]:
        return list(sampled_boxes[index].values())
    start_seconds, stop_seconds = times_seconds[index : index + 2]
    fraction = (time_seconds - start_seconds) / (stop_seconds - start_seconds)
    earlier, later = sampled_boxes[index : index + 2]
    interpolated = []
    for label in sorted(earlier | later):
        ends = [boxes[label] for boxes in (earlier, later) if label in boxes]
        box = ends[0].box.interpolate(ends[-1].box, fraction)
        if len(ends) == 1:  # The object enters or leaves along an unknown path.
            box = box.scale(config.transition_box_scale)
        elif config.acceleration_margin:
            nearby = range(max(index - 1, 0), min(index + 3, len(times_seconds)))
            path = {
                times_seconds[i]: sampled_boxes[i][label].box
                for i in nearby
                if label in sampled_boxes[i]
            }
            # A line departs most from a curved path halfway between two samples.
            seconds = (stop_seconds - start_seconds) * 4 * fraction * (1 - fraction)
            x, y = config.acceleration_margin * seconds * _measure_velocity_change(path)
            box = box.resize(box.width + 2 * x, box.height + 2 * y)
        is_detected = len(ends) == 2 and all(end.is_detected for end in ends)
        interpolated.append(TrackBox(label, box, is_detected))
    return interpolated


def compute_union_box(track_boxes: Sequence[TrackBox]) -> Box:
    return reduce(Box.union, (track_box.box for track_box in track_boxes))


def _measure_velocity_change(boxes_by_seconds: dict[float, Box]) -> np.ndarray:
    """Return the largest change in the velocity of the boxes' edges, along x and y, per second."""
    edges, times_seconds = np.array(list(boxes_by_seconds.values())), list(boxes_by_seconds)
    velocities = np.diff(edges, axis=0) / np.diff(times_seconds)[:, None]
    return np.abs(np.diff(velocities, axis=0)).max(0, initial=0).reshape(2, 2).mean(0)


def _median_filter_boxes(boxes: BoxesBySample, config: TrackingConfig) -> BoxesBySample:
    """Replace a box that briefly includes a neighboring object, or misses a part."""
    filtered = dict(boxes)
    for index, box in boxes.items():
        for radius in range(config.median_radius, 0, -1):
            window = [boxes.get(other) for other in range(index - radius, index + radius + 1)]
            if None not in window:
                median = Box(*np.median(np.array(window), 0).tolist())
                # Only outliers are replaced, because the median lags where the motion reverses.
                min_intersection = config.outlier_containment_fraction * median.area
                contains_median = box.intersection_area(median) >= min_intersection
                if contains_median or box.area < config.outlier_area_ratio * median.area:
                    filtered[index] = median
                break
    return filtered


def _extrapolate_boxes(
    boxes: BoxesBySample, times_seconds: Sequence[float], config: TrackingConfig
) -> Iterator[tuple[int, Box]]:
    """Hold the box of a track that ends inside the frame: the object was probably missed."""
    for index, box in boxes.items():
        if min(box.left, box.top, 1 - box.right, 1 - box.bottom) < config.frame_edge_margin:
            continue
        for step in (-1, 1):
            other = index + step
            while other not in boxes and 0 <= other < len(times_seconds):
                if abs(times_seconds[other] - times_seconds[index]) > config.extrapolation_seconds:
                    break
                yield other, box
                other += step


def _interpolate_gaps(
    boxes: BoxesBySample, times_seconds: Sequence[float], config: TrackingConfig
) -> Iterator[tuple[int, Box]]:
    for start, stop in pairwise(sorted(boxes)):
        gap_seconds = times_seconds[stop] - times_seconds[start]
        if gap_seconds <= config.max_gap_seconds:
            for index in range(start + 1, stop):
                fraction = (times_seconds[index] - times_seconds[start]) / gap_seconds
                yield index, boxes[start].interpolate(boxes[stop], fraction)


def _split_merged_boxes(
    boxes_by_label: dict[int, BoxesBySample], sample_count: int, config: TrackingConfig
) -> dict[int, BoxesBySample]:
    """Where two objects merge into one detection, keep each in its relative position within it."""
    result = {label: dict(boxes) for label, boxes in boxes_by_label.items()}
    indices = range(sample_count)
    for previous, index in chain(pairwise(indices), pairwise(indices[::-1])):
        for missing in result.values():
            if previous not in missing or index in missing:
                continue
            min_intersection = config.merge_containment_fraction * missing[previous].area
            for container in result.values():
                if previous not in container or index not in container:
                    continue
                merged = container[index]
                if merged.intersection_area(missing[previous]) >= min_intersection:
                    union = missing[previous].union(container[previous])
                    missing[index] = missing[previous].to_local(union).to_parent(merged)
                    container[index] = container[previous].to_local(union).to_parent(merged)
                    break
    return result
