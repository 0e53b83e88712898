"""A frame from FFmpeg's decoder, converted to RGB on demand."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter
from PIL import Image

from primacut_core.video.alpha import composite_over_gray
from primacut_core.video.color import (
    BT709,
    ColorFormat,
    build_yuv_to_rgb,
    convert_to_bt709,
    convert_yuv48_to_rgb48,
)
from primacut_core.video.display import DisplayTransform
from primacut_core.video.source import DevicePlanes, YuvPlanes

PLANAR_FORMATS = ("yuv420p", "yuvj420p", "yuva420p")
REFORMATTERS_PER_THREAD = 6


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # A scaler is not thread-safe, and is rebuilt whenever its parameters change.
        self.get_reformatter: Callable[[object], VideoReformatter] = lru_cache(
            REFORMATTERS_PER_THREAD
        )(lambda _parameters: VideoReformatter())


_thread_state = _ThreadState()


@dataclass(frozen=True)
class RawImage:
    """A decoder's output. Its tags are copied, since PyAV alters them during each conversion."""

    frame: av.VideoFrame
    format_name: str
    color: ColorFormat
    is_interlaced: bool
    has_alpha_channel: bool
    conversion_lock: threading.Lock = field(default_factory=threading.Lock)
    """Two conversions at once would read each other's altered tags."""

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, display: DisplayTransform) -> Self:
        if display.crop and (frame.height, frame.width) == display.coded_shape:
            frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = display.crop
            frame.apply_cropping(unaligned=True)
        color, pixel_format = ColorFormat.from_frame(frame), frame.sw_format or frame.format
        if not pixel_format.is_rgb:
            frame.colorspace = color.matrix if color.has_swscale_matrix else BT709
        has_alpha = pixel_format.has_palette or any(
            component.is_alpha for component in pixel_format.components
        )
        return cls(frame, pixel_format.name, color, frame.interlaced_frame, has_alpha)


@dataclass(frozen=True)
class DecodedFrame:
    """Implements `source.Frame`."""

    image: RawImage
    display: DisplayTransform
    background_level: int
    pts: int
    duration_pts: int
    is_corrupt: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.display.shape

    @property
    def planes(self) -> YuvPlanes | DevicePlanes | None:
        if not self._is_plain or self._may_be_transparent:
            return None
        frame, matrix = self.image.frame, build_yuv_to_rgb(self.image.color)
        y, *chroma = frame.planes
        if frame.format.name == "cuda":
            return DevicePlanes(y, chroma[0], matrix)
        if self.image.format_name == "nv12":
            uv = _view_plane(chroma[0], channel_count=2)
            return YuvPlanes(_view_plane(y), uv[:, ::2], uv[:, 1::2], matrix)
        return YuvPlanes(_view_plane(y), _view_plane(chroma[0]), _view_plane(chroma[1]), matrix)

    @property
    def decoder_resize_threshold(self) -> float:
        # swscale has a much faster path for 4:2:0 frames that it need not scale.
        return 0.15 if self._is_plain else 0.5

    def to_rgb(self, shape: tuple[int, int] | None = None) -> np.ndarray:
        rgba = self.to_rgba(shape)
        if rgba is not None:
            return composite_over_gray(rgba, self.background_level)
        return self._orient(self._convert_color(shape))

    def to_rgba(self, shape: tuple[int, int] | None = None) -> np.ndarray | None:
        if not self._may_be_transparent:
            return None
        rgba = self._reformat(shape, "rgba")
        if rgba[..., 3].min() == 255:
            return None
        color = self.image.color
        if color.needs_linear_conversion or not color.has_swscale_matrix:
            rgba = np.dstack([self._convert_color(shape), rgba[..., 3]])
        return self._orient(rgba)

    @property
    def _is_plain(self) -> bool:
        image = self.image
        return (
            image.format_name in (*PLANAR_FORMATS, "nv12")
            and not (image.is_interlaced or image.color.needs_linear_conversion)
            and self.display.orientation is None
            and self.shape == (image.frame.height, image.frame.width)
        )

    @property
    def _may_be_transparent(self) -> bool:
        if self.image.format_name == "yuva420p":  # Browsers record an opaque alpha plane.
            return bool(_view_plane(self.image.frame.planes[3]).min() < 255)
        return self.image.has_alpha_channel

    def _convert_color(self, shape: tuple[int, int] | None) -> np.ndarray:
        color = self.image.color
        if not color.has_swscale_matrix:
            rgb48 = convert_yuv48_to_rgb48(self._reformat(shape, "yuv444p16le"), color)
            return convert_to_bt709(rgb48, color)
        if color.needs_linear_conversion:
            return convert_to_bt709(self._reformat(shape, "rgb48le"), color)
        return self._reformat(shape, "rgb24")

    def _reformat(self, shape: tuple[int, int] | None, format_name: str) -> np.ndarray:
        """(height, width, channels), scaled but not oriented. Downloads a device frame."""
        frame = self.image.frame
        height, width = shape or self.shape
        if self.display.swaps_axes:
            height, width = width, height
        parameters = self.image.format_name, frame.width, frame.height, format_name, width, height
        with self.image.conversion_lock:
            converted = _thread_state.get_reformatter(parameters).reformat(
                frame,
                width,
                height,
                format_name,
                interpolation="AREA" if width < frame.width else "BICUBIC",
                threads=1,
            )
        return converted.to_ndarray(channel_last=True)

    def _orient(self, image: np.ndarray) -> np.ndarray:
        if self.image.is_interlaced:
            image = _blend_fields(image)
        if self.display.orientation is not None:
            image = np.asarray(Image.fromarray(image).transpose(self.display.orientation))
        return image


def _view_plane(plane: VideoPlane, channel_count: int = 1) -> np.ndarray:
    """uint8 (height, width * channel_count), without the rows' padding."""
    stride = plane.line_size
    shape, offset = (
        (plane.height, plane.width * channel_count),
        (plane.height - 1) * max(-stride, 0),
    )
    return np.ndarray(shape, np.uint8, plane, offset, (stride, 1))


def _blend_fields(image: np.ndarray) -> np.ndarray:
    """Deinterlace with a vertical (1, 2, 1) filter."""
    blended = image.copy()
    sums = image[:-2].astype(np.uint16) + image[2:] + image[1:-1] + image[1:-1]
    blended[1:-1] = (sums + 2) >> 2
    return blended
