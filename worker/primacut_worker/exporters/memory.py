"""Returning freed memory to the operating system."""

import ctypes
import platform


def release_freed_memory() -> None:
    """Call before opening an encoder, so that its memory does not add to an earlier step's.

    glibc keeps the frame buffers that each thread freed: about 700 MB after one 4K export.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
