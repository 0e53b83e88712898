"""`webm`: VP9 with straight alpha.

WebM stores alpha as a second VP9 stream, in side data of the color packets. FFmpeg would run both
encoders at once, and each takes over 600 MB at 4K. So color and alpha are encoded in turn.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any
from zipfile import ZipFile

import av
import numpy as np
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from av.video.frame import PictureType

from primacut_core.schemas.manifest import decode_mask
from primacut_worker.exporters.alpha import render_straight_rgba
from primacut_worker.exporters.context import ExportContext, MaskedFrame
from primacut_worker.exporters.encoding import (
    EncoderConfig,
    compute_encoder_thread_count,
    write_video,
)
from primacut_worker.exporters.memory import release_freed_memory
from primacut_worker.png import encode_mask

VP9 = EncoderConfig(
    container="webm",
    codec="libvpx-vp9",
    pixel_format="yuv420p",
    options={
        "crf": "24",
        "b": "0",
        "deadline": "realtime",
        "cpu-used": "6",
        "row-mt": "1",
        # With no lookahead, each frame gives one packet at once.
        "lag-in-frames": "0",
    },
    max_side_length=65535,
    thread_bytes_per_pixel=1,
)
ALPHA_BLOCK_ID = (1).to_bytes(8)


def write_webm(context: ExportContext, path: Path) -> None:
    archive_lock = Lock()
    with (
        TemporaryDirectory(dir=path.parent) as directory,
        ZipFile(Path(directory, "alpha.zip"), "w") as alpha_archive,
    ):

        def render_color(masked: MaskedFrame) -> np.ndarray:
            rgba = render_straight_rgba(masked)
            png = encode_mask(rgba[..., 3], palette=True)  # A palette PNG holds any 8-bit plane.
            with archive_lock:
                alpha_archive.writestr(str(masked.entry.index), png)
            return rgba

        color_path = Path(directory, "color.webm")
        write_video(context, color_path, VP9, render_color)
        release_freed_memory()
        pngs = (alpha_archive.read(str(entry.index)) for entry in context.read_entries())
        _mux_alpha(context, color_path, map(decode_mask, pngs), path)


def _mux_alpha(
    context: ExportContext, color_path: Path, alphas: Iterator[np.ndarray], path: Path
) -> None:
    """Copy `color_path` to `path`, adding one (height, width) uint8 alpha plane to each frame."""
    with av.open(f"file:{color_path}") as color, av.open(f"file:{path}", "w", "webm") as output:
        streams = [output.add_stream_from_template(item, opaque=True) for item in color.streams]
        for stream, template in zip(streams, color.streams, strict=True):
            stream.metadata.update(template.metadata)
        video = color.streams.video[0]
        streams[video.index].metadata["alpha_mode"] = "1"
        encoder = _AlphaEncoder(context, video)
        for packet in color.demux():
            if packet.size:
                if packet.stream_index == video.index:
                    encoder.attach_alpha(packet, next(alphas))
                packet.stream = streams[packet.stream_index]
                output.mux(packet)
                context.on_progress()


class _AlphaEncoder:
    def __init__(self, context: ExportContext, color_stream: av.VideoStream) -> None:
        codec = self._codec = av.CodecContext.create("libvpx-vp9", "w")
        assert isinstance(codec, av.VideoCodecContext)
        codec.width, codec.height = color_stream.cctx.width, color_stream.cctx.height
        codec.pix_fmt, codec.time_base = VP9.pixel_format, color_stream.time_base
        codec.options = dict(VP9.options)
        codec.thread_count = compute_encoder_thread_count(context, VP9, context.pixel_count)
        self._frame = av.VideoFrame(codec.width, codec.height, VP9.pixel_format)
        for plane in self._frame.planes:
            np.frombuffer(plane, np.uint8).fill(128)

    def attach_alpha(self, packet: av.Packet[Any], alpha: np.ndarray) -> None:
        frame, luma = self._frame, self._frame.planes[0]
        rows = np.frombuffer(luma, np.uint8).reshape(-1, luma.line_size)
        rows[: frame.height, : frame.width] = alpha
        frame.pts, frame.duration = packet.pts, packet.duration or 1
        # A seek lands on a color keyframe, so the alpha needs one there too.
        frame.pict_type = PictureType.I if packet.is_keyframe else PictureType.NONE
        [alpha_packet] = self._codec.encode(frame)
        data = ALPHA_BLOCK_ID + bytes(alpha_packet)
        data_type = packet_sidedata_type_from_literal("matroska_block_additional")
        side_data = PacketSideData(data_type, len(data))  # type: ignore[call-arg]
        side_data.update(data)
        packet.set_sidedata(side_data)
