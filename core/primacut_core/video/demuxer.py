"""Reading packets from a seek point, at a cost that does not depend on its position."""

import weakref
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Self

import av
from av.codec.hwaccel import HWAccel
from av.stream import Discard

from primacut_core.settings import Settings
from primacut_core.video.block_cache import BlockCache
from primacut_core.video.chunks import SeekPoint
from primacut_core.video.container import Layout, open_container
from primacut_core.video.streams import (
    DISCONTINUOUS_FORMATS,
    get_format_name,
    get_frame_rate,
    select_video_stream,
)
from primacut_core.video.timeline import Packet, convert_offset, join_segments, shift_packet

# Their demuxers can resume at a packet's byte offset.
BYTE_SEEK_FORMATS = ("mpegts", "mpeg", "flv", "ivf")
MAX_CONSECUTIVE_ERRORS = 64
MAX_AUDIO_PREROLL_PACKETS = 200
DEFAULT_FRAME_RATE = 25


class Demuxer:
    """An open container and its video stream."""

    def __init__(
        self,
        file: BlockCache,
        layout: Layout,
        settings: Settings,
        *,
        stream_index: int | None = None,
        frame_duration: int | None = None,
        skipped_range: tuple[int, int] | None = None,
        hwaccel: HWAccel | None = None,
    ) -> None:
        self.file, self.layout = file, layout
        self.container = open_container(
            file, layout, settings, skipped_range=skipped_range, hwaccel=hwaccel
        )
        # A container is in a reference cycle, which would keep `file` and its cache alive.
        weakref.finalize(self, self.container.close)
        self.format_name = get_format_name(self.container)
        streams = self.container.streams.video
        self.stream = next(
            (stream for stream in streams if stream.index == stream_index), None
        ) or select_video_stream(self.container)
        rate = get_frame_rate(self.stream) or DEFAULT_FRAME_RATE
        self.frame_duration = frame_duration or max(round(1 / (self.stream.time_base * rate)), 1)
        """In the stream's time base, for frames that state no duration."""
        self.error_count = 0
        self.has_partial_packet = False
        """The file ended inside a video packet."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def get_audio_streams(self) -> list[av.AudioStream]:
        """Phones add tracks that FFmpeg cannot decode, beside an ordinary one."""
        return [each for each in self.container.streams.audio if each.cctx and each.cctx.channels]

    def read_from_start(self, *, with_audio: bool = False) -> Iterator[Packet]:
        """The video packets, and optionally the audio packets, on one continuous timeline."""
        packets = self._demux(with_audio)
        if self.format_name in DISCONTINUOUS_FORMATS:
            packets = self._drop_until_keyframe(packets)
        return self._shift(packets, offset=0)

    def read_from(
        self,
        seek_point: SeekPoint,
        *,
        with_audio: bool = False,
        seek: bool = True,
    ) -> Iterator[Packet] | None:
        """Like `read_from_start`, from a keyframe. Returns None if the keyframe was not reached.

        With `seek` false, the keyframe is searched from the current position.
        """
        try:
            if seek and seek_point.byte_offset is None:
                self.container.seek(seek_point.pts, stream=self.stream)
            elif seek and seek_point.byte_offset is not None:
                self.container.seek(seek_point.byte_offset, unsupported_byte_offset=True)
        except av.FFmpegError:
            return None
        packets = self._demux(with_audio)
        preroll: deque[Packet] = deque(maxlen=MAX_AUDIO_PREROLL_PACKETS)
        for packet in packets:
            if packet.stream_index != self.stream.index:
                # In an MPEG stream it may belong to the previous segment.
                if self.format_name not in DISCONTINUOUS_FORMATS:
                    preroll.append(packet)
            elif packet.is_keyframe and packet.pts is not None:
                # The position identifies a packet even where timestamps restart.
                if seek_point.byte_offset is None:
                    distance = packet.pts - seek_point.pts
                else:
                    distance = (packet.pos or 0) - seek_point.byte_offset
                if distance == 0:
                    offset = seek_point.pts - packet.pts
                    return self._shift(chain(preroll, [packet], packets), offset=offset)
                if distance > 0:
                    break
        return None

    def filter_video_packets(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """The video packets, with `is_corrupt` corrected and without a partial last packet."""
        queue: deque[Packet] = deque()
        is_transport_stream = self.format_name == "mpegts"
        follows_flag = False
        for packet in packets:
            if packet.stream_index != self.stream.index:
                continue
            if is_transport_stream:
                # The parser reports a continuity error one packet early. Concatenating intact
                # segments causes one too, in the last packet before a keyframe.
                if packet.is_keyframe and queue:
                    queue[-1].is_corrupt = False
                packet.is_corrupt, follows_flag = follows_flag, packet.is_corrupt
            queue.append(packet)
            if len(queue) > 1:
                yield queue.popleft()
        if queue and queue[0].is_corrupt and not is_transport_stream:
            self.has_partial_packet = True
        else:
            yield from queue

    def _demux(self, with_audio: bool) -> Iterator[Packet]:
        # `join_segments` needs the audio to tell a pause from a discontinuity.
        with_audio |= self.format_name in DISCONTINUOUS_FORMATS
        audio_streams = self.container.streams.audio if with_audio else ()
        indices = (self.stream.index, *(stream.index for stream in audio_streams))
        for stream in self.container.streams:
            stream.discard = Discard.default if stream.index in indices else Discard.all
        consecutive_errors = 0
        while consecutive_errors < MAX_CONSECUTIVE_ERRORS:
            try:
                for packet in self.container.demux(indices):
                    if packet.size:
                        consecutive_errors = 0
                        yield packet
                return
            except av.FFmpegError:  # Players read on.
                consecutive_errors += 1
                self.error_count += 1

    def _drop_until_keyframe(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """A broadcast recording starts anywhere; a player starts at its first keyframe."""
        for packet in packets:
            if packet.stream_index != self.stream.index:
                yield packet
            elif packet.is_keyframe:
                yield packet
                yield from packets

    def _shift(self, packets: Iterator[Packet], *, offset: int) -> Iterator[Packet]:
        if self.format_name in DISCONTINUOUS_FORMATS:
            yield from join_segments(
                packets, self.stream, offset=offset, frame_duration=self.frame_duration
            )
            return
        for packet in packets:
            if offset:
                shift_packet(packet, convert_offset(offset, self.stream, packet))
            yield packet
