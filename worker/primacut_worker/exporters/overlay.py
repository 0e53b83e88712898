"""`overlay`: each object tinted and outlined."""

from pathlib import Path

import cv2
import numpy as np

from primacut_worker.exporters.context import ExportContext, MaskedFrame
from primacut_worker.exporters.encoding import H264, write_video
from primacut_worker.exporters.instances import find_instances

# All far from black, because the web page separates `preview`'s masks from black by brightness.
TINTS = ((255, 40, 110), (0, 200, 255), (255, 200, 0), (80, 255, 80), (170, 90, 255), (255, 120, 0))
TINT_ALPHA = 0.4


def write_overlay(context: ExportContext, path: Path) -> None:
    write_video(context, path, H264, _render_overlay)


def get_tint(label: int) -> tuple[int, int, int]:
    return TINTS[(label - 1) % len(TINTS)]


def _render_overlay(masked: MaskedFrame) -> np.ndarray:
    image = masked.image.copy()
    thickness = max(min(masked.labels.shape) // 360, 1)
    for instance in find_instances(masked.labels):
        left, top, width, height = instance.box
        tint, mask = get_tint(instance.label), instance.mask.astype(np.uint8)
        roi = image[top : top + height, left : left + width]
        blend_matrix = np.c_[np.eye(3) * (1 - TINT_ALPHA), np.multiply(tint, TINT_ALPHA)]
        cv2.copyTo(cv2.transform(roi, blend_matrix), mask, roi)
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(image, contours, -1, tint, thickness, offset=(left, top))
    return image
