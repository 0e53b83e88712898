"""Interleaving the source's audio with an export's video."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction

import av
from av.container import OutputContainer

from primacut_core.video.file import VideoFile
from primacut_worker.exporters.audio_tracks import Packet, add_audio_track
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.timing import Timeline

# A track ends once its gaps after the last frame total this. Otherwise one stray timestamp would
# append hours of silence.
MAX_TRAILING_SILENCE_SECONDS = 10
TimedPackets = Iterator[tuple[Packet, Fraction]]


class AudioMuxer:
    """Writes every audio track, with the export's first frame at time 0."""

    def __init__(
        self,
        context: ExportContext,
        output: OutputContainer,
        timeline: Timeline,
        streams: Sequence[av.AudioStream],
        packets: TimedPackets,
    ) -> None:
        """`packets` are those of `streams`, with their times on the manifest's clock."""
        self._context, self._timeline, self._packets = context, timeline, packets
        self._start_seconds = Fraction(timeline.start_seconds)
        self._tracks = {
            stream.index: add_audio_track(output, stream, context.on_progress) for stream in streams
        }
        self._trailing_silence_seconds = dict.fromkeys(self._tracks, 0.0)
        self._next_packet = next(packets, None) if streams else None

    def write_until(self, end_seconds: Fraction | float) -> None:
        """Write the packets that start before `end_seconds` in the export."""
        while self._next_packet is not None:
            packet, source_seconds = self._next_packet
            seconds = source_seconds - self._start_seconds
            if seconds >= end_seconds:
                return
            self._write_packet(packet, seconds)
            self._context.on_progress()
            self._next_packet = next(self._packets, None)

    def finish(self, video_end_seconds: Fraction) -> None:
        """Write the audio that follows the video, up to the job's `end`, and flush the encoders."""
        end_seconds = (self._context.options.end or float("inf")) - self._timeline.start_seconds
        self.write_until(max(float(video_end_seconds), end_seconds))
        for track in self._tracks.values():
            track.flush()

    def _write_packet(self, packet: Packet, seconds: Fraction) -> None:
        index = packet.stream_index
        track = self._tracks[index]
        gap_seconds = seconds - max(float(track.end_seconds), self._timeline.last_frame_seconds)
        silence_seconds = self._trailing_silence_seconds[index] + gap_seconds * (gap_seconds > 0.1)
        if silence_seconds <= MAX_TRAILING_SILENCE_SECONDS:
            self._trailing_silence_seconds[index] = silence_seconds
            track.write_packet(packet, seconds)


@contextmanager
def open_audio_muxer(
    context: ExportContext, output: OutputContainer, timeline: Timeline
) -> Iterator[AudioMuxer]:
    """Add the source's audio tracks to `output`, which must not have been written to yet."""
    source = context.source
    if not (isinstance(source, VideoFile) and source.info.has_audio):
        yield AudioMuxer(context, output, timeline, [], iter(()))
        return
    with source.open_audio(context.seek_point) as audio:
        packets = _add_times(audio.packets, source.first_pts * source.time_base)
        yield AudioMuxer(context, output, timeline, audio.streams, packets)


def _add_times(packets: Iterable[Packet], origin_seconds: Fraction) -> TimedPackets:
    """Pair each packet with its time since `origin_seconds`."""
    end_seconds: dict[int, Fraction] = {}
    for packet in packets:
        time_base = Fraction(packet.time_base * 1)
        if packet.pts is None:
            seconds = end_seconds.get(packet.stream_index, Fraction(0))
        else:
            seconds = packet.pts * time_base - origin_seconds
        end_seconds[packet.stream_index] = seconds + (packet.duration or 0) * time_base
        yield packet, seconds
