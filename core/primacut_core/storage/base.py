"""What both back ends do. Keys are made by Primacut alone, never from a user's text."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Protocol

from primacut_core.errors import PrimacutError, UnavailableError

BLOCK_BYTES = 2**21


class MissingObjectError(PrimacutError):
    def __init__(self, key: str) -> None:
        super().__init__("missing_object", f"{key} is not in the storage")


class StorageFullError(PrimacutError):
    def __init__(self) -> None:
        super().__init__("storage_full", "the storage is full; delete jobs or give it more room")


class StorageUnavailableError(UnavailableError):
    def __init__(self, cause: str) -> None:
        super().__init__("storage_unavailable", f"the storage is unavailable ({cause})")


class Upload(Protocol):
    """An object in the making. Nobody can read it until it is committed."""

    def write(self, data: bytes, /) -> int: ...

    def commit(self) -> None: ...

    def abort(self) -> None:
        """Never raises: `Storage.delete` removes whatever this could not."""


class Storage(ABC):
    @abstractmethod
    def check(self) -> None:
        """Raise StorageDownError unless the storage answers. Makes its bucket or folder."""

    @abstractmethod
    def start_upload(self, key: str) -> Upload: ...

    @abstractmethod
    def size(self, key: str) -> int: ...

    @abstractmethod
    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes: ...

    @abstractmethod
    def folders(self, folder: str) -> Iterator[str]:
        """The names of the folders directly inside one."""

    @abstractmethod
    def delete(self, folder: str) -> None:
        """Remove all that is in a folder, unfinished uploads too."""

    @contextmanager
    def open_writer(self, key: str) -> Iterator[Upload]:
        upload = self.start_upload(key)
        try:
            yield upload
            upload.commit()
        except BaseException:
            upload.abort()
            raise

    def put(self, key: str, data: bytes) -> None:
        with self.open_writer(key) as upload:
            upload.write(data)

    def open(self, key: str, on_read: Callable[[], object] = lambda: None) -> IO[bytes]:
        """A seekable file that fetches a block at a time."""
        return io.BufferedReader(_Blocks(self, key, on_read), BLOCK_BYTES)


class _Blocks(io.RawIOBase):
    def __init__(self, storage: Storage, key: str, on_read: Callable[[], object]) -> None:
        self._storage, self._key, self._on_read = storage, key, on_read
        self._size, self._position = storage.size(key), 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        if stop <= self._position:
            return 0
        self._on_read()
        block = self._storage.read(self._key, self._position, stop)
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)
