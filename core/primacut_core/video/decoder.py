"""Decoding packets into frames with increasing timestamps, concealing corruption as players do."""

import heapq
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import av
from av.video.frame import PictureType

from primacut_core.settings import Settings
from primacut_core.video.limits import get_decoder_options
from primacut_core.video.streams import get_tag
from primacut_core.video.timeline import MAX_BACKWARD_SECONDS, Packet

# FFmpeg's own decoders ignore WebM's alpha channel.
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
MAX_THREAD_COUNT = 16
# Each frame thread holds about two frames.
THREAD_FRAME_BYTES = 100 * 2**20
# In progressive streams of these codecs every packet is a frame, so a missing one was lost.
FRAME_PER_PACKET_CODECS = ("h264", "hevc", "vp9", "av1", "mpeg2video", "mjpeg", "prores", "dnxhd")
MAX_B_FRAME_COUNT = 16


@dataclass(frozen=True)
class TimedFrame:
    frame: av.VideoFrame | None
    """None for a frame that could not be decoded; the previous image stays on display."""
    pts: int
    duration_pts: int
    is_corrupt: bool


def create_codec_context(
    stream: av.VideoStream, settings: Settings, thread_count: int
) -> av.VideoCodecContext:
    """The stream's decoder, with fewer threads than `thread_count` if its frames are large."""
    context = source = stream.cctx
    if source.name in ALPHA_DECODERS and get_tag(stream.metadata, "alpha_mode") == "1":
        created = av.CodecContext.create(ALPHA_DECODERS[source.name], "r")
        assert isinstance(created, av.VideoCodecContext)
        context = created
        for name in ("colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(context, name, getattr(source, name))
    bits_per_pixel = source.format.padded_bits_per_pixel if source.format else 12
    frame_bytes = max(source.width * source.height * bits_per_pixel // 8, 1)
    max_count = (
        1 if context.is_hwaccel else min(THREAD_FRAME_BYTES // frame_bytes, MAX_THREAD_COUNT)
    )
    context.options = dict(get_decoder_options(settings))
    context.thread_count = max(min(thread_count, max_count), 1)
    context.thread_type = "FRAME"
    return context


class FrameDecoder:
    """One run of a codec context, from a keyframe on.

    With a GPU context, decoding errors are raised, since they may be the device's fault.
    """

    def __init__(
        self, context: av.VideoCodecContext, time_base: float, frame_duration: int
    ) -> None:
        self._context, self._time_base, self._frame_duration = context, time_base, frame_duration
        self._pending_pts: list[int] = []
        self._corrupt_pts: set[int] = set()
        self._has_error = False

    def decode_indexed(
        self, packets: Iterable[Packet], *, first_pts: int, gap_timestamps: Collection[int] = ()
    ) -> Iterator[TimedFrame]:
        """Decode packets whose pts are valid. A frame that fails to decode keeps its index."""
        frames = self._match_packets(self._track_packets(packets, first_pts), first_pts)
        return _propagate_corruption(frames, gap_timestamps)

    def decode_unindexed(self, packets: Iterable[Packet]) -> Iterator[TimedFrame]:
        """Decode packets whose pts may be missing or repeated, and derive increasing ones."""
        return _propagate_corruption(self._derive_timestamps(packets), ())

    def _decode(self, packets: Iterable[Packet]) -> Iterator[av.VideoFrame]:
        if self._context.is_open:
            self._context.flush_buffers()
        for packet in packets:
            if packet.is_corrupt and packet.pts is not None:
                self._corrupt_pts.add(packet.pts)
            yield from self._decode_packet(packet)
        yield from self._decode_packet(None)

    def _decode_packet(self, packet: Packet | None) -> list[av.VideoFrame]:
        try:
            return self._context.decode(packet)
        except av.FFmpegError as error:
            if self._context.is_hwaccel or isinstance(error, MemoryError):
                raise
            self._has_error = True
            return []

    def _track_packets(self, packets: Iterable[Packet], first_pts: int) -> Iterator[Packet]:
        for packet in packets:
            if packet.pts is not None and packet.pts >= first_pts and not packet.is_discard:
                heapq.heappush(self._pending_pts, packet.pts)
            yield packet

    def _match_packets(self, packets: Iterable[Packet], first_pts: int) -> Iterator[TimedFrame]:
        pending, last_pts, may_have_fields = self._pending_pts, first_pts - 1, False
        codec = self._context.codec.canonical_name
        for frame in chain(self._decode(packets), [None]):
            pts = None if frame is None else frame.pts
            if frame is not None and (pts is None or pts <= last_pts):
                continue
            # H.264 may store each field in its own packet, which then yields no frame.
            may_have_fields |= codec == "h264" and frame is not None and frame.interlaced_frame
            is_lost = not may_have_fields and (self._has_error or codec in FRAME_PER_PACKET_CODECS)
            while pending and (pts is None or pending[0] <= pts):
                pending_pts = heapq.heappop(pending)
                if pending_pts != pts and pending_pts > last_pts and is_lost:
                    last_pts = pending_pts
                    yield TimedFrame(None, pending_pts, self._frame_duration, is_corrupt=True)
            if frame is not None and pts is not None:
                last_pts = pts
                if may_have_fields and self._has_error:
                    self._corrupt_pts.add(pts)
                    self._has_error = False
                yield self._build_timed_frame(frame, pts)

    def _derive_timestamps(self, packets: Iterable[Packet]) -> Iterator[TimedFrame]:
        previous, offset, follows_error = None, 0, False
        max_backward = MAX_BACKWARD_SECONDS / self._time_base
        for frame, next_frame in pairwise(chain(self._decode(packets), [None])):
            assert frame is not None
            stated_pts = frame.best_effort_timestamp
            next_pts = None if next_frame is None else next_frame.best_effort_timestamp
            if previous is None:
                pts = stated_pts or 0
            elif stated_pts is None or (
                # A corrupt timestamp: the next frame continues from the previous one.
                next_pts is not None
                and previous.pts - offset < next_pts < stated_pts - max_backward
            ):
                pts = previous.pts + previous.duration_pts
            else:
                if stated_pts + offset < previous.pts - max_backward:
                    offset = previous.pts + previous.duration_pts - stated_pts
                pts = max(stated_pts + offset, previous.pts + 1)
            previous = self._build_timed_frame(frame, pts)
            # Which frame failed is unknown here, so those on both sides of it are flagged.
            is_corrupt = previous.is_corrupt or follows_error or self._has_error
            follows_error, self._has_error = self._has_error, False
            yield replace(previous, is_corrupt=is_corrupt)

    def _build_timed_frame(self, frame: av.VideoFrame, pts: int) -> TimedFrame:
        is_corrupt = (
            frame.is_corrupt or bool(frame.decode_error_flags) or frame.pts in self._corrupt_pts
        )
        duration = frame.duration if frame.duration > 0 else self._frame_duration
        return TimedFrame(frame, pts, duration, is_corrupt)


def _propagate_corruption(
    frames: Iterable[TimedFrame], gap_timestamps: Collection[int]
) -> Iterator[TimedFrame]:
    """Flag the frames that may be predicted from a corrupt one.

    A corrupt I- or P-frame affects the rest of its GOP and the B-frames displayed just before it.
    A corrupt B-frame affects only the B-frames adjacent to it.
    """
    b_frames: list[TimedFrame] = []
    is_reference_corrupt = False
    for timed in chain(frames, [None]):
        frame = timed.frame if timed else None
        is_b_frame = frame is not None and frame.pict_type == PictureType.B
        if timed and is_b_frame and len(b_frames) < MAX_B_FRAME_COUNT:
            b_frames.append(timed)
            continue
        is_keyframe = frame is not None and frame.key_frame
        follows_gap = any(each and each.pts in gap_timestamps for each in (*b_frames, timed))
        if timed and not is_keyframe:
            is_reference_corrupt |= timed.is_corrupt or follows_gap
        is_corrupt = is_reference_corrupt or any(each.is_corrupt for each in b_frames)
        for each in b_frames:
            yield replace(each, is_corrupt=True) if is_corrupt else each
        b_frames.clear()
        if timed:
            if is_keyframe:
                is_reference_corrupt = timed.is_corrupt
            yield replace(timed, is_corrupt=True) if is_reference_corrupt or follows_gap else timed
