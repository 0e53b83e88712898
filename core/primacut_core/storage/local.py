"""Storage in a directory."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from primacut_core.storage.base import (
    BLOCK_BYTES,
    MissingObjectError,
    ProgressCallback,
    Storage,
    StorageFullError,
    StorageUnavailableError,
    Upload,
)

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class LocalStorage(Storage):
    def __init__(self, root: str | Path) -> None:
        self._root = Path(root)

    def check(self) -> None:
        with _translate_errors():
            self._root.mkdir(parents=True, exist_ok=True)
        if not os.access(self._root, os.W_OK):
            raise StorageUnavailableError("the directory is not writable")

    def start_upload(self, key: str, max_size: int = 0) -> Upload:  # noqa: ARG002
        with _translate_errors():
            return _FileUpload(self._root, self._root / key)

    def get_size(self, key: str) -> int:
        with _translate_errors(read_key=key):
            return (self._root / key).stat().st_size

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        with _translate_errors(read_key=key), (self._root / key).open("rb") as file:
            file.seek(start)
            return file.read(None if stop is None else stop - start)

    def copy(self, source_key: str, target_key: str, on_progress: ProgressCallback) -> None:
        # Objects are replaced, never modified in place, so a hard link is as good as a copy.
        target_path = self._root / target_key
        with suppress(OSError):
            target_path.parent.mkdir(parents=True, exist_ok=True)
            target_path.hardlink_to(self._root / source_key)
            _sync_parents(self._root, target_path)
            return
        with self.open(source_key, on_progress) as file, self.open_writer(target_key) as upload:
            shutil.copyfileobj(file, upload, BLOCK_BYTES)

    def list_prefixes(self, prefix: str) -> Iterator[str]:
        return (path.name for path in self._root.glob(f"{prefix}/*/"))

    def delete(self, prefix: str) -> None:
        with _translate_errors():
            while (self._root / prefix).exists():
                with suppress(FileNotFoundError):  # Another process is deleting it too.
                    shutil.rmtree(self._root / prefix)


class _FileUpload:
    def __init__(self, root: Path, path: Path) -> None:
        self._root, self._path = root, path
        self._partial_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._partial_path.open("wb")

    def write(self, data: bytes, /) -> int:
        with _translate_errors():
            return self._file.write(data)

    def commit(self) -> None:
        """Sync the data and the directory entries: a power loss must not contradict a record."""
        with _translate_errors():
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()
            self._partial_path.replace(self._path)
            _sync_parents(self._root, self._path)

    def abort(self) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            self._partial_path.unlink()


def _sync_parents(root: Path, path: Path) -> None:
    for directory in path.parents:
        if directory.is_relative_to(root):
            descriptor = os.open(directory, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextmanager
def _translate_errors(read_key: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if read_key and error.errno == errno.ENOENT:
            raise MissingObjectError(read_key) from error
        if error.errno in DISK_FULL_ERRNOS:
            raise StorageFullError from error
        raise StorageUnavailableError(error.strerror or type(error).__name__) from error
