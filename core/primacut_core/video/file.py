"""A video file, on disk or in storage."""

import logging
import re
from bisect import bisect_left
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from typing import NamedTuple

import av
from av.codec.hwaccel import HWAccel

from primacut_core.errors import VideoError
from primacut_core.settings import Settings
from primacut_core.video import mp4
from primacut_core.video.alpha import SAMPLE_SHAPE, select_background_level
from primacut_core.video.block_cache import BlockCache
from primacut_core.video.chunks import PacketIndex, SeekPoint
from primacut_core.video.container import Layout, inspect_header
from primacut_core.video.decoder import FrameDecoder, TimedFrame, create_codec_context
from primacut_core.video.demuxer import Demuxer
from primacut_core.video.display import DisplayTransform
from primacut_core.video.ffmpeg_log import capture_ffmpeg_log
from primacut_core.video.frame import DecodedFrame, RawImage
from primacut_core.video.indexing import PacketScanner, measure_end_seconds
from primacut_core.video.info import VideoInfo
from primacut_core.video.limits import check_duration, check_frame_size
from primacut_core.video.streams import get_frame_rate, get_stated_seconds, get_timecode
from primacut_core.video.timeline import Packet

logger = logging.getLogger(__name__)

REFUSED_SIZE = re.compile(r"Picture size (\d+)x(\d+)")
MAX_PROBE_PACKETS = 1000
MAX_TOLERATED_MISSING_FRAMES = 2
MAX_SKIPPED_GOP_BYTES = 2**26


class AudioPackets(NamedTuple):
    streams: Sequence[av.AudioStream]
    packets: Iterator[av.Packet[av.AudioStream]]
    """In file order. `pts * time_base` is on the frames' timeline, also across a join."""


@dataclass
class _Session:
    """What one `read_frames` call passes on to the next."""

    demuxer: Demuxer | None = None
    context: av.VideoCodecContext | None = None


