"""Requeues steps with expired leases; deletes abandoned uploads, scratch objects and expired jobs.

Every API and worker process runs a reaper. It acts only on the content of a record, never on the
absence of one, because Redis may have been lost.
"""

import time

import structlog

from primacut_core.errors import PrimacutError, UnavailableError
from primacut_core.jobs import redis_keys, transitions
from primacut_core.jobs.cleanup import clean_up_terminal_job, delete_job_objects
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.scheduler import Scheduler
from primacut_core.jobs.step_transitions import expire_leases
from primacut_core.jobs.store import JobStore, NoSuchJobError, UnreadableRecordError
from primacut_core.storage.base import Storage

logger = structlog.get_logger()

REAP_INTERVAL_SECONDS = 1.0
# After a Redis outage, live workers and uploads get this long to renew their leases.
GRACE_PERIOD_SECONDS = 4.0
# Deferring `cleanup_at` by this delay also keeps other reapers from claiming the job.
CLEANUP_RETRY_DELAYS_SECONDS = (10, 10, 30, 60, 300)


class Reaper:
    def __init__(self, store: JobStore, storage: Storage, scheduler: Scheduler) -> None:
        self._store, self._storage, self._scheduler = store, storage, scheduler
        self._connected_since: float | None = None

    def reap_expired_jobs(self) -> None:
        self._scheduler.notify_workers()
        try:
            now = self._store.get_time()
            self._connected_since = self._connected_since or time.monotonic()
            if time.monotonic() - self._connected_since >= GRACE_PERIOD_SECONDS:
                for job_id in self._store.iterate_due_job_ids(redis_keys.DUE, now):
                    self.reconcile_job(job_id)
        except UnavailableError:
            self._connected_since = None
            raise

    def reconcile_job(self, job_id: str) -> None:
        """Apply whatever is due. Raises only UnavailableError, so no one job stops the loop."""
        try:
            record, (expired_steps, is_cleanup_due) = self._store.update(
                job_id, self._apply_expirations
            )
            for step_name in expired_steps:
                logger.warning("lease expired", job=job_id, step=step_name)
            if is_cleanup_due:
                self._clean_up(record)
        except NoSuchJobError, UnreadableRecordError:
            pass
        except UnavailableError:
            raise
        except Exception:
            logger.exception("reconciliation failed", job=job_id)

    def _apply_expirations(self, record: JobRecord, now: float) -> tuple[list[str], bool]:
        settings = self._store.settings
        expired_steps = expire_leases(record, now, settings)
        if record.expires_at is not None and record.expires_at <= now:
            transitions.delete_job(record, now, settings)
        if record.cleanup_at is None or record.cleanup_at > now:
            return expired_steps, False
        if record.status == "uploading":
            transitions.delete_job(record, now, settings)
        delays = CLEANUP_RETRY_DELAYS_SECONDS
        record.cleanup_at = now + delays[min(record.cleanup_attempt_count, len(delays) - 1)]
        record.cleanup_attempt_count += 1
        return expired_steps, True

    def _clean_up(self, record: JobRecord) -> None:
        try:
            if record.status != "deleted":
                clean_up_terminal_job(self._storage, record)
            elif delete_job_objects(self._store, self._storage, record):
                self._store.purge_record(record.id)
                return
        except PrimacutError as error:
            logger.warning("cleanup failed", job=record.id, cause=error.detail)
            return

        def finish_cleanup(current: JobRecord, _: float) -> None:
            current.cleanup_attempt_count = 0
            # A tombstone that waits for a child job stays due, as does a record that has changed.
            if current.status != "deleted" and current.cleanup_at == record.cleanup_at:
                current.cleanup_at, current.unused_background_ids = None, []

        self._store.update(record.id, finish_cleanup)
