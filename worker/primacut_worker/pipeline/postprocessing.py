"""Changes to a method's masks: source transparency, `keep_labels` and `dilation_pixels`."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from primacut_core.schemas.options import Options
from primacut_core.video.source import Frame
from primacut_models.methods.base import FrameResult, ObjectResult
from primacut_models.methods.results import measure_objects

# A source pixel with less alpha than this, of 255, is background.
MIN_FOREGROUND_ALPHA = 64


class Postprocessing(NamedTuple):
    keep_labels: tuple[int, ...] = ()
    """Empty keeps every label."""
    dilation_pixels: int = 0

    @classmethod
    def from_options(cls, options: Options) -> Self:
        return cls(tuple(options.keep_labels), options.dilation_pixels)

    def apply(self, result: FrameResult) -> FrameResult:
        if self.keep_labels:
            result = _filter_labels(result, self.keep_labels)
        if self.dilation_pixels and result.objects:
            transform = _dilate_objects if self.dilation_pixels > 0 else _erode_objects
            result = replace_labels(result, transform(result, abs(self.dilation_pixels)))
        return result


def find_visible_pixels(frame: Frame) -> np.ndarray | None:
    """Return (height, width) bool, or None if the frame is opaque."""
    rgba = frame.to_rgba()
    return None if rgba is None else rgba[..., 3] >= MIN_FOREGROUND_ALPHA


def clear_transparent_pixels(result: FrameResult, frame: Frame) -> FrameResult:
    if not result.objects or (is_visible := find_visible_pixels(frame)) is None:
        return result
    return replace_labels(result, result.labels * is_visible)


def replace_labels(result: FrameResult, labels: np.ndarray) -> FrameResult:
    """Measure the objects of `result` again in `labels`, and preserve their confidences."""
    confidences = {item.label: item.confidence for item in result.objects}
    objects = tuple(
        item._replace(confidence=confidences[item.label]) for item in measure_objects(labels, 0)
    )
    return result._replace(labels=labels, objects=objects)


def _filter_labels(result: FrameResult, keep_labels: tuple[int, ...]) -> FrameResult:
    objects = tuple(item for item in result.objects if item.label in keep_labels)
    lost_labels = tuple(label for label in result.lost_labels if label in keep_labels)
    if (objects, lost_labels) == (result.objects, result.lost_labels):
        return result
    lookup_table = np.zeros(256, np.uint8)
    lookup_table[list(keep_labels)] = keep_labels
    # The frame's confidence must not depend on the objects that were removed.
    confidence = min((item.confidence for item in objects), default=result.confidence)
    if lost_labels:
        confidence = min(confidence, result.confidence)
    labels = cv2.LUT(result.labels, lookup_table)
    return FrameResult(result.pts, labels, confidence, objects, lost_labels)


def _dilate_objects(result: FrameResult, radius: int) -> np.ndarray:
    """Give each background pixel within `radius` of an object the nearest object's label."""
    dilated = result.labels.copy()
    nearest_distance = np.full(dilated.shape, np.inf, np.float32)
    for item in result.objects:
        region = _get_region(item, radius)
        distance = _compute_distance_to_false(result.labels[region] != item.label)
        is_nearest = (distance <= radius) & (distance < nearest_distance[region])
        np.copyto(dilated[region], item.label, where=is_nearest)
        np.minimum(nearest_distance[region], distance, out=nearest_distance[region])
    return dilated


def _erode_objects(result: FrameResult, radius: int) -> np.ndarray:
    """Remove each object's pixels within `radius` of its boundary. The frame's edge is none."""
    eroded = np.zeros_like(result.labels)
    for item in result.objects:
        region = _get_region(item, 1)
        distance = _compute_distance_to_false(result.labels[region] == item.label)
        np.copyto(eroded[region], item.label, where=distance > radius)
    return eroded


def _get_region(item: ObjectResult, margin: int) -> tuple[slice, slice]:
    x, y, width, height = item.box
    return np.s_[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]


def _compute_distance_to_false(mask: np.ndarray) -> np.ndarray:
    """The exact Euclidean distance, whose cost does not depend on the radius."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
