"""Encoding video with the source's timestamps, timecode and audio."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain, repeat
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from primacut_core.errors import VideoError
from primacut_worker.exporters.audio import open_audio_muxer
from primacut_worker.exporters.context import ExportContext, MaskedFrame
from primacut_worker.exporters.timing import Timeline, build_timeline, offset_timecode

BT709 = 1  # FFmpeg's value for its primaries, its transfer function and its matrix alike.
MAX_ENCODER_THREAD_COUNT = 16
ENCODER_THREAD_BYTES = 300_000_000
LARGE_FRAME_PIXEL_COUNT = 2560 * 1440
Render = Callable[[MaskedFrame], np.ndarray]
"""Returns a uint8 image: (height, width) gray, or (height, width, 3 or 4) RGB or RGBA."""


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    container: str
    codec: str
    pixel_format: str
    options: dict[str, str]
    max_side_length: int
    thread_bytes_per_pixel: int
    """The memory of each encoder thread, which limits their number on large frames."""
    large_frame_options: dict[str, str] = field(default_factory=dict)
    """Override `options` above `LARGE_FRAME_PIXEL_COUNT`, to save memory."""
    needs_even_size: bool = False


H264 = EncoderConfig(
    container="mp4",
    codec="libx264",
    pixel_format="yuv420p",
    options={"crf": "18", "preset": "fast"},
    max_side_length=16384,
    thread_bytes_per_pixel=12,
    large_frame_options={"rc-lookahead": "4", "x264-params": "sync-lookahead=0"},
    needs_even_size=True,
)


def write_video(context: ExportContext, path: Path, config: EncoderConfig, render: Render) -> None:
    """Encode `render`'s image of each frame."""
    write_video_frames(context, path, config, repeat(render))


def write_video_frames(
    context: ExportContext, path: Path, config: EncoderConfig, renders: Iterable[Render]
) -> None:
    """Like `write_video`, with a separate function for each frame."""
    timeline = build_timeline(context)

    def render_frame(item: tuple[MaskedFrame, Render]) -> av.VideoFrame:
        masked, render = item
        frame = _convert_image(render(masked), config)
        frame.pts, frame.time_base = timeline.to_pts(masked.entry.time_seconds), timeline.time_base
        source_duration = masked.frame.duration_pts * context.source.time_base
        duration = 1 if timeline.is_constant_rate else source_duration / timeline.time_base
        frame.duration = max(round(duration), 1)
        return frame

    items = zip(context.read_masked_frames(), renders, strict=False)
    frames = context.map_parallel(render_frame, items)
    first_frame = next(frames)
    # With the index at the start of the file, a browser can play it while it downloads.
    flags = {} if config.container == "webm" else {"movflags": "+faststart"}
    with av.open(f"file:{path}", "w", config.container, flags) as output:
        stream = _add_video_stream(output, config, first_frame, timeline, context)
        frames = chain([first_frame], frames)
        del first_frame
        with open_audio_muxer(context, output, timeline) as audio:
            durations: dict[int | None, int] = {}
            end_seconds = Fraction(0)
            for frame in chain(frames, [None]):
                if frame is not None:
                    durations[frame.pts] = frame.duration
                    end_seconds = ((frame.pts or 0) + frame.duration) * timeline.time_base
                for packet in stream.encode(frame):
                    packet.duration = durations.pop(packet.pts, 0)
                    output.mux(packet)
                audio.write_until(end_seconds)
            audio.finish(end_seconds)


def _add_video_stream(
    output: OutputContainer,
    config: EncoderConfig,
    frame: av.VideoFrame,
    timeline: Timeline,
    context: ExportContext,
) -> av.VideoStream:
    if max(frame.width, frame.height) > config.max_side_length:
        raise VideoError(
            "frame_too_large",
            f"the frame is {frame.width}x{frame.height}, but {config.codec} allows at most "
            f"{config.max_side_length} pixels on a side",
        )
    pixel_count = frame.width * frame.height
    options = config.options | (
        config.large_frame_options if pixel_count > LARGE_FRAME_PIXEL_COUNT else {}
    )
    stream = output.add_stream(config.codec, rate=timeline.frame_rate, options=options)
    assert isinstance(stream, av.VideoStream)
    codec = stream.cctx
    codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, config.pixel_format
    stream.time_base = codec.time_base = timeline.time_base
    codec.colorspace = codec.color_primaries = codec.color_trc = BT709
    codec.color_range = ColorRange.MPEG
    codec.thread_count = compute_encoder_thread_count(context, config, pixel_count)
    codec.thread_type = "AUTO"
    if source_timecode := context.source.timecode:
        frame_count = round(timeline.start_seconds * timeline.frame_rate)
        if timecode := offset_timecode(source_timecode, frame_count, timeline.frame_rate):
            stream.metadata["timecode"] = timecode
    return stream


def compute_encoder_thread_count(
    context: ExportContext, config: EncoderConfig, pixel_count: int
) -> int:
    max_thread_count = max(ENCODER_THREAD_BYTES // (config.thread_bytes_per_pixel * pixel_count), 1)
    return min(context.thread_count + 1, max_thread_count, MAX_ENCODER_THREAD_COUNT)


def _convert_image(image: np.ndarray, config: EncoderConfig) -> av.VideoFrame:
    """Convert a `Render` result to the encoder's limited-range BT.709 pixel format."""
    height, width = image.shape[:2]
    if config.needs_even_size and (height % 2 or width % 2):
        padding = [(0, height % 2), (0, width % 2), (0, 0)]
        image = np.pad(image, padding[: image.ndim], mode="edge")
    pixel_format = {(): "gray", (3,): "rgb24", (4,): "rgba"}[image.shape[2:]]
    frame = VideoReformatter().reformat(
        av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), pixel_format),
        format=config.pixel_format,
        dst_colorspace=Colorspace.ITU709,
        src_color_range=ColorRange.JPEG,
        dst_color_range=ColorRange.MPEG,
        threads=1,
    )
    frame.colorspace = frame.color_primaries = frame.color_trc = BT709
    return frame
