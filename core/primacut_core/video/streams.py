"""Choosing a container's main video stream, and reading its metadata."""

import re
from fractions import Fraction

import av
from av.container import InputContainer
from av.stream import Disposition

from primacut_core.errors import VideoError

IMAGE_CODECS = ("mjpeg", "png", "bmp", "webp", "tiff")
# These state no duration, and FFmpeg's estimate is wrong for concatenated segments.
DISCONTINUOUS_FORMATS = ("mpegts", "mpeg")
MIN_DURATION_RATIO = 1 / 2
MIN_AREA_RATIO = 1 / 3
TIMECODE = re.compile(r"\d\d:\d\d:\d\d[:;.]\d{2,3}")


def get_format_name(container: InputContainer) -> str:
    return container.format.name.split(",")[0]


def get_tag(metadata: dict[str, str], key: str) -> str | None:
    return next((value for name, value in metadata.items() if name.lower() == key), None)


def select_video_stream(container: InputContainer) -> av.VideoStream:
    """The main stream: not cover art, a poster, a thumbnail track or a tile."""
    excluded = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & excluded]
    if not streams:
        contents = "audio but no video" if container.streams.audio else "no video"
        raise VideoError("no_video_stream", f"the file contains {contents}")
    streams = [stream for stream in streams if stream.frames != 1] or streams
    if any(stream.disposition & Disposition.dependent and stream.frames == 1 for stream in streams):
        raise VideoError(
            "unsupported_codec", "tiled HEIC images are not supported; convert it to JPEG or PNG"
        )
    durations = [get_stream_seconds(stream) for stream in streams]
    if None in durations:
        streams = [stream for stream in streams if stream.name not in IMAGE_CODECS] or streams
    else:
        min_seconds = MIN_DURATION_RATIO * max(seconds or 0 for seconds in durations)
        streams = [stream for stream in streams if (get_stream_seconds(stream) or 0) >= min_seconds]
    min_area = MIN_AREA_RATIO * max(map(_get_area, streams))
    stream = max(
        (stream for stream in streams if _get_area(stream) >= min_area),
        key=lambda stream: (bool(stream.disposition & Disposition.default), _get_area(stream)),
    )
    if stream.cctx is None:
        raise VideoError("unsupported_codec", "there is no decoder for the video's codec")
    return stream


def _get_area(stream: av.VideoStream) -> int:
    return stream.cctx.width * stream.cctx.height if stream.cctx else 0


def get_stream_seconds(stream: av.VideoStream) -> float | None:
    """The stream's own duration. Matroska muxers write it as a tag."""
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])
    return float(stream.time_base * stream.duration) if stream.duration else None


def get_stated_seconds(container: InputContainer, stream: av.VideoStream) -> float | None:
    """The duration, unless FFmpeg could only estimate it."""
    if (
        get_format_name(container) in DISCONTINUOUS_FORMATS
        or container.duration_estimation_method == "bitrate"
    ):
        return None
    if stream.duration:
        return float(stream.time_base * stream.duration)
    return container.duration / av.time_base if container.duration else None


def get_frame_rate(stream: av.VideoStream) -> Fraction | None:
    """The nominal rate if the average agrees with it, else the average."""
    average, nominal = (
        Fraction(rate * 1) if rate else None for rate in (stream.average_rate, stream.guessed_rate)
    )
    if average and nominal:
        return nominal if abs(nominal / average - 1) < 0.01 else average
    return average or nominal


def get_timecode(container: InputContainer, stream: av.VideoStream) -> str | None:
    data_tags = [each.metadata for each in container.streams.data]
    for tags in stream.metadata, *data_tags, container.metadata:
        if (timecode := get_tag(tags, "timecode")) and TIMECODE.fullmatch(timecode):
            return timecode.replace(".", ";")
    return None
