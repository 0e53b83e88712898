"""Paths and file objects, as the source of an upload and the target of a download."""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from primacut_core.names import make_printable

type PathLike = str | os.PathLike[str]
type FileArgument = PathLike | IO[bytes]


class UploadSource:
    """A binary file from its current position on, in the form that httpx reads.

    httpx would rewind the file itself to 0 and take its length from `fileno`, which is wrong for a
    pipe or a decompressing reader.
    """

    def __init__(self, file: IO[bytes], default_name: str) -> None:
        name = getattr(file, "name", None)
        is_named = isinstance(name, str | os.PathLike) and Path(name).name
        self.name = make_printable(Path(str(name)).name) if is_named else default_name
        self._file, self._was_read = file, False
        self._start = file.tell() if _is_seekable(file) else None

    @property
    def can_restart(self) -> bool:
        return self._start is not None or not self._was_read

    def read(self, size: int) -> bytes:
        self._was_read = True
        return self._file.read(size)

    def tell(self) -> int:
        return self.seek(0, os.SEEK_CUR)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if self._start is None:
            raise io.UnsupportedOperation("seek")
        self._file.seek(offset + self._start if whence == os.SEEK_SET else offset, whence)
        return self._file.tell() - self._start


class DownloadTarget:
    """A binary file that receives a download from its current position on."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.byte_count = file, 0
        self._start = file.tell() if _is_seekable(file) else None

    def write(self, data: bytes) -> None:
        self.byte_count += len(data)
        # An unbuffered file may write only a part; a writer that returns None has taken it all.
        while (written := self._file.write(data)) is not None and written < len(data):
            data = data[written:]

    def discard(self) -> bool:
        """Remove what was written, and return whether that was possible."""
        if self.byte_count and self._start is not None:
            self._file.seek(self._start)
            self._file.truncate()
            self.byte_count = 0
        return not self.byte_count


@contextmanager
def open_upload(file: FileArgument, argument_name: str) -> Iterator[UploadSource]:
    """Open a path, or wrap a file object, which stays open afterwards."""
    if isinstance(file, str | os.PathLike):
        with Path(file).open("rb") as opened_file:
            yield UploadSource(opened_file, argument_name)
    else:
        check_binary_file(file, argument_name, "read")
        yield UploadSource(file, argument_name)


@contextmanager
def open_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` only if the block succeeds."""
    partial_path = path.with_name(f".{secrets.token_hex(8)}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial_path.open("wb") as file:
            yield file
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def check_binary_file(file: object, argument_name: str, method_name: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method_name):
        raise TypeError(
            f"{argument_name} must be a path or a binary file object with {method_name}(), "
            f"not {type(file).__name__}"
        )


def _is_seekable(file: IO[bytes]) -> bool:
    return hasattr(file, "seekable") and file.seekable()
