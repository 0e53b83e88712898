"""The videos that speed is measured on: one shot, played forward and backward to a length."""

from itertools import chain, cycle, islice
from pathlib import Path

import cv2

from tests.support.video_io import read_images, write_h264

SIZES = {"480p": (854, 480), "1080p": (1920, 1080)}
# Development clips. The object covers about a twentieth of the frame in one, and a quarter in one.
CLIP_NAMES = {"small": "rollerblade", "large": "bus"}
FRAMES_PER_SECOND = 30


def prepare_video(clip: Path, size_name: str, frame_count: int, directory: Path) -> Path:
    """Return the clip as H.264 at this size and length, after encoding it if it is not there."""
    path = directory / f"{clip.stem}-{size_name}-{frame_count}.mp4"
    if not path.exists():
        size, interpolation = SIZES[size_name], cv2.INTER_CUBIC
        originals = islice(read_images(clip), frame_count)
        images = [cv2.resize(image, size, interpolation=interpolation) for image in originals]
        looped = islice(cycle(chain(images, images[-2:0:-1])), frame_count)
        directory.mkdir(parents=True, exist_ok=True)
        write_h264(path.with_suffix(".part.mp4"), looped, rate=FRAMES_PER_SECOND).rename(path)
    return path
