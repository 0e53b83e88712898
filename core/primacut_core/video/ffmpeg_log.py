"""Capturing the errors that FFmpeg reports only in its log."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import av

LogRecords = list[tuple[int, str, str]]
"""Each record's level, FFmpeg component and message."""

# During a capture, PyAV sends other threads' errors to this logger, and so to stderr by default.
logging.getLogger("libav").addHandler(logging.NullHandler())

_lock = threading.Lock()
# The log level is global, so the last capture to end restores it.
_saved_levels: list[int | None] = []


@contextmanager
def capture_ffmpeg_log() -> Iterator[LogRecords]:
    """Collect the errors that FFmpeg logs on this thread."""
    with _lock:
        _saved_levels.append(av.logging.get_level())
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as log_records:
            yield log_records
    finally:
        with _lock:
            av.logging.set_level(_saved_levels.pop())
