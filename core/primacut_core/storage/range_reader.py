"""A seekable file over range requests, with adaptive read-ahead.

Demuxers seek often, so blocks of a fixed large size would fetch many times the file.
"""

import io
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

MIN_FETCH_BYTES = 2**16
MAX_FETCH_BYTES = 2**22
# A fetch is this fraction of the sequential run before it, which bounds the unused bytes.
READ_AHEAD_RATIO = 0.25
# Several, because audio and video can lie in different regions of a file.
MAX_BLOCK_COUNT = 4


class _Block(NamedTuple):
    start: int
    data: bytes
    run_start: int
    """The offset at which the sequential run that led to this block started."""

    @property
    def stop(self) -> int:
        return self.start + len(self.data)


class RangeReader(io.RawIOBase):
    def __init__(
        self, read_range: Callable[[int, int], bytes], size: int, on_read: Callable[[], object]
    ) -> None:
        self._read_range, self._size, self._on_read = read_range, size, on_read
        self._position = 0
        self._blocks: deque[_Block] = deque(maxlen=MAX_BLOCK_COUNT)

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(f"cannot seek to negative offset {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        cached = (block for block in self._blocks if block.start <= self._position < block.stop)
        block = next(cached, None) or self._fetch_block(len(buffer))
        offset = self._position - block.start
        data = memoryview(block.data)[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch_block(self, requested_size: int) -> _Block:
        self._on_read()
        start = run_start = self._position
        for block in self._blocks:
            if 0 <= start - block.stop <= len(block.data):  # A short skip continues the run.
                run_start = block.run_start
                self._blocks.remove(block)
                break
        size = max(requested_size, MIN_FETCH_BYTES, int((start - run_start) * READ_AHEAD_RATIO))
        stop = min(start + min(size, MAX_FETCH_BYTES), self._size)
        self._blocks.append(_Block(start, self._read_range(start, stop), run_start))
        return self._blocks[-1]
