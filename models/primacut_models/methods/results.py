"""Construction of a `FrameResult` from a label map on the host."""

import cv2
import numpy as np

from primacut_models.methods.base import FrameResult, ObjectResult
from primacut_models.ops.frames import Frame


def measure_objects(labels: np.ndarray, confidence: float) -> tuple[ObjectResult, ...]:
    """Return each object of (height, width) uint8 `labels`, all with the same `confidence`."""
    left, top, width, height = cv2.boundingRect(labels)
    crop = labels[top : top + height, left : left + width]
    objects = []
    for label in range(1, int(crop.max(initial=0)) + 1):
        mask = (crop == label).view(np.uint8)
        if pixel_count := cv2.countNonZero(mask):
            x, y, width, height = cv2.boundingRect(mask)
            box = left + x, top + y, width, height
            objects.append(ObjectResult(label, pixel_count, box, confidence))
    return tuple(objects)


def build_frame_result(frame: Frame, labels: np.ndarray, confidence: float) -> FrameResult:
    return FrameResult(frame.pts, labels, confidence, measure_objects(labels, confidence))


def build_empty_result(frame: Frame) -> FrameResult:
    """Return the result for a frame in which no object is expected."""
    return FrameResult(frame.pts, np.zeros(frame.shape, np.uint8), 1.0, ())
