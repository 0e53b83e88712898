"""`preview`: a small copy of the video above its tinted masks, which the web page combines."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from primacut_worker.exporters.context import ExportContext, MaskedFrame
from primacut_worker.exporters.encoding import H264, write_video
from primacut_worker.exporters.overlay import get_tint

MAX_SIDE_LENGTH = 854
PREVIEW_H264 = replace(H264, options={"crf": "23", "preset": "veryfast", "g": "30"})
LABEL_COLORS = np.array([(0, 0, 0), *map(get_tint, range(1, 256))], np.uint8)


def write_preview(context: ExportContext, path: Path) -> None:
    write_video(context, path, PREVIEW_H264, _render_preview)


def _render_preview(masked: MaskedFrame) -> np.ndarray:
    scale = min(MAX_SIDE_LENGTH / max(masked.labels.shape), 1)
    height, width = (max(round(side * scale / 2), 1) * 2 for side in masked.labels.shape)
    labels = cv2.resize(masked.labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    tinted_masks = LABEL_COLORS.take(labels.astype(np.intp), axis=0)
    return np.vstack([masked.frame.to_rgb((height, width)), tinted_masks])
