"""Reads a frame's pixels at a reduced size, straight from the decoder's planes if possible."""

from typing import Any

import cv2
import numpy as np

from primacut_models.ops.boxes import FULL_FRAME, Box
from primacut_models.ops.frames import Frame
from primacut_models.ops.resize import resize_image


def get_host_planes(frame: Frame) -> Any:
    """Return `frame.planes`, or None unless they are NumPy arrays."""
    planes = frame.planes
    return planes if planes is not None and isinstance(planes.y, np.ndarray) else None


def read_rgb_region(frame: Frame, region: Box, shape: tuple[int, int]) -> np.ndarray:
    """Return `region`, which starts at even pixel coordinates, as (*shape, 3) uint8."""
    if (planes := get_host_planes(frame)) is None:
        return resize_image(_convert_region(frame, region, shape), *shape)
    # Converting the colors last touches only the result's pixels, not the frame's.
    rows, columns = region.to_slices(frame.shape)
    chroma = tuple(slice(each.start // 2, (each.stop + 1) // 2) for each in (rows, columns))
    crops = planes.y[rows, columns], planes.u[chroma], planes.v[chroma]
    yuv = cv2.merge([resize_image(crop, *shape) for crop in crops])
    return cv2.transform(yuv, planes.yuv_to_rgb)


def read_luma_region(frame: Frame, region: Box, shape: tuple[int, int]) -> np.ndarray:
    """Return `region` as uint8 of `shape`, in the source's own range of levels."""
    if (planes := get_host_planes(frame)) is None:
        return cv2.cvtColor(read_rgb_region(frame, region, shape), cv2.COLOR_RGB2GRAY)
    return resize_image(region.crop(planes.y), *shape)


def _convert_region(frame: Frame, region: Box, shape: tuple[int, int]) -> np.ndarray:
    height, width = frame.shape
    scale = max(shape[0] / (region.height * height), shape[1] / (region.width * width))
    if region == FULL_FRAME and scale < frame.decoder_resize_threshold:
        return frame.to_rgb(shape)
    # At twice the resolution, rounding the region to pixels hardly moves it.
    if 2 * scale < frame.decoder_resize_threshold:
        height, width = round(2 * height * scale), round(2 * width * scale)
    return region.crop(frame.to_rgb((height, width)))
