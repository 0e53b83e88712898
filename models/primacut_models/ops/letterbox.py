"""Letterbox and pillarbox detection, and access to the active area between the bars."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from primacut_models.ops.boxes import FULL_FRAME, Box
from primacut_models.ops.frames import Frame

MAX_BLACK_LEVEL = 14
# A bar ends in a straight edge; an object on a black background does not.
MIN_EDGE_NON_BLACK_FRACTION = 0.6
MIN_BAR_FRACTION = 0.02
DETECTION_SHAPE = (360, 640)


def detect_active_box(frame: Frame) -> Box:
    """Return the region of `frame` between its black bars."""
    return find_active_box(cv2.cvtColor(frame.to_rgb(DETECTION_SHAPE), cv2.COLOR_RGB2GRAY))


def find_active_box(gray: np.ndarray) -> Box:
    """Return the region between the black bars of a (height, width) uint8 image."""
    is_non_black = gray > MAX_BLACK_LEVEL
    top, bottom = _measure_bars(is_non_black)
    left, right = _measure_bars(Box(0, top, 1, bottom).crop(is_non_black).T)
    if right - left < 1 and bottom - top == 1:
        top, bottom = _measure_bars(Box(left, 0, right, 1).crop(is_non_black))
    return Box(left, top, right, bottom)


def select_median_box(boxes: Sequence[Box]) -> Box:
    """Return the box of median area, or the full frame if `boxes` is empty."""
    return sorted(boxes, key=lambda box: box.area)[len(boxes) // 2] if boxes else FULL_FRAME


@dataclass(frozen=True)
class ActiveArea:
    """The region `box` of `frame`."""

    frame: Frame
    box: Box

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width in display pixels."""
        rows, columns = self.box.to_slices(self.frame.shape)
        return rows.stop - rows.start, columns.stop - columns.start

    def to_rgb(self, pixel_count: float) -> np.ndarray:
        """Return uint8 RGB of about `pixel_count` pixels, or at full size if that is faster."""
        active_height, active_width = self.shape
        scale = (pixel_count / (active_height * active_width)) ** 0.5
        height, width = self.frame.shape
        if scale < self.frame.decoder_resize_threshold:
            height, width = max(round(height * scale), 1), max(round(width * scale), 1)
        return self.box.crop(self.frame.to_rgb((height, width)))


def _measure_bars(is_non_black: np.ndarray) -> tuple[float, float]:
    """Return the inner edges of the top and bottom bars, as fractions of the height."""
    fractions = is_non_black.view(np.uint8).sum(1, np.uint16) / is_non_black.shape[1]
    # Equal bars need a straight edge on one side only, since the other may adjoin a dark region.
    both = _measure_top_bar(np.maximum(fractions, fractions[::-1]))
    return both or _measure_top_bar(fractions), 1 - (both or _measure_top_bar(fractions[::-1]))


def _measure_top_bar(row_fractions: np.ndarray) -> float:
    bar_height = int(np.argmax(row_fractions > 0.01))
    has_straight_edge = row_fractions[bar_height:][:3].max() >= MIN_EDGE_NON_BLACK_FRACTION
    is_bar = has_straight_edge and bar_height >= MIN_BAR_FRACTION * len(row_fractions)
    return bar_height / len(row_fractions) if is_bar else 0.0
