"""Continuous timestamps for concatenated MPEG streams."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import av

Packet = av.Packet[Any]

# Larger steps are discontinuities. The forward limit is that of FFmpeg's command line.
MAX_BACKWARD_SECONDS = 1
MAX_FORWARD_SECONDS = 10
# A segment's audio can be demuxed before its first video packet, which decides the offset.
AUDIO_DELAY_VIDEO_PACKETS = 8
MAX_DELAYED_PACKETS = 2000


def shift_packet(packet: Packet, offset: int) -> None:
    if offset and packet.pts is not None:
        packet.pts += offset
    if offset and packet.dts is not None:
        packet.dts += offset


def convert_offset(offset: int, stream: av.VideoStream, packet: Packet) -> int:
    """Convert `offset` from the time base of `stream` to that of `packet`."""
    return round(Fraction(stream.time_base * offset) / Fraction(packet.time_base * 1))


def join_segments(
    packets: Iterable[Packet], stream: av.VideoStream, *, offset: int, frame_duration: int
) -> Iterator[Packet]:
    """Shift each segment to start where the previous one's video ends.

    Audio gets its segment's video offset, and so stays in sync. `offset` applies to the first
    segment; it and the default `frame_duration` are in the time base of `stream`.
    """
    video = _VideoTimeline(stream, offset, frame_duration)
    audio: dict[int, _AudioTimeline] = {}
    delayed: deque[tuple[int, Packet]] = deque()
    video_count = 0

    def release_audio() -> Packet:
        packet = delayed.popleft()[1]
        if packet.stream_index not in audio:
            audio[packet.stream_index] = _AudioTimeline(stream, video.segments)
        audio[packet.stream_index].shift(packet)
        return packet

    for packet in packets:
        if packet.stream_index == stream.index:
            video.shift(packet)
            video_count += 1
            yield packet
        else:
            video.audio_seconds[-1] += float(packet.time_base * (packet.duration or 0))
            delayed.append((video_count + AUDIO_DELAY_VIDEO_PACKETS, packet))
        while delayed and (delayed[0][0] <= video_count or len(delayed) > MAX_DELAYED_PACKETS):
            yield release_audio()
    while delayed:
        yield release_audio()


class _VideoTimeline:
    def __init__(self, stream: av.VideoStream, offset: int, frame_duration: int) -> None:
        self.segments = deque([(0, offset)], maxlen=16)
        """The byte position and timestamp offset of the latest segments."""
        self.audio_seconds = deque([0.0], maxlen=AUDIO_DELAY_VIDEO_PACKETS)
        """The audio after each recent video packet. A pause that it fills is no discontinuity."""
        self._frame_duration = frame_duration
        self._units_per_second = round(1 / stream.time_base)
        self._last_dts: int | None = None
        self._max_pts = self._end_pts = 0

    def shift(self, packet: Packet) -> None:
        offset = self.segments[-1][1]
        if packet.pts is not None:
            dts = packet.pts if packet.dts is None else packet.dts
            duration = packet.duration or self._frame_duration
            if self._last_dts is not None:
                step = (dts + offset - self._last_dts) / self._units_per_second
                max_step = MAX_FORWARD_SECONDS + sum(self.audio_seconds)
                is_jump = not -MAX_BACKWARD_SECONDS <= step <= max_step
                if is_jump or (packet.is_keyframe and packet.pts + offset <= self._max_pts):
                    if packet.is_keyframe:
                        offset = self._end_pts - packet.pts
                    else:
                        offset = self._last_dts + duration - dts
                    self.segments.append((packet.pos or 0, offset))
            if self._last_dts is None or packet.pts + offset > self._max_pts:
                self._max_pts = packet.pts + offset
                self._end_pts = self._max_pts + duration
            self._last_dts = dts + offset
            self.audio_seconds.append(0.0)
        shift_packet(packet, offset)


class _AudioTimeline:
    def __init__(self, stream: av.VideoStream, segments: deque[tuple[int, int]]) -> None:
        self._stream, self._segments = stream, segments
        self._offset: int | None = None
        self._last_pts = 0

    def shift(self, packet: Packet) -> None:
        if packet.pts is None:
            return
        position = packet.pos or self._segments[-1][0]
        step = packet.time_base * (packet.pts - self._last_pts)
        if self._offset is None or not 0 <= step <= MAX_FORWARD_SECONDS:
            # The audio jumps at the segment boundary that is nearest to it in the file.
            _, offset = min(self._segments, key=lambda segment: abs(segment[0] - position))
            self._offset = convert_offset(offset, self._stream, packet)
        self._last_pts = packet.pts
        shift_packet(packet, self._offset)
