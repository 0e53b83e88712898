"""The child process that probes files, under limits on memory and CPU time.

Its standard input is a socket. It receives `(name, size, settings)`, sends a `range` for each part
of the file that it needs, and finally sends a `VideoInfo` or a `PrimacutError`. The parent reads
the storage, so that a storage error is never mistaken for a corrupt file.
"""

import io
import math
import resource
import signal
import sys
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import IO, Any

from primacut_core.errors import PrimacutError
from primacut_core.settings import Settings
from primacut_core.video.info import VideoInfo
from primacut_core.video.opening import open_file
from primacut_service.uploads.probe import build_memory_error

READ_BYTES = 2**16


class _RemoteFile(io.RawIOBase):
    def __init__(self, connection: Connection, size: int) -> None:
        self._connection, self._size, self._position = connection, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(f"cannot seek to position {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        span = range(self._position, min(self._position + min(len(buffer), READ_BYTES), self._size))
        if not span:
            return 0
        self._connection.send(span)
        byte_count = self._connection.recv_bytes_into(buffer)
        self._position += byte_count
        return byte_count


def _set_soft_limit(kind: int, value: int) -> None:
    hard_limit = resource.getrlimit(kind)[1]
    if hard_limit != resource.RLIM_INFINITY:
        value = min(value, hard_limit)
    resource.setrlimit(kind, (value, hard_limit))


def _probe_file(
    connection: Connection, name: str, size: int, settings: Settings
) -> VideoInfo | PrimacutError:
    def open_remote_file() -> IO[bytes]:
        return io.BufferedReader(_RemoteFile(connection, size), READ_BYTES)

    cpu_deadline = time.process_time() + settings.probe_timeout_seconds
    _set_soft_limit(resource.RLIMIT_CPU, math.ceil(cpu_deadline))
    if sys.platform == "linux":  # Elsewhere, this limit does not cover mapped memory.
        _set_soft_limit(resource.RLIMIT_DATA, int(settings.probe_memory_bytes))
    try:
        with closing(open_file(open_remote_file, name, settings)) as source:
            return source.info
    except MemoryError:
        return build_memory_error(settings)
    except PrimacutError as error:
        # The reader reports every FFmpeg error as a corrupt file, a failed allocation included.
        return build_memory_error(settings) if isinstance(error.__context__, MemoryError) else error


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group.
    _set_soft_limit(resource.RLIMIT_CORE, 0)
    connection = Connection(sys.stdin.fileno())
    with suppress(EOFError, ConnectionError):  # The parent has exited.
        while True:
            connection.send(_probe_file(connection, *connection.recv()))


if __name__ == "__main__":
    main()