class VideoFile:
    """Implements `source.Source`. `opening.open_file` documents the arguments."""

    skipped_file_names: Sequence[str] = ()

    def __init__(
        self,
        file: BlockCache,
        name: str,
        settings: Settings,
        *,
        threads: int = 1,
        info: VideoInfo | None = None,
    ) -> None:
        self._file = file
        self._settings, self._thread_count = settings, threads
        self._layout = inspect_header(self._file)
        self._hwaccel: HWAccel | None = None
        self._idle_sessions: list[_Session] = []
        self._gpu_sources: dict[int, VideoFile] = {}
        with capture_ffmpeg_log() as log_records:
            try:
                with Demuxer(self._file, self._layout, settings) as demuxer:
                    self._probe_stream(demuxer)
                    self.info = info or self._build_info(demuxer, name)
            except VideoError:
                # A decoder that refuses a frame size reports it only in the log.
                for _, _, message in log_records:
                    if size := REFUSED_SIZE.search(message):
                        check_frame_size(int(size[1]), int(size[2]), settings)
                raise

    def _probe_stream(self, demuxer: Demuxer) -> None:
        stream = demuxer.stream
        check_frame_size(stream.cctx.width, stream.cctx.height, self._settings)
        self.stream_index = stream.index
        self.time_base = Fraction(stream.time_base * 1)
        self.frame_rate = get_frame_rate(stream)
        self.timecode = get_timecode(demuxer.container, stream)
        self._frame_duration = demuxer.frame_duration
        context = create_codec_context(stream, self._settings, thread_count=1)
        packets = demuxer.filter_video_packets(demuxer.read_from_start())
        head = list(islice(packets, 1))
        packets = chain(head, islice(packets, MAX_PROBE_PACKETS))
        decoder = self._create_decoder(context)
        first = next(decoder.decode_unindexed(packets), None)
        if first is None or first.frame is None:
            raise VideoError("damaged_video", "the video has no frame that can be decoded")
        self.first_pts = first.pts
        if first.is_corrupt and head[0].pts is not None and not head[0].is_discard:
            # The first keyframe is lost, but its frames keep their indices.
            self.first_pts = min(first.pts, head[0].pts)
        # H.264 may store each field in its own packet, and VP8 has packets that are not displayed.
        codec = stream.cctx.name
        self._has_packet_per_frame = codec != "vp8" and not (
            codec == "h264" and first.frame.interlaced_frame
        )
        self.display = DisplayTransform.from_frame(first.frame, stream)
        check_frame_size(*self.display.shape[::-1], self._settings)
        image = RawImage.from_frame(first.frame, self.display)
        frame = DecodedFrame(image, self.display, 0, first.pts, first.duration_pts, False)
        self._background_level = select_background_level(frame.to_rgba(SAMPLE_SHAPE))
        self._has_planes = frame.planes is not None and self.display.crop is None

    def _build_info(self, demuxer: Demuxer, name: str) -> VideoInfo:
        stream = demuxer.stream
        if self._layout is Layout.FRAGMENTED_MP4:
            duration = self._measure_fragmented_duration()
        else:
            duration = get_stated_seconds(demuxer.container, stream)
        check_duration(duration or 0, self._settings)
        rate = stream.average_rate or stream.guessed_rate
        return VideoInfo(
            name=name,
            width=self.display.shape[1],
            height=self.display.shape[0],
            frames_per_second=float(rate) if rate else None,
            duration_seconds=duration,
            has_audio=bool(demuxer.container.streams.audio),
        )

    def _measure_fragmented_duration(self) -> float | None:
        first = next(mp4.find_boxes(self._file, None, b"moof"), None)
        last = first and mp4.find_last_fragment(self._file)
        if first and not last:
            return None
        skipped_range = (
            (first.start, last.start) if first and last and last.start > first.start else None
        )
        with self._open_demuxer(skipped_range) as demuxer:
            end_seconds = measure_end_seconds(demuxer)
        seconds = (end_seconds or 0) - float(self.first_pts * self.time_base)
        return round(seconds, 6) if seconds > 0 else None

    def with_gpu_decoder(self, gpu: int) -> VideoFile:
        if gpu not in self._gpu_sources:
            source = self._gpu_sources[gpu] = copy(self)
            source._idle_sessions, source._gpu_sources = [], {}
            source._hwaccel = HWAccel(
                "cuda",
                gpu,
                allow_software_fallback=False,
                options={"primary_ctx": "1"},
                # Frames without `planes` are converted on the host anyway.
                is_hw_owned=self._has_planes,
            )
        return self._gpu_sources[gpu]

    def build_index(
        self, end_seconds: float | None = None, *, allow_truncated: bool = False
    ) -> PacketIndex:
        max_seconds = self._settings.max_duration_seconds
        stop = self.first_pts + round(
            (min(end_seconds or max_seconds, max_seconds) + 1) / self.time_base
        )
        with capture_ffmpeg_log() as log_records, self._open_demuxer() as demuxer:
            scanner = PacketScanner(demuxer, self.first_pts, log_records)
            index = scanner.scan(stop)
        truncation = index.truncation
        if truncation and end_seconds is not None and end_seconds <= truncation.stop_seconds:
            index, truncation = index._replace(truncation=None), None
        is_tolerated = (
            not truncation or truncation.missing_frame_count <= MAX_TOLERATED_MISSING_FRAMES
        )
        if truncation and not (is_tolerated or allow_truncated):
            raise VideoError(
                "damaged_video",
                f"{truncation.detail}; set allow_truncated (--allow-truncated) "
                "to segment the available frames",
            )
        if not scanner.has_valid_timestamps:
            index = PacketIndex(self._decode_timestamps(stop), truncation=truncation)
        if not index.timestamps:
            raise VideoError("damaged_video", "the video has no frame that can be decoded")
        if end_seconds is None or end_seconds > max_seconds:
            last_seconds = float((index.timestamps[-1] - self.first_pts) * self.time_base)
            check_duration(last_seconds, self._settings)
        return index

    def count_frames_before(self, pts: int, index: PacketIndex) -> int:
        if self._has_packet_per_frame or not index.seek_points:
            return bisect_left(index.timestamps, pts)
        return len(self._decode_timestamps(pts, index.seek_points[0]))

    def read_frames(
        self,
        *,
        seek_point: SeekPoint | None = None,
        start: int | None = None,
        stop: int | None = None,
    ) -> Generator[DecodedFrame]:
        start = self.first_pts if start is None else start
        if self._hwaccel is not None:
            try:
                with closing(self._read_range(seek_point, start, stop, self._hwaccel)) as frames:
                    for frame in frames:
                        start = frame.pts + 1
                        yield frame
                return
            except (av.FFmpegError, RuntimeError, VideoError) as error:
                # If the file is at fault, the CPU decoder will conceal or report that.
                logger.warning("NVDEC failed, falling back to the CPU decoder: %s", error)
                self._hwaccel = None
                self._idle_sessions.clear()
        yield from self._read_range(seek_point, start, stop, None)

    @contextmanager
    def open_audio(self, seek_point: SeekPoint | None = None) -> Iterator[AudioPackets]:
        """The decodable audio streams, and their packets from about `seek_point` on.

        Reading them in step with `read_frames` causes no second read of the file.
        """
        demuxer, packets = self._seek(seek_point, with_audio=True)
        with demuxer:
            streams = demuxer.get_audio_streams()
            indices = {stream.index for stream in streams}
            yield AudioPackets(streams, (each for each in packets if each.stream_index in indices))

    def get_frame_name(self, pts: int) -> None:  # noqa: ARG002
        return None

    def close(self) -> None:
        self._idle_sessions.clear()
        self._gpu_sources.clear()
        self._file.close()

    def _decode_timestamps(self, stop: int, seek_point: SeekPoint | None = None) -> list[int]:
        return [frame.pts for frame in self.read_frames(seek_point=seek_point, stop=stop)]

    def _read_range(
        self, seek_point: SeekPoint | None, start: int, stop: int | None, hwaccel: HWAccel | None
    ) -> Generator[DecodedFrame]:
        try:
            session = self._idle_sessions.pop()
        except IndexError:
            session = _Session()
        image, image_frame, last_frame = None, None, None
        try:
            for timed in self._decode(session, seek_point, start, hwaccel):
                if stop is not None and timed.pts >= stop:
                    break
                last_frame = timed.frame or last_frame or self._create_blank_frame()
                if timed.pts >= start:
                    if image is None or last_frame is not image_frame:
                        image, image_frame = (
                            RawImage.from_frame(last_frame, self.display),
                            last_frame,
                        )
                    yield DecodedFrame(
                        image,
                        self.display,
                        self._background_level,
                        timed.pts,
                        timed.duration_pts,
                        timed.is_corrupt,
                    )
        except GeneratorExit:
            pass
        # After any other exception, the session's state is unknown and it is dropped.
        if hwaccel is self._hwaccel:
            self._idle_sessions[:] = [session]

    def _decode(
        self, session: _Session, seek_point: SeekPoint | None, start: int, hwaccel: HWAccel | None
    ) -> Iterator[TimedFrame]:
        demuxer, packets = self._seek(
            seek_point, reusable=session.demuxer, hwaccel=None if session.context else hwaccel
        )
        session.demuxer = demuxer
        if session.context is None:
            session.context = create_codec_context(
                demuxer.stream, self._settings, self._thread_count
            )
            logger.info(
                "decoding with %s on %s",
                session.context.name,
                "NVDEC"
                if session.context.is_hwaccel
                else f"{session.context.thread_count} CPU threads",
            )
        decoder = self._create_decoder(session.context)
        packets = demuxer.filter_video_packets(packets)
        if seek_point is None:
            return decoder.decode_unindexed(packets)
        keyframe_pts, packets = _skip_gops_before(packets, start)
        if keyframe_pts is None and not seek_point.is_first:
            keyframe_pts = seek_point.pts
        if keyframe_pts is not None:
            # In an open GOP, the frames displayed before the keyframe need the previous GOP.
            packets = (each for each in packets if (each.pts or 0) >= keyframe_pts)
        return decoder.decode_indexed(
            packets, first_pts=self.first_pts, gap_timestamps=frozenset(seek_point.gap_timestamps)
        )

    def _seek(
        self,
        seek_point: SeekPoint | None,
        *,
        with_audio: bool = False,
        reusable: Demuxer | None = None,
        hwaccel: HWAccel | None = None,
    ) -> tuple[Demuxer, Iterator[Packet]]:
        """A demuxer and its packets from `seek_point` on."""
        if seek_point is None or seek_point.is_first:
            demuxer = self._open_demuxer(hwaccel=hwaccel)
            return demuxer, demuxer.read_from_start(with_audio=with_audio)
        if self._layout is Layout.OTHER:
            demuxer = reusable or self._open_demuxer(hwaccel=hwaccel)
            packets = demuxer.read_from(seek_point, with_audio=with_audio)
        else:
            demuxer = self._open_demuxer(seek_point.skipped_range, hwaccel)
            packets = demuxer.read_from(seek_point, with_audio=with_audio, seek=False)
        if packets is None:  # The container's index is wrong.
            demuxer = self._open_demuxer(hwaccel=hwaccel)
            packets = demuxer.read_from(seek_point, with_audio=with_audio, seek=False)
        if packets is None:
            seconds = float((seek_point.pts - self.first_pts) * self.time_base)
            raise VideoError("damaged_video", f"the keyframe at {seconds:.2f} s cannot be read")
        return demuxer, packets

    def _open_demuxer(
        self, skipped_range: tuple[int, int] | None = None, hwaccel: HWAccel | None = None
    ) -> Demuxer:
        return Demuxer(
            self._file,
            self._layout,
            self._settings,
            stream_index=self.stream_index,
            frame_duration=self._frame_duration,
            skipped_range=skipped_range,
            hwaccel=hwaccel,
        )

    def _create_decoder(self, context: av.VideoCodecContext) -> FrameDecoder:
        return FrameDecoder(context, float(self.time_base), self._frame_duration)

    def _create_blank_frame(self) -> av.VideoFrame:
        height, width = self.display.coded_shape
        return av.VideoFrame.solid(width, height)


def _skip_gops_before(packets: Iterator[Packet], start: int) -> tuple[int | None, Iterator[Packet]]:
    """Drop the GOPs that end before `start`. Returns the new first pts, if any were dropped."""
    gop: list[Packet] = []
    keyframe_pts, byte_count = None, 0
    for packet in packets:
        if gop and packet.is_keyframe and packet.pts is not None and packet.pts <= start:
            gop, keyframe_pts, byte_count = [], packet.pts, 0
        gop.append(packet)
        byte_count += packet.size
        if (packet.pts or 0) >= start or byte_count > MAX_SKIPPED_GOP_BYTES:
            break
    return keyframe_pts, chain(gop, packets)
