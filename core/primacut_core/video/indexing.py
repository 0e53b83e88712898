"""Indexing a file's packets without decoding them, and detecting truncation."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from math import ceil
from statistics import median

from primacut_core.errors import VideoError
from primacut_core.video import chunks, transport_stream
from primacut_core.video.chunks import PacketIndex, SeekPoint, Truncation
from primacut_core.video.container import Layout, get_riff_size
from primacut_core.video.demuxer import BYTE_SEEK_FORMATS, Demuxer
from primacut_core.video.ffmpeg_log import LogRecords
from primacut_core.video.mp4 import FragmentLocator
from primacut_core.video.streams import get_stated_seconds, get_stream_seconds
from primacut_core.video.timeline import Packet

# Their demuxers skip corrupt data, and report it only in the log.
RESYNCING_FORMATS = ("matroska", "flv")
# FFmpeg derives their duration from the data that is present.
UNSTATED_DURATION_FORMATS = ("ogg", "nut", "dv")
ANIMATION_FORMATS = ("gif", "apng", "webp_anim")
ANIMATION_HEADER_BYTES = 2**16
# A graphic control extension, and the first byte of its image.
GIF_FRAME_START = re.compile(rb"\x21\xf9\x04....\x00\x2c", re.DOTALL)
# A packet of these codecs never starts with this many zero bytes.
NONZERO_CODECS = ("h264", "hevc", "prores", "mpeg4", "mpeg2video", "vp9", "libdav1d")
ZERO_PREFIX = bytes(16)
DURATION_TOLERANCE_SECONDS = 0.5
MAX_REORDER_PACKETS = 16
MAX_PROBED_PACKETS = 300
MAX_DELAY_SECONDS = 60
SAMPLE_TABLE_ENTRY_BYTES = 16
MAX_CHUNK_SCALE = 10


class PacketScanner:
    """One sequential pass over a new demuxer. `log_records` must cover its opening too."""

    def __init__(self, demuxer: Demuxer, first_pts: int, log_records: LogRecords) -> None:
        self._log_records = log_records
        self._demuxer, self._stream, self._first_pts = demuxer, demuxer.stream, first_pts
        self._stated_seconds = get_stated_seconds(demuxer.container, demuxer.stream)
        self._fragments = FragmentLocator(demuxer.file)
        self._timestamps: list[int] = []
        self._seek_points: list[SeekPoint] = []
        self._error_positions: list[int] = []
        self._discontinuous_pts: list[int] = []
        self._previous_packet: Packet | None = None
        self._skipped_frame_pts: list[int] = []
        self._recent_pts: deque[int] = deque()
        self._settled_pts = self._max_pts = -(2**63)
        self._packet_count = self._zeroed_count = 0
        self._end_seconds = 0.0
        self._is_seekable = True
        self._max_delay = round(MAX_DELAY_SECONDS / self._stream.time_base)
        # AVI stores no pts, and FFmpeg's guesses are wrong with B-frames.
        self.has_valid_timestamps = not (
            demuxer.format_name == "avi" and self._stream.cctx.has_b_frames
        )
        """If false after `scan`, only decoding can give the frames' timestamps."""

    def scan(self, stop: int) -> PacketIndex:
        """Index the displayed packets, up to at least the timestamp `stop`."""
        truncation, late_packet_count = None, 0
        for packet in self._demuxer.filter_video_packets(self._read_packets()):
            self._add_packet(packet)
            # A single late timestamp may be corrupt.
            is_late = packet.dts is not None and packet.dts >= stop
            late_packet_count = late_packet_count + 1 if is_late else 0
            if late_packet_count > 1:
                break
        else:
            self._record_errors()
            truncation = self._detect_truncation()
        if skipped := self._skipped_frame_pts:
            truncation = Truncation(len(skipped), self._to_seconds(skipped[0]))
        timestamps = sorted(self._timestamps)
        if any(previous == pts for previous, pts in pairwise(timestamps)):
            self.has_valid_timestamps = False
        return PacketIndex(
            timestamps,
            self._seek_points,
            truncation,
            # Truncation leaves holes among the last frames, which are not corruption.
            self._find_gaps(timestamps[: -MAX_REORDER_PACKETS // 2] if truncation else timestamps),
            self._compute_chunk_scale(),
        )

    def _read_packets(self) -> Iterator[Packet]:
        for packet in self._demuxer.read_from_start(with_audio=True):
            if packet.pts is not None:
                end_seconds = float(packet.time_base * (packet.pts + (packet.duration or 0)))
                self._end_seconds = max(self._end_seconds, end_seconds)
            self._record_errors()
            yield packet

    def _record_errors(self) -> None:
        demuxer = self._demuxer
        is_logged = demuxer.format_name in RESYNCING_FORMATS and any(
            component == demuxer.container.format.name for _, component, _ in self._log_records
        )
        if is_logged or demuxer.error_count:
            self._error_positions.append(len(self._timestamps))
        demuxer.error_count = 0
        self._log_records.clear()

    def _find_gaps(self, timestamps: list[int]) -> list[int]:
        """The frames that follow an unusually long interval, near a demuxer error or a dropout."""
        gaps = set(self._discontinuous_pts)
        for position in set(self._error_positions):
            # An error while the file is opened can be anywhere in the packets that FFmpeg probes.
            stop = position + (2 * MAX_REORDER_PACKETS if position else MAX_PROBED_PACKETS)
            pairs = list(pairwise(timestamps[max(position - MAX_REORDER_PACKETS, 0) : stop]))
            max_step = 1.5 * median([pts - previous for previous, pts in pairs] or [0])
            gaps.update(pts for previous, pts in pairs if pts - previous > max_step)
        return sorted(gaps)

    def _add_packet(self, packet: Packet) -> None:
        pts = packet.dts if packet.pts is None else packet.pts
        if packet.pts is None:
            self.has_valid_timestamps = False
        else:
            self._check_order(packet, packet.pts)
            if self._follows_lost_packets(packet):
                self._discontinuous_pts.append(packet.pts)
            if packet.is_keyframe or not self._seek_points:
                self._add_seek_point(packet, packet.pts)
        if not packet.is_discard:
            self._packet_count += 1
            is_zeroed = memoryview(packet)[: len(ZERO_PREFIX)] == ZERO_PREFIX
            self._zeroed_count = self._zeroed_count + 1 if is_zeroed else 0
            if pts is not None and pts >= self._first_pts:
                self._timestamps.append(pts)
                if self._demuxer.format_name == "gif":
                    # After corrupt data, FFmpeg joins frames in one packet and decodes the first.
                    self._skipped_frame_pts += [pts] * (len(GIF_FRAME_START.findall(packet)) - 1)

    def _follows_lost_packets(self, packet: Packet) -> bool:
        """In a transport stream, tell a dropout from a variable frame rate."""
        demuxer, previous = self._demuxer, self._previous_packet
        self._previous_packet = packet
        if demuxer.format_name != "mpegts" or previous is None:
            return False
        if previous.dts is None or previous.pos is None or packet.dts is None or packet.pos is None:
            return False
        if packet.dts - previous.dts < 1.5 * demuxer.frame_duration:
            return False
        size = min(packet.pos - previous.pos, transport_stream.MAX_CONTINUITY_BYTES)
        data = demuxer.file.read(previous.pos, size + transport_stream.MAX_HEADER_END)
        return not transport_stream.is_continuous(data, self._stream.id)

    def _check_order(self, packet: Packet, pts: int) -> None:
        stream = self._stream
        delay = abs(pts - (pts if packet.dts is None else packet.dts))
        # A corrupt ctts box would otherwise hide frames, as an edit list does.
        if self._demuxer.format_name == "mov" and delay > (stream.duration or 0) + self._max_delay:
            raise VideoError("damaged_video", "the MP4 or MOV timestamp table is corrupt")
        if pts <= self._settled_pts or (packet.is_keyframe and pts < self._max_pts):
            self.has_valid_timestamps = False
        self._max_pts = max(self._max_pts, pts)
        self._recent_pts.append(pts)
        if len(self._recent_pts) > MAX_REORDER_PACKETS:
            self._settled_pts = max(self._settled_pts, self._recent_pts.popleft())

    def _add_seek_point(self, packet: Packet, pts: int) -> None:
        demuxer = self._demuxer
        if not self._seek_points:
            self._seek_points.append(SeekPoint(pts, is_first=True))
        elif demuxer.layout is Layout.OTHER and demuxer.format_name not in BYTE_SEEK_FORMATS:
            self._seek_points.append(SeekPoint(pts))
        elif packet.pos is not None:
            # A byte seek would miss an FLV sequence header that replaces the first one.
            if demuxer.format_name == "flv" and packet.has_sidedata("new_extradata"):
                self._is_seekable = False
            if self._is_seekable:
                skipped_range = self._find_skipped_range(pts, packet.pos)
                self._seek_points.append(SeekPoint(pts, False, packet.pos, skipped_range))

    def _find_skipped_range(self, pts: int, byte_offset: int) -> tuple[int, int] | None:
        byte_range = None
        if self._demuxer.layout is Layout.FRAGMENTED_MP4:
            byte_range = self._fragments.find_preceding_range(byte_offset)
        elif self._demuxer.layout is Layout.MATROSKA:
            # The demuxer indexes each keyframe that it reads by the position of its cluster.
            entries = self._stream.index_entries
            if (position := entries.search_timestamp(pts)) >= 0:
                byte_range = entries[0].pos, entries[position].pos
        return byte_range if byte_range and byte_range[0] < byte_range[1] <= byte_offset else None

    def _detect_truncation(self) -> Truncation | None:
        # An interrupted download into a preallocated file ends in zeros.
        zeroed_count = self._zeroed_count if self._stream.cctx.name in NONZERO_CODECS else 0
        missing_count = max(self._count_missing_frames(), 0) + zeroed_count
        if not missing_count and not self._demuxer.has_partial_packet:
            return None
        available = self._timestamps[: len(self._timestamps) - zeroed_count]
        last_pts = max(available, default=self._first_pts)
        return Truncation(max(missing_count, 1), self._to_seconds(last_pts))

    def _to_seconds(self, pts: int) -> float:
        return float((pts - self._first_pts) * self._stream.time_base)

    def _count_missing_frames(self) -> int:
        demuxer, stream = self._demuxer, self._stream
        if demuxer.format_name in ANIMATION_FORMATS:
            return self._count_missing_animation_frames()
        if demuxer.format_name in ("mov", "avi"):
            entry_count = sum(
                each.size > 0 and not each.is_discard for each in stream.index_entries
            )
            missing_count = entry_count - self._packet_count
            if demuxer.format_name == "avi" and self._timestamps:
                # AVI's timestamps count packets, so after a lost one a seek would disagree.
                self.has_valid_timestamps &= missing_count <= 0 or demuxer.has_partial_packet
                # A truncated AVI has lost its index, but its header has the length.
                shortfall = stream.frames - max(self._timestamps)
                missing_count = max(missing_count, round(shortfall / demuxer.frame_duration) - 1)
            if missing_count > 0 or demuxer.layout is not Layout.FRAGMENTED_MP4:
                return missing_count
        if self._stated_seconds is None or demuxer.format_name in UNSTATED_DURATION_FORMATS:
            return 0
        shortfall_seconds = self._stated_seconds - self._end_seconds
        has_error = demuxer.has_partial_packet or bool(self._error_positions)
        if shortfall_seconds <= DURATION_TOLERANCE_SECONDS and not has_error:
            return 0
        return self._estimate_missing_frames(self._stated_seconds)

    def _count_missing_animation_frames(self) -> int:
        file = self._demuxer.file
        if self._demuxer.format_name == "gif":  # No stated length, but a trailer byte.
            return int(b"\0;" not in file.read(max(file.size - 16, 0), 16))
        if self._demuxer.format_name == "apng":
            control_chunk = file.read(0, ANIMATION_HEADER_BYTES).partition(b"acTL")[2]
            return int.from_bytes(control_chunk[:4]) - self._packet_count
        return ceil(self._packet_count * (get_riff_size(file) / file.size - 1))

    def _estimate_missing_frames(self, end_seconds: float) -> int:
        """Count the frames that fit between the last few and the video's stated end."""
        end_seconds = min(end_seconds, get_stream_seconds(self._stream) or end_seconds)
        tail = sorted(self._timestamps[-2 * MAX_REORDER_PACKETS :])
        if not tail:
            return 0
        steps = [pts - previous for previous, pts in pairwise(tail) if pts > previous]
        frame_duration = median(steps or [self._demuxer.frame_duration])
        # B-frames that are stored after the last available packet leave holes in the tail.
        tail = tail[-MAX_REORDER_PACKETS // 2 :]
        end_pts = end_seconds / float(self._stream.time_base * 1)
        return round((end_pts - tail[0]) / frame_duration) - len(tail)

    def _compute_chunk_scale(self) -> int:
        """Every open reads the whole MP4 sample table: keep it smaller than a chunk's packets."""
        demuxer = self._demuxer
        if demuxer.format_name not in ("mov", "avi") or demuxer.layout is not Layout.OTHER:
            return 1
        entry_count = sum(len(stream.index_entries) for stream in demuxer.container.streams)
        frame_bytes = demuxer.file.size / max(len(self._stream.index_entries), 1)
        scale = entry_count * SAMPLE_TABLE_ENTRY_BYTES / (frame_bytes * chunks.CHUNK_FRAME_COUNT)
        return min(max(ceil(scale), 1), MAX_CHUNK_SCALE) if entry_count > 10_000 else 1


def measure_end_seconds(demuxer: Demuxer) -> float | None:
    """The end time of the remaining video packets or, if there are none, of the audio."""
    end_times = [
        (
            packet.stream_index == demuxer.stream.index,
            packet.time_base * (packet.pts + (packet.duration or 0)),
        )
        for packet in demuxer.read_from_start(with_audio=True)
        if packet.pts is not None
    ]
    return float(max(end_times)[1]) if end_times else None
