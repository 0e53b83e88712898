"""Reading and writing the videos that benchmarks and tests run on."""

from collections.abc import Iterable, Iterator
from itertools import chain, cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np

from primacut_core.settings import Settings
from primacut_core.video.opening import open_path


def read_images(video: Path) -> Iterator[np.ndarray]:
    return (frame.to_rgb() for frame in open_path(video, Settings()).read_frames())


def write_h264(path: Path, images: Iterable[np.ndarray], *, rate: int = 24) -> Path:
    first = next(images := iter(images))
    options = {"crf": "20", "preset": "veryfast", "g": "60"}
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", rate=rate, options=dict(options))
        assert isinstance(stream, av.VideoStream)
        stream.cctx.height, stream.cctx.width = first.shape[:2]
        for image in chain([first], images):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image))))
        output.mux(stream.encode(None))
    return path


def loop_clips(
    path: Path, clips: Iterable[Path], *, size: tuple[int, int], frames: int, rate: int
) -> Path:
    """Concatenate and loop the clips, scaled to `size` (width, height)."""
    images = (image for clip in cycle(clips) for image in read_images(clip))
    scaled = (cv2.resize(image, size, interpolation=cv2.INTER_CUBIC) for image in images)
    return write_h264(path, islice(scaled, frames), rate=rate)


def repeat_video(path: Path, video: Path, times: int) -> Path:
    """Repeat `video` by stream copy."""
    with av.open(path, "w") as output:
        for repetition in range(times):
            with av.open(video) as source:
                template = source.streams.video[0]
                stream = (
                    output.streams.video[0]
                    if repetition
                    else output.add_stream_from_template(template)
                )
                for packet in source.demux(template):
                    if packet.pts is not None and packet.dts is not None:
                        shift = repetition * (template.duration or 0)
                        packet.pts, packet.dts, packet.stream = (
                            packet.pts + shift,
                            packet.dts + shift,
                            stream,
                        )
                        output.mux(packet)
    return path
