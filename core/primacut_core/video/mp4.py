"""The parts of the ISO base media file format (MP4, MOV) that FFmpeg does not expose."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from primacut_core.errors import VideoError
from primacut_core.video.block_cache import BlockCache

FIRST_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide", b"pnot", b"styp")
MAX_BOX_COUNT = 10_000
# FFmpeg allocates about 40 bytes for each declared sample while it opens the file.
MAX_SAMPLE_COUNT = 12_000_000
MAX_UNBACKED_SAMPLE_COUNT = 100_000
MIN_SAMPLE_BYTES = 4
FRAGMENT_SIGNATURE = b"moof\0\0\0\x10mfhd"
TAIL_STEP_BYTES = 2**18
MAX_TAIL_BYTES = 2**26


class Box(NamedTuple):
    type: bytes
    start: int
    payload_start: int
    stop: int
    is_truncated: bool


def read_boxes(file: BlockCache, start: int, stop: int) -> Iterator[Box]:
    """Yield the sibling boxes in the byte range, up to the first malformed one."""
    while start + 8 <= stop:
        size, box_type, large_size = struct.unpack(">I4sQ", file.read(start, 16).ljust(16, b"\0"))
        size, header_size = (large_size, 16) if size == 1 else (size or stop - start, 8)
        if size < header_size:
            return
        yield Box(
            box_type, start, start + header_size, min(start + size, stop), start + size > stop
        )
        start += size


def find_boxes(file: BlockCache, parent: Box | None, *path: bytes) -> Iterator[Box]:
    """Yield the descendants of `parent` (None: the file) along `path`, a list of box types."""
    start, stop = (0, file.size) if parent is None else (parent.payload_start, parent.stop)
    for _, box in zip(range(MAX_BOX_COUNT), read_boxes(file, start, stop), strict=False):
        if box.type == path[0]:
            yield from find_boxes(file, box, *path[1:]) if path[1:] else [box]


def check_sample_count(file: BlockCache, movie: Box) -> None:
    """Refuse a `moov` box whose sample tables would exhaust memory."""
    sample_count = 0
    for media in find_boxes(file, movie, b"trak", b"mdia"):
        for table in find_boxes(file, media, b"minf", b"stbl"):
            if not _is_indexed_by_chunk(file, media, table):
                for sizes in find_boxes(file, table, b"stsz"):
                    sample_count += int.from_bytes(file.read(sizes.payload_start + 8, 4))
    if sample_count > max(file.size // MIN_SAMPLE_BYTES, MAX_UNBACKED_SAMPLE_COUNT):
        raise VideoError(
            "damaged_video",
            f"the MP4 or MOV header declares {sample_count:,} samples, "
            f"but the file has only {file.size:,} bytes",
        )
    if sample_count > MAX_SAMPLE_COUNT:
        raise VideoError(
            "video_too_long",
            f"the file has {sample_count:,} samples; the limit is {MAX_SAMPLE_COUNT:,}",
        )


def _is_indexed_by_chunk(file: BlockCache, media: Box, table: Box) -> bool:
    """PCM audio has one sample for each time unit, and FFmpeg indexes it in groups."""
    handler = next(find_boxes(file, media, b"hdlr"), None)
    times = next(find_boxes(file, table, b"stts"), None)
    if handler is None or times is None or file.read(handler.payload_start + 8, 4) != b"soun":
        return False
    entry_count, _, duration = struct.unpack(
        ">3I", file.read(times.payload_start + 4, 12).ljust(12, b"\0")
    )
    return bool(entry_count == duration == 1)


def find_last_fragment(file: BlockCache) -> Box | None:
    """The last `moof` box, if it is near the end of the file and has absolute timestamps."""
    for stop in range(file.size, max(file.size - MAX_TAIL_BYTES, 0), -TAIL_STEP_BYTES):
        start = max(stop - TAIL_STEP_BYTES, 0)
        position = file.read(start, stop - start + len(FRAGMENT_SIGNATURE)).rfind(
            FRAGMENT_SIGNATURE
        )
        if position >= 0 and start + position >= 4:
            box = next(read_boxes(file, start + position - 4, file.size), None)
            return box if box and any(find_boxes(file, box, b"traf", b"tfdt")) else None
    return None


class FragmentLocator:
    """Follows a sequential read of the file, so that every box header comes from the cache."""

    def __init__(self, file: BlockCache) -> None:
        self._boxes = read_boxes(file, 0, file.size)
        self._position = 0
        self._range: tuple[int, int] | None = None

    def find_preceding_range(self, byte_offset: int) -> tuple[int, int] | None:
        """The offsets of the first `moof` and of the last one before `byte_offset`."""
        while self._position <= byte_offset and (box := next(self._boxes, None)):
            self._position = box.stop
            if box.type == b"moof":
                self._range = (self._range[0] if self._range else box.start, box.start)
        return self._range
