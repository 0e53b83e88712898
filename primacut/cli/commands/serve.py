"""`primacut serve`: the API, a worker and Redis, as children of this process."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from primacut.launcher.data_directory import DataDirectory
from primacut.launcher.redis_server import start_redis
from primacut.launcher.supervisor import ProcessSupervisor, StopRequestedError
from primacut_core.errors import PrimacutError
from primacut_core.settings import load_settings
from primacut_service.auth.exposure import check_exposure

PRIMACUT = (sys.executable, "-P", "-m", "primacut")
LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def run_command(*, host: str, port: int, data_path: Path | None) -> int:
    settings = load_settings()
    check_exposure(host, settings)
    data = DataDirectory.from_flag(data_path)
    with suppress(StopRequestedError), ExitStack() as stack:
        if not (lock := data.try_lock()):
            raise PrimacutError("in_use", f"another `primacut serve` is using {data.path}")
        stack.callback(lock.release)
        _check_port(host, port)
        # In the foreground, so that a first download shows its progress. On a full disk the API
        # must start in any case, to let jobs be deleted.
        if not data.is_disk_full() and (status := _prepare_models(settings.methods[0])):
            return status
        supervisor = stack.enter_context(ProcessSupervisor(data.is_disk_full))
        environment = os.environ | {
            "PRIMACUT_STORAGE_URL": settings.storage_url or data.storage_path.as_uri(),
            "PRIMACUT_REDIS_URL": settings.redis_url or start_redis(data, settings, supervisor),
        }
        supervisor.start_child("worker", [*PRIMACUT, "worker"], environment)
        api_command = [*PRIMACUT, "api", "--host", host, "--port", str(port)]
        supervisor.start_child("API", api_command, environment)
        url = httpx.URL(scheme="http", host=LOOPBACK_BY_WILDCARD.get(host, host), port=port)
        with httpx.Client(base_url=url, trust_env=False) as http:
            supervisor.wait_until_started(
                lambda: _is_successful(http, "/healthz" if data.is_disk_full() else "/readyz")
            )
        with suppress(OSError):  # stderr may be a file on the full disk.
            print(f"Primacut is at {url} and keeps its jobs in {data.path}", file=sys.stderr)
            if data.is_disk_full():
                print("the disk is full: delete jobs or other files to run jobs", file=sys.stderr)
        supervisor.supervise_forever()
    return 0


def _prepare_models(method: str) -> int:
    """Return the exit status of preparing `method`."""
    status = subprocess.call([*PRIMACUT, "prepare", method])
    if not status and method != "sam2":
        # A first prompt preview would time out while it is built. Other jobs run without it.
        subprocess.call([*PRIMACUT, "prepare", "sam2"])
    return status


def _check_port(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise PrimacutError("in_use", f"cannot listen on {host}:{port}: {error.strerror}") from None


def _is_successful(http: httpx.Client, path: str) -> bool:
    try:
        return http.get(path).is_success
    except httpx.TransportError:
        return False
