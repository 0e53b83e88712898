"""The `--data` directory, which holds the storage and the Redis files of `primacut serve`."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from platformdirs import user_data_path

# Below this, a worker claims no steps.
MIN_FREE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class DataDirectory:
    path: Path

    @classmethod
    def from_flag(cls, path: Path | None) -> Self:
        return cls((path or user_data_path("primacut")).expanduser().resolve())

    @property
    def storage_path(self) -> Path:
        return self.path / "storage"

    @property
    def redis_path(self) -> Path:
        return self.path / "redis"

    def try_lock(self) -> FileLock | None:
        """Create and lock the directory. Returns None if another process holds the lock."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(self.path / "lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            return None
        return lock

    def is_disk_full(self) -> bool:
        return shutil.disk_usage(self.path).free < MIN_FREE_BYTES
