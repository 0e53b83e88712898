"""Child processes that are restarted when they exit, and stopped in reverse order."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

from primacut_core.errors import PrimacutError

POLL_INTERVAL_SECONDS = 0.1
TASK_INTERVAL_SECONDS = 1
STOP_TIMEOUT_SECONDS = 10
MIN_START_INTERVAL_SECONDS = 5
PR_SET_PDEATHSIG = 1


class StopRequestedError(Exception):
    """The supervisor received SIGINT, SIGTERM or SIGHUP."""


@dataclass
class ChildProcess:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] | None

    def start(self) -> None:
        # In its own session, so that Ctrl-C does not stop Redis before the worker has exited.
        self.process = subprocess.Popen(
            self.command,
            env=self.environment,
            start_new_session=True,
            preexec_fn=_set_parent_death_signal,
        )
        self.start_time = time.monotonic()

    def stop(self) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_TIMEOUT_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class ProcessSupervisor(ExitStack):
    """After a stop signal, the waiting methods raise `StopRequestedError`."""

    def __init__(self, is_disk_full: Callable[[], bool]) -> None:
        super().__init__()
        self._is_disk_full = is_disk_full
        self._is_stop_requested = False
        self._children: list[ChildProcess] = []
        self._periodic_tasks: list[Callable[[], object]] = []
        self._next_task_time = 0.0

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                previous_handler = signal.signal(number, self._request_stop)
                self.callback(signal.signal, number, previous_handler)
        return super().__enter__()

    def start_child(
        self, name: str, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> None:
        child = ChildProcess(name, command, environment)
        child.start()
        self._children.append(child)
        self.callback(child.stop)

    def add_periodic_task(self, task: Callable[[], object]) -> None:
        """Run `task` now, and every `TASK_INTERVAL_SECONDS` while supervising."""
        task()
        self._periodic_tasks.append(task)

    def wait_until_started(self, is_started: Callable[[], bool]) -> None:
        """Raise if a child exits first, unless a signal or a full disk is the cause."""
        while not is_started():
            for child in self._children:
                status = child.process.poll()
                if status is not None and status >= 0 and not self._is_disk_full():
                    raise PrimacutError(
                        "not_started", f"the {child.name} exited at startup with status {status}"
                    )
            self._poll()

    def supervise_forever(self) -> None:
        while True:
            self._poll()

    def _poll(self) -> None:
        if self._is_stop_requested:
            raise StopRequestedError
        now = time.monotonic()
        for child in self._children:
            status = child.process.returncode
            if status is not None and now - child.start_time >= MIN_START_INTERVAL_SECONDS:
                cause = ", and the disk is full" if self._is_disk_full() else ""
                # stderr may be a file on that disk.
                with suppress(OSError):
                    print(
                        f"the {child.name} exited with status {status}{cause}; restarting it",
                        file=sys.stderr,
                    )
                child.stop()  # Its own children may have survived it.
                child.start()
            elif status is None:
                child.process.poll()
        if now >= self._next_task_time:
            self._next_task_time = now + TASK_INTERVAL_SECONDS
            for task in self._periodic_tasks:
                task()
        time.sleep(POLL_INTERVAL_SECONDS)

    def _request_stop(self, *_: object) -> None:
        self._is_stop_requested = True


def _set_parent_death_signal() -> None:
    """Even a SIGKILL of the parent must leave no Redis server using the data directory."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
