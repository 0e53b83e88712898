"""The backgrounds of `composite` that change with the frame."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import cycle

import cv2
import numpy as np

from primacut_core.video.source import Frame, Source

# The blur is computed at this length of the shorter side, so its strength is scale-invariant.
BLUR_SIDE_LENGTH = 135
BLUR_SIGMA_PIXELS = 2.5
# A background that fits in this many pixels is decoded once, not once for each loop.
MAX_CACHED_PIXEL_COUNT = 40_000_000


@dataclass(frozen=True)
class BackgroundFrame:
    frame: Frame
    shape: tuple[int, int]

    @cached_property
    def image(self) -> np.ndarray:
        """The (height, width, 3) RGB image, scaled to cover `shape` and cropped at its center."""
        height, width = self.shape
        frame_height, frame_width = self.frame.shape
        scale = max(height / frame_height, width / frame_width)
        # Downscale before the crop and upscale after it: no intermediate is larger than needed.
        downscale = min(scale, 1)
        image = self.frame.to_rgb((round(frame_height * downscale), round(frame_width * downscale)))
        crop_height, crop_width = (max(round(side * downscale / scale), 1) for side in self.shape)
        top, left = (image.shape[0] - crop_height) // 2, (image.shape[1] - crop_width) // 2
        cropped = image[top : top + crop_height, left : left + crop_width]
        return cv2.resize(cropped, (width, height), interpolation=cv2.INTER_CUBIC)


def loop_background(
    source: Source, times_seconds: Iterable[float], shape: tuple[int, int]
) -> Iterator[BackgroundFrame]:
    """Yield the frame that the looping `source` shows at each time, counted from the first."""
    frames = _loop_frames(source, shape)
    background, end_seconds = next(frames)
    start_seconds = None
    for seconds in times_seconds:
        start_seconds = seconds if start_seconds is None else start_seconds
        # The margin absorbs timestamps that a container rounded to the millisecond.
        while end_seconds <= seconds - start_seconds + 0.002:
            background, duration = next(frames)
            end_seconds += duration
        yield background


def _loop_frames(
    source: Source, shape: tuple[int, int]
) -> Iterator[tuple[BackgroundFrame, Fraction]]:
    """Yield the source's frames with their durations in seconds, endlessly."""
    pixel_count = source.info.width * source.info.height + shape[0] * shape[1]
    max_cached_count = max(MAX_CACHED_PIXEL_COUNT // pixel_count, 1)
    cache = []
    for frame_count, (frame, duration) in enumerate(_read_frames_with_durations(source), 1):
        cache.append(item := (BackgroundFrame(frame, shape), duration))
        if frame_count > max_cached_count:
            cache.clear()
        yield item
    yield from cycle(cache)
    while True:
        for frame, duration in _read_frames_with_durations(source):
            yield BackgroundFrame(frame, shape), duration


def _read_frames_with_durations(source: Source) -> Iterator[tuple[Frame, Fraction]]:
    frames = source.read_frames()
    frame = next(frames)
    for next_frame in frames:
        yield frame, (next_frame.pts - frame.pts) * source.time_base
        frame = next_frame
    yield frame, frame.duration_pts * source.time_base


def blur_background(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Blur a (height, width, 3) uint8 image, ignoring the pixels where `labels` is not 0.

    A plain blur would spread the objects' colors into a halo around them.
    """
    height, width = labels.shape
    # Subsample to four times the final size, which area averaging then reduces cheaply.
    scale = min(BLUR_SIDE_LENGTH / min(height, width), 1)
    size = round(width * scale), round(height * scale)
    sample_size = 4 * size[0], 4 * size[1]
    is_background = cv2.resize(labels, sample_size, interpolation=cv2.INTER_NEAREST) == 0
    samples = cv2.resize(image, sample_size, interpolation=cv2.INTER_NEAREST)
    small = cv2.resize(samples, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    coverage = cv2.resize(is_background.view(np.uint8) * 255, size, interpolation=cv2.INTER_AREA)
    # Erosion also excludes the edge pixels. The offset avoids dividing by 0 inside an object.
    weight = (cv2.erode(coverage, np.ones((3, 3), np.uint8)) == 255) + np.float32(1e-5)
    sigma = BLUR_SIGMA_PIXELS * min(size) / BLUR_SIDE_LENGTH
    sums = cv2.GaussianBlur(np.dstack([small * weight[..., None], weight]), (0, 0), sigma)
    blurred = cv2.convertScaleAbs(sums[..., :3] / sums[..., 3:])
    return cv2.resize(blurred, (width, height), interpolation=cv2.INTER_LINEAR)
