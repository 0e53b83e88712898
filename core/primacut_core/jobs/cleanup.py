"""Deletion of the stored objects that a record no longer refers to."""

from primacut_core.jobs import keys
from primacut_core.jobs.backup import save_snapshot
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.store import JobStore
from primacut_core.storage.base import Storage


def list_active_children(store: JobStore, record: JobRecord) -> list[str]:
    """Return the ids of the child jobs that may still read this job's objects."""
    children = store.get_records(record.child_job_ids)
    return [child.id for child in children if not child.is_terminal and child.status != "deleted"]


def delete_job_objects(store: JobStore, storage: Storage, record: JobRecord) -> bool:
    """Delete all of a deleted job's objects. Return False if an active child still needs them."""
    if list_active_children(store, record):
        return False
    storage.delete(keys.format_job_prefix(record.id))
    return True


def clean_up_terminal_job(storage: Storage, record: JobRecord) -> None:
    """Save the job's snapshot, and delete its scratch and superseded objects."""
    # Deletions come first, because they make room on a full storage.
    storage.delete(keys.format_scratch_prefix(record.id))
    _delete_unused_analyses(storage, record)
    for file_id in record.unused_background_ids:
        storage.delete(keys.format_background_prefix(record.id, file_id))
    save_snapshot(storage, record)
    # The previous snapshot referred to these.
    _delete_superseded_outputs(storage, record)


def _delete_unused_analyses(storage: Storage, record: JobRecord) -> None:
    """Those of earlier runs and attempts, and all of a job that did not succeed."""
    prefix = keys.format_analysis_prefix(record.id)
    for run_token in list(storage.list_prefixes(prefix)):
        if record.status != "succeeded" or run_token != str(record.execution.run_token):
            storage.delete(f"{prefix}/{run_token}")
    for step_name, retry_state in record.execution.retries.items():
        for attempt_index in range(retry_state.attempt_index):
            storage.delete(f"{prefix}/{keys.format_attempt_path(record, step_name, attempt_index)}")


def _delete_superseded_outputs(storage: Storage, record: JobRecord) -> None:
    """Those of earlier attempts, and of exports that were repeated with other parameters."""
    prefix = keys.format_outputs_prefix(record.id)
    for name in list(storage.list_prefixes(prefix)):
        format_name, _, token = name.partition(".")
        output = record.outputs.get(format_name)
        if output and output.status == "succeeded" and int(token) < (output.token or 0):
            storage.delete(f"{prefix}/{name}")
