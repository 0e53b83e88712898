"""Scratch directories in TMPDIR that do not outlive their step, even if its process is killed.

The owner holds a lock on its directory. The kernel releases that when the process dies, and any
worker on the machine then deletes the directory.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DIRECTORY_PREFIX = "primacut-step-"


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    # It gets its final name once it is locked, so that no other worker takes it for abandoned.
    new_path = Path(tempfile.mkdtemp(prefix=f".{DIRECTORY_PREFIX}"))
    with _lock_directory(new_path):
        path = new_path.rename(new_path.with_name(new_path.name.removeprefix(".")))
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


def delete_abandoned_directories() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{DIRECTORY_PREFIX}*"):
        with suppress(OSError), _lock_directory(path):  # In use, or another user's.
            shutil.rmtree(path)


@contextmanager
def _lock_directory(path: Path) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
