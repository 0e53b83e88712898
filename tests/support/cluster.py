"""A real deployment on this machine's loopback: Redis, SeaweedFS, APIs and workers."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self
from unittest.mock import patch

import httpx
import redis

from primacut.launcher.redis_server import DURABILITY_ARGUMENTS
from primacut_core.errors import PrimacutError
from primacut_core.jobs.services import Services
from primacut_core.settings import Settings
from primacut_core.storage import open_storage

PRIMACUT = (sys.executable, "-m", "primacut")
FAULTY_WORKER = Path(__file__).with_name("faulty_worker.py")
# Explicit, so that boto3 looks for credentials nowhere else.
S3_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "primacut",
    "AWS_SECRET_ACCESS_KEY": "primacut-test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
TRANSIENT_ERRORS = (httpx.TransportError, redis.RedisError, PrimacutError)


def wait_until[Value](condition: Callable[[], Value | None], seconds: float = 240) -> Value:
    deadline = time.monotonic() + seconds
    while True:
        with suppress(*TRANSIENT_ERRORS):
            if value := condition():
                return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"condition not met within {seconds} s")
        time.sleep(0.02)


def find_free_ports(count: int) -> list[int]:
    """Below the range for outgoing connections, so that they stay free while a server is down."""
    ports: list[int] = []
    while len(ports) < count:
        port = 12_000 + int.from_bytes(os.urandom(2)) % 18_000
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports += [port] * (port not in ports)
    return ports


def find_program(*names: str) -> str:
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        raise FileNotFoundError(f"{names[0]} is not on PATH; `make tools` installs it")
    return path


class Process:
    """A command in a process group of its own, which can be killed and started again."""

    def __init__(self, command: Sequence[str], environment: dict[str, str], log: Path) -> None:
        self.command, self.environment, self.log = command, environment, log
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def signal(self, number: int) -> None:
        if self.popen.returncode is None:
            os.killpg(self.popen.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.popen.wait()


class LocalCluster(ExitStack):
    def __init__(self, directory: Path, **settings: object) -> None:
        """`settings` are PRIMACUT_ variables, by their names in `Settings`."""
        super().__init__()
        self.directory, self._count = directory, 0
        self.environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("PRIMACUT_", "AWS_"))},
            **_variables({"storage_url": (directory / "storage").as_uri(), **settings}),
            "TMPDIR": str(directory),
        }

    def __enter__(self) -> Self:
        return super().__enter__()

    def run(self, name: str, command: Sequence[str], **settings: object) -> Process:
        self._count += 1
        log = self.directory / f"{name}-{self._count}.log"
        process = Process(command, self.environment | _variables(settings), log)
        self.callback(process.kill)
        return process

    def start_redis(self, *arguments: str) -> Process:
        (port,), server = find_free_ports(1), find_program("valkey-server", "redis-server")
        files = ("--dir", str(self.directory), "--save", "")
        self.redis = self.run(
            "redis",
            [
                server,
                "--bind",
                "127.0.0.1",
                "--port",
                str(port),
                *DURABILITY_ARGUMENTS,
                *files,
                *arguments,
            ],
        )
        self.environment["PRIMACUT_REDIS_URL"] = url = f"redis://127.0.0.1:{port}"
        wait_until(redis.Redis.from_url(url).ping)
        return self.redis

    def start_s3(self) -> Process:
        parts = ("s3", "master", "volume", "filer")
        flags = [f"{part}.{kind}" for part in parts for kind in ("port", "port.grpc")]
        ports = dict(zip(flags, find_free_ports(len(flags)), strict=True))
        self.s3_environment = S3_CREDENTIALS | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}"
        }
        self.use_s3(self.s3_environment, "s3://primacut/cluster")
        (self.directory / "s3").mkdir()
        command = [
            *(
                find_program("weed"),
                f"-logdir={self.directory}",
                "server",
                f"-dir={self.directory / 's3'}",
                "-s3",
            ),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3.port.iceberg=0", "-master.volumeSizeLimitMB=1024", "-volume.max=100"),
            *("-master.electionTimeout=1s", "-volume.minFreeSpace=100MiB"),
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]
        usage = subprocess.run([command[0], "server", "-h"], capture_output=True, check=False)
        if b"s3.port.lance" in usage.stdout + usage.stderr:  # Added after release 4.18.
            command.append("-s3.port.lance=0")
        self.s3 = self.run("s3", command)
        self.wait_for_storage()
        return self.s3

    def use_s3(self, variables: dict[str, str], url: str) -> None:
        # boto3 in this process reads them too.
        self.enter_context(patch.dict(os.environ, variables))
        self.environment |= variables | {"PRIMACUT_STORAGE_URL": url}

    def wait_for_storage(self) -> None:
        storage = open_storage(self.environment["PRIMACUT_STORAGE_URL"])

        def is_writable() -> bool:
            storage.check()
            storage.put("probe/file", b"x" * 4096)
            storage.delete("probe")
            return True

        wait_until(is_writable)

    def start_api(self, *prefix: str, **settings: object) -> Process:
        (port,) = find_free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        self.api = self.run("api", [*prefix, *PRIMACUT, "api", "--port", str(port)], **settings)
        self.wait_until_ready("/healthz")
        return self.api

    def start_worker(self, *prefix: str, is_faulty: bool = False, **settings: object) -> Process:
        """With `is_faulty`, the worker injects the faults that a job's metadata describes."""
        command = [sys.executable, "-P", str(FAULTY_WORKER)] if is_faulty else [*PRIMACUT, "worker"]
        worker = self.run("worker", [*prefix, *command], **settings)
        wait_until(lambda: "worker ready" in worker.log.read_text() or worker.popen.poll())
        if worker.popen.returncode:
            raise RuntimeError(worker.log.read_text())
        return worker

    def wait_until_ready(self, path: str = "/readyz") -> None:
        with httpx.Client(base_url=self.url) as http:
            wait_until(lambda: http.get(path).is_success)

    def services(self, **settings: object) -> Services:
        names = ("redis_url", "storage_url")
        values = {name: self.environment[f"PRIMACUT_{name.upper()}"] for name in names}
        return Services(Settings.model_validate(values | settings))


def _variables(settings: dict[str, object]) -> dict[str, str]:
    return {f"PRIMACUT_{name.upper()}": str(value) for name, value in settings.items()}
