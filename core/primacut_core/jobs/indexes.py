"""The sorted sets that are derived from each record, and updated in the same transaction."""

from primacut_core.jobs import redis_keys
from primacut_core.jobs.record import JobRecord

# A cleanup is reported as failing once it has needed more attempts than this.
MAX_EXPECTED_CLEANUP_ATTEMPTS = 2


def get_index_scores(record: JobRecord | None) -> dict[str, float]:
    """Return the job's score in each sorted set that contains it.

    Job ids sort by creation time, so the listings use lexicographic order and score 0.
    """
    if record is None:
        return {}
    owner, status, execution = record.owner, record.status, record.execution
    is_cleanup_failing = record.cleanup_attempt_count > MAX_EXPECTED_CLEANUP_ATTEMPTS
    scores = {
        redis_keys.format_listing_key(owner, status): 0,
        redis_keys.format_listing_key(owner, None): 0 if record.is_visible else None,
        redis_keys.format_status_key(status): 0 if status in ("queued", "running") else None,
        redis_keys.format_ready_key(owner): (
            execution.scheduled_at if execution.pending_steps else None
        ),
        redis_keys.DUE: record.due_at,
        redis_keys.WEBHOOKS: record.webhook.next_attempt_at if record.webhook else None,
        redis_keys.FAILING_CLEANUPS: 0 if is_cleanup_failing else None,
    }
    return {key: score for key, score in scores.items() if score is not None}
