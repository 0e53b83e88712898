"""Disk space reserved for Redis's append-only file.

With `appendfsync always`, Redis exits when it cannot append, and a job can only be deleted through
Redis. Blocks preallocated past the file's end belong to it, so no other program can take them.
"""

import ctypes
import shutil
import sys
from contextlib import suppress
from pathlib import Path

MAX_RESERVE_BYTES = 32 * 2**20
MAX_DISK_FRACTION = 0.05
FALLOC_FL_KEEP_SIZE = 1


def reserve_append_space(redis_directory: Path) -> None:
    """Preallocate space after the current append-only file, where Linux and the disk allow it."""
    if sys.platform != "linux":
        return
    byte_count = min(
        MAX_RESERVE_BYTES, int(MAX_DISK_FRACTION * shutil.disk_usage(redis_directory).total)
    )
    for path in redis_directory.glob("appendonlydir/*.incr.aof"):
        # A rewrite may delete the file at any time. If the call fails, the earlier reserve stays.
        with suppress(FileNotFoundError), path.open("r+b") as file:
            offset, length = ctypes.c_int64(file.seek(0, 2)), ctypes.c_int64(byte_count)
            ctypes.CDLL(None).fallocate(file.fileno(), FALLOC_FL_KEEP_SIZE, offset, length)
