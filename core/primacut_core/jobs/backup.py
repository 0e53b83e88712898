"""Snapshots of terminal jobs' records, stored beside their masks in case Redis is lost."""

from collections.abc import Iterator
from typing import Literal

from pydantic import ValidationError

from primacut_core.jobs import keys, redis_keys
from primacut_core.jobs.connection import translate_redis_errors
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.store import JobStore
from primacut_core.schemas.job import TERMINAL_STATUSES
from primacut_core.storage.base import MissingObjectError, Storage

type RestoreOutcome = Literal["restored", "known", "unfinished", "unreadable"]


def save_snapshot(storage: Storage, record: JobRecord) -> None:
    """Store the record without its unfinished exports, and without its webhook delivery."""
    snapshot = record.model_copy(deep=True)
    snapshot.outputs = {
        name: output
        for name, output in record.outputs.items()
        if output.status in TERMINAL_STATUSES
    }
    snapshot.execution.pending_steps, snapshot.execution.leases = [], {}
    snapshot.webhook, snapshot.cleanup_at, snapshot.cleanup_attempt_count = None, None, 0
    storage.put(keys.format_snapshot_key(record.id), snapshot.model_dump_json().encode())


def load_snapshot(storage: Storage, job_id: str) -> JobRecord:
    return JobRecord.model_validate_json(storage.read(keys.format_snapshot_key(job_id)))


def restore(store: JobStore, storage: Storage) -> Iterator[tuple[str, RestoreOutcome]]:
    """Insert the snapshots that Redis lacks. Yields each stored job's id and outcome."""
    for job_id in storage.list_prefixes(keys.JOBS_PREFIX):
        try:
            record = load_snapshot(storage, job_id)
        except MissingObjectError:
            with translate_redis_errors():
                is_known = store.redis.exists(redis_keys.format_job_key(job_id))
            yield job_id, "known" if is_known else "unfinished"
        except ValidationError:
            yield job_id, "unreadable"
        else:
            yield job_id, "restored" if store.insert(record) else "known"
