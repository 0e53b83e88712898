"""Renews a step's lease while it runs, and ends the process if the step hangs."""

import os
import time
from collections.abc import Callable
from typing import Self

import structlog

from primacut_core.background import run_periodically
from primacut_core.jobs.step_transitions import Claim, LeaseLostError
from primacut_core.jobs.store import JobStore

logger = structlog.get_logger()

HEARTBEAT_INTERVAL_SECONDS = 0.5
# A step hangs if it reads no byte and produces no frame for this long.
STALL_TIMEOUT_SECONDS = 900
# The same limit once the lease is lost, as after a cancellation.
ABANDONED_STALL_TIMEOUT_SECONDS = 30


class ShutdownRequestedError(Exception):
    """The worker received SIGTERM."""


class Heartbeat:
    def __init__(self, store: JobStore, claim: Claim, is_stopping: Callable[[], bool]) -> None:
        self._store, self._claim, self._is_stopping = store, claim, is_stopping
        self._frame_count, self._is_lease_lost = 0, False
        self._renewed_at = time.monotonic()
        # Counted in heartbeats, so that time in which the whole process is frozen is excluded.
        self._stalled_seconds = 0.0

    def __enter__(self) -> Self:
        self._stop_event = run_periodically(
            self._send_heartbeat, HEARTBEAT_INTERVAL_SECONDS, at_once=False
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()

    def record_progress(self) -> None:
        """Reset the watchdog. Raises LeaseLostError or ShutdownRequestedError to stop the step."""
        self._stalled_seconds = 0
        if self._is_lease_lost:
            raise LeaseLostError
        if self._is_stopping():
            raise ShutdownRequestedError

    def count_frame(self) -> None:
        self._frame_count += 1
        self.record_progress()

    def verify_lease(self) -> None:
        """Call before each write: after a freeze or an outage, the lease may have been lost."""
        if time.monotonic() - self._renewed_at > self._store.settings.lease_seconds / 2:
            self._renew_lease()
        self.record_progress()

    def _send_heartbeat(self) -> None:
        self._stalled_seconds += HEARTBEAT_INTERVAL_SECONDS
        timeout = ABANDONED_STALL_TIMEOUT_SECONDS if self._is_lease_lost else STALL_TIMEOUT_SECONDS
        if self._stalled_seconds > timeout:
            logger.error(
                "step hangs; restarting the process",
                job=self._claim.job_id,
                step=str(self._claim.step),
            )
            os._exit(1)  # Celery starts a replacement, and the lease expires.
        self._renew_lease()

    def _renew_lease(self) -> None:
        request_time = time.monotonic()
        if self._store.renew_lease(self._claim.job_id, self._claim.token, self._frame_count):
            self._renewed_at = request_time
        else:
            self._is_lease_lost = True
