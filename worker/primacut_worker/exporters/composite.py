"""`composite`: the object over a color, the blurred source, an image or a video."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageColor

from primacut_core.schemas.formats import BLUR_BACKGROUND
from primacut_worker.exporters.alpha import estimate_matte
from primacut_worker.exporters.backgrounds import BackgroundFrame, blur_background, loop_background
from primacut_worker.exporters.context import ExportContext, MaskedFrame
from primacut_worker.exporters.encoding import H264, write_video, write_video_frames


def write_composite(context: ExportContext, path: Path) -> None:
    shape = context.manifest.height, context.manifest.width
    if context.background_source is not None:
        times = (entry.time_seconds for entry in context.read_entries())
        backgrounds = loop_background(context.background_source, times, shape)
        renders = (partial(_render_over_frame, background) for background in backgrounds)
        write_video_frames(context, path, H264, renders)
    elif context.background == BLUR_BACKGROUND:
        write_video(context, path, H264, _render_over_blur)
    else:
        color = np.full((*shape, 3), ImageColor.getrgb(context.background), np.uint8)
        write_video(context, path, H264, partial(_render_over_image, color))


def _render_over_frame(background: BackgroundFrame, masked: MaskedFrame) -> np.ndarray:
    return _render_over_image(background.image, masked)


def _render_over_image(background: np.ndarray, masked: MaskedFrame) -> np.ndarray:
    alpha, foreground = estimate_matte(masked)
    return _blend_in_place(background.copy(), foreground, alpha)


def _render_over_blur(masked: MaskedFrame) -> np.ndarray:
    alpha, foreground = estimate_matte(masked)
    return _blend_in_place(blur_background(masked.image, masked.labels), foreground, alpha)


def _blend_in_place(image: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    left, top, width, height = cv2.boundingRect(alpha)
    if width:
        roi = np.s_[top : top + height, left : left + width]
        weight = alpha[roi] / np.float32(255)
        image[roi] = cv2.blendLinear(foreground[roi], image[roi], weight, 1 - weight)
    return image
