"""Shot boundary detection: cuts, cross-fades, and fades through a color. A flash is no boundary."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from primacut_models.ops.frames import OVERLAP_FRAME_COUNT, Frame
from primacut_models.ops.letterbox import MAX_BLACK_LEVEL
from primacut_models.ops.parallel import FrameThreadPool
from primacut_models.tracking.artifacts import ChunkAnalysis
from primacut_models.tracking.thumbnails import (
    FrameThumbnail,
    compute_compensated_difference,
    compute_difference,
    compute_histogram_distance,
    compute_texture_correlation,
    fit_blend,
)

# The frames after the current one that a decision may read. A chunk has no more than these.
LOOKAHEAD = OVERLAP_FRAME_COUNT


@dataclass(frozen=True)
class ShotDetectionConfig:
    """Differences are mean absolute differences in 8-bit levels."""

    min_cut_difference: float = 12.0
    min_compensated_difference: float = 9.0
    dark_brightness: float = 50.0
    """Below it, the two thresholds above fall in proportion, to 40% at the least."""
    min_cut_ratio: float = 2.0
    """A cut's difference, relative to that between the adjacent pairs of frames."""
    max_cut_correlation: float = 0.6
    """Above it, the texture is the same and only the lighting has changed."""
    max_flash_frame_count: int = 5
    max_flash_return_ratio: float = 0.6
    """The difference across a flash, relative to the difference at its edge."""

    max_scene_change_correlation: float = 0.3
    min_scene_change_histogram_distance: float = 0.08
    max_fade_contrast_ratio: float = 0.45
    min_background_difference: float = 4.0
    """A frame with a smaller median difference from a uniform color has it as its background."""

    cross_fade_radii: tuple[int, ...] = (3, 4, 6, 9, 12, 18, 24)
    max_sharpness_ratio: float = 1.1
    """Relative to an even blend of unrelated frames. A frame that is no blend has about 1.41."""
    blend_contrast_range: tuple[float, float] = (0.58, 0.92)
    """Relative to the mean of both ends. An even blend has about 0.71; haze has less."""
    min_cross_fade_contrast_ratio: float = 0.3
    max_blend_residual: float = 0.45
    max_blend_imbalance: float = 0.15


class ShotFrame(NamedTuple):
    frame: Frame
    shot_index: int
    """Counts the shots of one scan, not those of the video."""


class ShotScanner:
    """One pass over a chunk. Iteration yields the frames that are not uniform, with their shots."""

    def __init__(self, frames: Iterable[Frame], threads: FrameThreadPool) -> None:
        self._analysis = ChunkAnalysis(
            frame_pts=[], frame_times_seconds=[], shot_start_pts=[], uniform_pts=[]
        )
        self._frames = self._scan_frames(frames, threads)

    def __iter__(self) -> Iterator[ShotFrame]:
        return self._frames

    def finish(self) -> ChunkAnalysis:
        """Scan the remaining frames, and return the chunk's timestamps and shot boundaries."""
        for _ in self._frames:
            pass
        return self._analysis

    def _scan_frames(
        self, frames: Iterable[Frame], threads: FrameThreadPool
    ) -> Iterator[ShotFrame]:
        analysis, shot_index = self._analysis, 0
        detector = BoundaryDetector(ShotDetectionConfig())
        pending: deque[tuple[Frame, FrameThumbnail] | None] = deque()
        items = threads.map_in_groups(
            lambda frame: (frame, FrameThumbnail.from_frame(frame)), frames
        )
        for item in chain(items, repeat(None, LOOKAHEAD)):
            pending.append(item)
            is_boundary = detector.advance(item[1] if item else None)
            if len(pending) <= LOOKAHEAD or (current := pending.popleft()) is None:
                continue
            frame, thumbnail = current
            shot_index += is_boundary
            if not frame.is_overlap:
                analysis.frame_pts.append(frame.pts)
                analysis.frame_times_seconds.append(frame.time_seconds)
                analysis.shot_start_pts += [frame.pts] * is_boundary
                analysis.uniform_pts += [frame.pts] * thumbnail.is_uniform
            if not thumbnail.is_uniform:
                yield ShotFrame(frame, shot_index)


