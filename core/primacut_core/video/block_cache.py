"""An LRU cache of a file's blocks, shared by all the containers that are open on the file."""

import io
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO

Opener = Callable[[], IO[bytes]]

BLOCK_BYTES = 2**15
CACHE_BYTES = 2**25


class BlockCache:
    """Lets the probe, adjacent chunks and an export's audio share one read of each byte."""

    def __init__(self, opener: Opener) -> None:
        with ExitStack() as stack:
            self._file = stack.enter_context(opener())
            self._file.seek(0, io.SEEK_END)
            self.size = self._file.tell()
            self.close = weakref.finalize(self, stack.pop_all().close)
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes from `offset`; fewer only at the end of the file."""
        parts, stop = [], min(offset + size, self.size)
        while offset < stop:
            index, start = divmod(offset, BLOCK_BYTES)
            parts.append(self._get_block(index)[start : start + stop - offset])
            offset = (index + 1) * BLOCK_BYTES
        return b"".join(parts)

    def _get_block(self, index: int) -> bytes:
        with self._lock:
            if index in self._blocks:
                self._blocks.move_to_end(index)
            else:
                self._file.seek(index * BLOCK_BYTES)
                self._blocks[index] = self._file.read(BLOCK_BYTES)
                if len(self._blocks) * BLOCK_BYTES > CACHE_BYTES:
                    self._blocks.popitem(last=False)
            return self._blocks[index]


class FileView(io.RawIOBase):
    """A seekable file over a BlockCache, with `patch` replacing the bytes at `patch_offset`.

    It has no `name`, since FFmpeg would take format hints from one.
    """

    def __init__(self, cache: BlockCache, patch_offset: int = 0, patch: bytes = b"") -> None:
        self._cache, self._patch_offset, self._patch = cache, patch_offset, patch
        self._position = 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._cache.size)[whence]
        if not 0 <= position < 2**63:
            return -1  # A corrupt index can point anywhere.
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self._cache.read(self._position, self._cache.size if size < 0 else size)
        offset = self._patch_offset - self._position
        start, stop = max(offset, 0), min(offset + len(self._patch), len(data))
        if start < stop:
            data = data[:start] + self._patch[start - offset : stop - offset] + data[stop:]
        self._position += len(data)
        return data
