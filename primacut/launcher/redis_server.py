"""A private Redis-protocol server for a data directory."""

import hashlib
import os
import shutil
import stat
import sys
import tempfile
from functools import partial
from pathlib import Path

import redis
from filelock import FileLock
from redis.backoff import NoBackoff
from redis.retry import Retry

from primacut.launcher.conda_forge import install_packages
from primacut.launcher.data_directory import DataDirectory
from primacut.launcher.disk_reserve import reserve_append_space
from primacut.launcher.supervisor import ProcessSupervisor
from primacut_core.errors import PrimacutError
from primacut_core.settings import Settings

# An accepted job must survive a power failure, and no record may be evicted.
DURABILITY_ARGUMENTS = (
    *("--appendonly", "yes"),
    *("--appendfsync", "always"),
    *("--maxmemory-policy", "noeviction"),
)
VALKEY_PACKAGE = "valkey-server >=8"
SHARED_MEMORY_DIRECTORY = "/dev/shm"


def start_redis(data: DataDirectory, settings: Settings, supervisor: ProcessSupervisor) -> str:
    """Start the server under `supervisor`, and return its URL once it responds."""
    data.redis_path.mkdir(mode=0o700, exist_ok=True)
    socket_path = _prepare_socket_path(data)
    supervisor.callback(shutil.rmtree, socket_path.parent, ignore_errors=True)
    command = [
        _find_or_install_server(settings),
        *("--port", "0", "--unixsocket", str(socket_path), "--unixsocketperm", "700"),
        *("--dir", str(data.redis_path), "--save", "", "--logfile", "log"),
        *DURABILITY_ARGUMENTS,
    ]
    supervisor.start_child(f"Redis server (log: {data.redis_path / 'log'})", command)
    supervisor.wait_until_started(lambda: _is_responding(socket_path))
    supervisor.add_periodic_task(partial(reserve_append_space, data.redis_path))
    return get_redis_url(data)


def get_redis_url(data: DataDirectory) -> str:
    """The URL of the server that `start_redis` has started, in this or another process."""
    return f"unix://{_prepare_socket_path(data)}"


def _prepare_socket_path(data: DataDirectory) -> Path:
    """A path in a private directory that is the same for every process that uses `data`."""
    # A socket's path is limited to about 100 bytes, and a full disk has no room for a directory.
    is_writable = os.access(SHARED_MEMORY_DIRECTORY, os.W_OK)
    name = f"primacut-{hashlib.sha256(os.fsencode(data.path)).hexdigest()[:16]}"
    directory = Path(SHARED_MEMORY_DIRECTORY if is_writable else tempfile.gettempdir(), name)
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.geteuid() or stat.S_IMODE(status.st_mode) & 0o077:
        raise PrimacutError("in_use", f"the socket directory {directory} is not this user's alone")
    return directory / "redis"


def _is_responding(socket_path: Path) -> bool:
    try:
        with redis.Redis(unix_socket_path=str(socket_path), retry=Retry(NoBackoff(), 0)) as client:
            return bool(client.ping())
    except redis.RedisError:
        return False


def _find_or_install_server(settings: Settings) -> str:
    if program := shutil.which("valkey-server") or shutil.which("redis-server"):
        return program
    prefix = settings.cache_directory / "valkey"
    settings.cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(prefix.with_suffix(".lock")):
        if not (prefix / "installed").exists():
            print(f"installing valkey-server from conda-forge in {prefix}", file=sys.stderr)
            try:
                install_packages(prefix, [VALKEY_PACKAGE])
            except Exception as error:
                raise PrimacutError(
                    "no_redis",
                    f"cannot install valkey-server ({error}); put valkey-server or redis-server "
                    "on PATH, or set PRIMACUT_REDIS_URL",
                ) from None
            (prefix / "installed").touch()
    return str(prefix / "bin" / "valkey-server")