class BoundaryDetector:
    """Decides on the frame that is `LOOKAHEAD` behind the newest. Offsets are relative to it."""

    def __init__(self, config: ShotDetectionConfig) -> None:
        self._config = config
        self._history_length = 2 * max(config.cross_fade_radii) + 1
        self._thumbnails: dict[int, FrameThumbnail] = {}
        self._differences: dict[int, float] = {}
        """Between each frame and its predecessor."""
        self._index = -LOOKAHEAD - 1
        self._last_boundary = -math.inf
        self._last_content: FrameThumbnail | None = None
        """The frame `LOOKAHEAD` before the current run of uniform frames."""

    def advance(self, newest: FrameThumbnail | None) -> bool:
        """Take the next frame, or None after the last; return whether a shot starts at offset 0."""
        self._index += 1
        newest_index = self._index + LOOKAHEAD
        if newest:
            self._thumbnails[newest_index] = newest
            if preceding := self._get(LOOKAHEAD - 1):
                self._differences[newest_index] = compute_difference(preceding, newest)
        self._thumbnails.pop(newest_index - self._history_length, None)
        self._differences.pop(newest_index - self._history_length, None)

        previous, current = self._get(-1), self._get(0)
        if previous is None or current is None:
            return False
        if current.is_uniform:
            if not previous.is_uniform:
                self._last_content = self._get(-LOOKAHEAD) or previous
            return False
        if previous.is_uniform:
            is_boundary = self._is_change_after_uniform_frames(previous, current)
        else:
            is_boundary = (
                self._is_cut(previous, current)
                or self._is_fade_midpoint(current)
                or any(map(self._is_cross_fade, self._config.cross_fade_radii))
            )
        if is_boundary:
            self._last_boundary = self._index
        return is_boundary

    def _is_cut(self, previous: FrameThumbnail, current: FrameThumbnail) -> bool:
        config, difference = self._config, self._differences[self._index]
        brightness = max(previous.brightness, current.brightness)
        scale = min(max(brightness / config.dark_brightness, 0.4), 1.0)
        if difference < scale * config.min_cut_difference:
            return False
        # The largest is ignored, since it may be another cut.
        adjacent = sorted(self._differences.get(self._index + i, 0) for i in (-2, -1, 1, 2, 3))
        if difference < config.min_cut_ratio * adjacent[-2]:
            return False
        lengths = range(1, config.max_flash_frame_count + 1)
        for first, last in chain.from_iterable(((-1, n), (-1 - n, 0)) for n in lengths):
            before, after = self._get(first), self._get(last)
            max_difference = config.max_flash_return_ratio * difference
            if before and after and compute_difference(before, after) < max_difference:
                return False
        return (
            compute_compensated_difference(current, previous)
            >= scale * config.min_compensated_difference
            and compute_texture_correlation(current, previous) < config.max_cut_correlation
        )

    def _is_change_after_uniform_frames(
        self, uniform: FrameThumbnail, current: FrameThumbnail
    ) -> bool:
        offsets = range(-2, -2 - self._config.max_flash_frame_count, -1)
        recent = [item for item in map(self._get, offsets) if item and not item.is_uniform]
        if recent:
            # The frames next to a fade's midpoint have too little contrast to be compared.
            before = max(recent, key=lambda item: item.contrast)
            after = max(self._list_thumbnails(0, LOOKAHEAD), key=lambda item: item.contrast)
            return self._is_scene_change(before, after)
        if uniform.brightness <= 2 * MAX_BLACK_LEVEL:
            return True
        # An object that leaves a plain background and returns stays in its shot.
        return any(
            np.median(np.abs(item.gray - uniform.gray.mean()))
            > self._config.min_background_difference
            for item in (self._last_content, self._get(LOOKAHEAD) or current)
            if item
        )

    def _is_fade_midpoint(self, current: FrameThumbnail) -> bool:
        """Detect a fade through a color that is too fast to have a uniform frame."""
        before, after = self._get(-LOOKAHEAD), self._get(LOOKAHEAD)
        if not before or not after or self._last_boundary > self._index - LOOKAHEAD:
            return False
        max_contrast = self._config.max_fade_contrast_ratio * min(before.contrast, after.contrast)
        if current.contrast > max_contrast:
            return False
        window = self._list_thumbnails(-LOOKAHEAD, LOOKAHEAD)
        if any(item.is_uniform or item.contrast < current.contrast for item in window):
            return False
        # A flash has the same scene directly before and after it.
        correlation = compute_texture_correlation(window[LOOKAHEAD - 3], window[LOOKAHEAD + 3])
        is_related = correlation > self._config.max_scene_change_correlation
        return not is_related and self._is_scene_change(before, after)

    def _is_cross_fade(self, radius: int) -> bool:
        """A blend of two unrelated frames has less sharpness and contrast than their average."""
        config, stop = self._config, min(radius, LOOKAHEAD)
        start = stop - 2 * radius
        first, middle, last = self._get(start), self._get(stop - radius), self._get(stop)
        if not (first and middle and last) or self._index + start <= self._last_boundary:
            return False
        blend_sharpness = math.hypot(first.sharpness, last.sharpness) / 2
        if middle.sharpness >= config.max_sharpness_ratio * blend_sharpness:
            return False
        min_ratio, max_ratio = config.blend_contrast_range
        if not min_ratio < 2 * middle.contrast / (first.contrast + last.contrast) < max_ratio:
            return False
        # Near a fade through a color, the boundary is that fade's midpoint.
        min_contrast = config.min_cross_fade_contrast_ratio * max(first.contrast, last.contrast)
        window = self._list_thumbnails(start, LOOKAHEAD)
        if any(item.is_uniform or item.contrast < min_contrast for item in window):
            return False
        weight, residual = fit_blend(first, middle, last)
        return (
            abs(weight - 0.5) <= config.max_blend_imbalance
            and residual <= config.max_blend_residual
            and self._is_scene_change(first, last)
        )

    def _is_scene_change(self, before: FrameThumbnail, after: FrameThumbnail) -> bool:
        config = self._config
        return (
            compute_histogram_distance(before, after) >= config.min_scene_change_histogram_distance
            and compute_texture_correlation(before, after) <= config.max_scene_change_correlation
        )

    def _get(self, offset: int) -> FrameThumbnail | None:
        return self._thumbnails.get(self._index + offset)

    def _list_thumbnails(self, first_offset: int, last_offset: int) -> list[FrameThumbnail]:
        return list(filter(None, map(self._get, range(first_offset, last_offset + 1))))
