"""Probing an uploaded file in a child process, which a malformed file can exhaust or crash."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from multiprocessing.connection import Connection
from typing import IO

from primacut_core.errors import PrimacutError, VideoError
from primacut_core.settings import Settings
from primacut_core.video.info import VideoInfo

# The child's limit is CPU time, which does not depend on load or on the storage's latency.
WALL_TIME_FACTOR = 10


class VideoProber:
    """Reuses child processes, since starting one costs far more than a probe.

    There are as many children as there have been concurrent calls; the caller bounds those.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._idle_processes: deque[_ProbeProcess] = deque()

    def probe(self, file: IO[bytes], name: str) -> VideoInfo:
        """Return the properties of `file`. Raises VideoError unless its first frame decodes."""
        process = self._acquire_process()
        try:
            result = process.probe(file, name, self._settings)
        except BaseException:
            process.kill()
            raise
        self._idle_processes.append(process)
        if isinstance(result, PrimacutError):
            raise result
        return result

    def close(self) -> None:
        while self._idle_processes:
            self._idle_processes.pop().kill()

    def _acquire_process(self) -> _ProbeProcess:
        while True:
            try:
                process = self._idle_processes.pop()
            except IndexError:
                return _ProbeProcess()
            if process.is_alive():
                return process
            process.kill()


class _ProbeProcess:
    """The parent's end of the protocol in `probe_process`."""

    def __init__(self) -> None:
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "primacut_service.uploads.probe_process"],
                stdin=child_socket.fileno(),
                # Each BLAS thread would reserve memory that counts against the limit.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        self._connection = Connection(parent_socket.detach())

    def probe(self, file: IO[bytes], name: str, settings: Settings) -> VideoInfo | PrimacutError:
        deadline = time.monotonic() + WALL_TIME_FACTOR * settings.probe_timeout_seconds
        size = file.seek(0, os.SEEK_END)
        try:
            self._connection.send((name, size, settings))
            while (timeout := deadline - time.monotonic()) > 0 and self._connection.poll(timeout):
                message = self._connection.recv()
                if not isinstance(message, range):
                    return message
                file.seek(message.start)
                self._connection.send_bytes(file.read(len(message)))
        except EOFError, ConnectionError:
            exit_code = self._process.wait()
            if exit_code != -signal.SIGXCPU:
                raise _build_exit_error(exit_code, settings) from None
        raise VideoError(
            "probe_limit_exceeded",
            f"decoding the first frame takes over {settings.probe_timeout_seconds:g} s "
            "(PRIMACUT_PROBE_TIMEOUT_SECONDS)",
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


def build_memory_error(settings: Settings) -> VideoError:
    return VideoError(
        "probe_limit_exceeded",
        f"decoding the first frame needs over {settings.probe_memory_bytes:,} bytes of memory "
        "(PRIMACUT_PROBE_MEMORY_BYTES)",
    )


def _build_exit_error(exit_code: int, settings: Settings) -> Exception:
    if -exit_code in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE):
        return VideoError(
            "damaged_video",
            f"the decoder crashed on the first frame ({signal.Signals(-exit_code).name}), under a "
            f"memory limit of {settings.probe_memory_bytes:,} bytes (PRIMACUT_PROBE_MEMORY_BYTES)",
        )
    return RuntimeError(f"the probe process exited with code {exit_code}")
