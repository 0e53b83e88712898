"""Shot boundaries in synthetic frame sequences, with no decoder and no network."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import pytest

from primacut_core.schemas.options import Options
from primacut_core.settings import Settings
from primacut_core.video.opening import open_path
from primacut_models.ops.parallel import FrameThreadPool
from primacut_models.tracking.sampling import sample_frames
from primacut_models.tracking.shot_detection import ShotScanner
from primacut_worker.layout import build_chunk_layout

THREADS = FrameThreadPool(1)
BLACK, WHITE = (np.full((72, 128, 3), level, np.uint8) for level in (0, 255))


@dataclass
class ArrayFrame:
    image: np.ndarray
    pts: int
    is_overlap: bool = False
    planes = None

    @property
    def time_seconds(self):
        return self.pts / 24

    def to_rgb(self, shape):
        return cv2.resize(self.image, shape[::-1], interpolation=cv2.INTER_AREA)


@cache
def render_scene(seed):
    rng = np.random.default_rng(seed)
    octaves = (rng.normal(0, 22, (72 // size, 1024 // size, 3)) for size in (24, 8, 3))
    image = rng.uniform(80, 160, 3) + sum(cv2.resize(item, (1024, 72)) for item in octaves)
    return image.clip(0, 255).astype(np.uint8)


def render_pan(seed, frame_count=30, speed=1):
    return [render_scene(seed)[:, speed * index :][:, :128] for index in range(frame_count)]


def blend(first, second, weight):
    return cv2.addWeighted(first, 1 - weight, second, weight, 0)


def render_cross_fade(frame_count):
    """The fade starts at frame 20."""
    old, new = render_pan(0, 40 + frame_count), render_pan(1, 40 + frame_count)
    weights = np.clip((np.arange(len(old)) - 19) / (frame_count + 1), 0, 1)
    return list(map(blend, old, new, weights, strict=True))


def render_fade(color, ramp_length, hold_length):
    """The color is reached at frame 30."""
    weights = np.clip(1 - np.arange(1, 31) / (ramp_length + 1), 0, 1)
    old = [blend(image, color, w) for image, w in zip(render_pan(0), weights[::-1], strict=True)]
    new = [blend(image, color, w) for image, w in zip(render_pan(1), weights, strict=True)]
    return old + [color] * hold_length + new


def build_frames(images):
    return [ArrayFrame(image, pts) for pts, image in enumerate(images)]


def detect_boundaries(images):
    return ShotScanner(build_frames(images), THREADS).finish().shot_start_pts


def add_letterbox(image):
    return np.pad(image, ((0, 0), (128, 128), (0, 0)))


@pytest.mark.parametrize(
    "transform",
    [lambda image: image, add_letterbox, lambda image: image // 5],
    ids=["plain", "pillarboxed", "dark"],
)
def test_cuts_are_detected_at_their_first_frames(transform):
    images = render_pan(0, 10) + render_pan(1, 3) + render_pan(2, 10)
    assert detect_boundaries(map(transform, images)) == [10, 13]


@pytest.mark.parametrize("frame_count", [1, 2, 5])
@pytest.mark.parametrize(("gain", "offset"), [(1, 80), (2, 40), (1, 255), (0, 0)])
def test_flash_is_not_a_boundary(frame_count, gain, offset):
    images = render_pan(0)
    for index in range(12, 12 + frame_count):
        images[index] = cv2.convertScaleAbs(images[index], alpha=gain, beta=offset)
    assert detect_boundaries(images) == []


def test_lighting_change_is_not_a_boundary():
    images = render_pan(0)
    assert detect_boundaries(images[:15] + [image // 2 for image in images[15:]]) == []


def test_camera_motion_is_not_a_boundary():
    images = render_pan(0, 40)
    assert detect_boundaries(images[:15] + images[20:]) == []
    assert detect_boundaries(render_pan(0, 40, speed=20)) == []


@pytest.mark.parametrize("frame_count", [4, 8, 16, 30])
def test_cross_fade_gives_one_boundary_within_the_fade(frame_count):
    (boundary,) = detect_boundaries(render_cross_fade(frame_count))
    assert 20 <= boundary <= 20 + frame_count


@pytest.mark.parametrize("color", [BLACK, WHITE], ids=["black", "white"])
@pytest.mark.parametrize(("ramp_length", "hold_length"), [(4, 0), (4, 1), (12, 3), (20, 30)])
def test_fade_through_a_color_gives_one_boundary(color, ramp_length, hold_length):
    (boundary,) = detect_boundaries(render_fade(color, ramp_length, hold_length))
    assert abs(boundary - 30 - hold_length) <= 2


def test_object_that_leaves_a_plain_background_and_returns_stays_in_its_shot():
    positions = [*range(100, 150, 4), *[200] * 12, *range(150, 100, -4)]
    images = [cv2.circle(WHITE.copy(), (x, 36), 12, (200, 0, 0), -1) for x in positions]
    assert detect_boundaries(images) == []


@pytest.mark.parametrize("chunk_start", [10, 14, 15, 16, 20])
def test_cut_near_a_chunk_boundary_is_reported_once(chunk_start):
    images = render_pan(0, 15) + render_pan(1, 15)
    boundaries = []
    for chunk in range(chunk_start), range(chunk_start, 30):
        indices = range(max(chunk.start - 6, 0), min(chunk.stop + 6, 30))
        frames = [ArrayFrame(images[index], index, index not in chunk) for index in indices]
        analysis = ShotScanner(frames, THREADS).finish()
        assert analysis.frame_pts == list(chunk)
        boundaries += analysis.shot_start_pts
    assert boundaries == [15]


def test_sampling_takes_regular_frames_and_shot_ends_but_no_uniform_frame():
    scanner = ShotScanner(build_frames(render_pan(0, 15) + render_pan(1, 8) + [BLACK]), THREADS)
    samples = [window.current for window in sample_frames(scanner, 0.24)]
    assert [(item.frame.pts, item.shot_index) for item in samples] == [
        *((pts, 0) for pts in (0, 6, 12, 14)),
        *((pts, 1) for pts in (15, 18, 22)),
    ]
    assert scanner.finish().uniform_pts == [23]


@pytest.mark.parametrize(
    ("name", "expected_ranges"),
    [
        ("flash-bus", []),
        ("crossfade-bus-skater", [range(20, 28)]),
        ("whitefade-bus-skater", [range(23, 28)]),
    ],
)
def test_encoded_transitions(data, name, expected_ranges):
    source = open_path(data / f"cases/{name}.mp4", Settings())
    frames = build_chunk_layout(source, Options()).read_chunk(source, 0)
    analysis = ShotScanner(frames, THREADS).finish()
    for pts, expected in zip(analysis.shot_start_pts, expected_ranges, strict=True):
        assert analysis.frame_pts.index(pts) in expected
