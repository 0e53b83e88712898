"""The deployment's metrics. Counters are in Redis, and change together with the records."""

from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from primacut_core.jobs import redis_keys
from primacut_core.jobs.connection import translate_redis_errors
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.workers import WorkerRegistry
from primacut_core.schemas.job import TERMINAL_STATUSES
from primacut_core.stages import SEGMENT

if TYPE_CHECKING:
    from primacut_core.jobs.store import JobStore

LATENCY_BUCKETS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14400, float("inf"))


@dataclass(frozen=True)
class Metrics:
    queued_job_count: int
    running_job_count: int
    pending_step_count: int
    worker_count: int
    failing_cleanup_count: int
    frame_count: int
    ended_job_counts: dict[str, int]
    latency_buckets: list[tuple[float, int]]
    """Each upper bound in seconds, with its cumulative count."""
    latency_sum_seconds: float


def compute_increments(before: JobRecord | None, after: JobRecord | None) -> dict[str, float]:
    """Return what the change of a record adds to each field of the totals hash."""
    increments: dict[str, float] = {
        "steps_waiting": _count_pending_steps(after) - _count_pending_steps(before)
    }
    if before and after:
        increments["frames"] = max(_count_segmented(after) - _count_segmented(before), 0)
        if after.finished_at and not before.finished_at:
            seconds = after.finished_at - after.created_at
            bucket = next(bound for bound in LATENCY_BUCKETS if seconds <= bound)
            increments[f"ended:{after.status}"] = increments[f"latency:{bucket}"] = 1
            increments["latency_sum"] = seconds
    return {field: amount for field, amount in increments.items() if amount}


@translate_redis_errors()
def read_metrics(store: JobStore) -> Metrics:
    totals = store.redis.hgetall(redis_keys.TOTALS)

    def get_count(field: str) -> int:
        return round(float(totals.get(field, 0)))

    cumulative_counts = accumulate(get_count(f"latency:{bound}") for bound in LATENCY_BUCKETS)
    return Metrics(
        queued_job_count=store.redis.zcard(redis_keys.format_status_key("queued")),
        running_job_count=store.redis.zcard(redis_keys.format_status_key("running")),
        pending_step_count=get_count("steps_waiting"),
        worker_count=len(WorkerRegistry(store).list_workers()),
        failing_cleanup_count=store.redis.zcard(redis_keys.FAILING_CLEANUPS),
        frame_count=get_count("frames"),
        ended_job_counts={status: get_count(f"ended:{status}") for status in TERMINAL_STATUSES},
        latency_buckets=list(zip(LATENCY_BUCKETS, cumulative_counts, strict=True)),
        latency_sum_seconds=float(totals.get("latency_sum", 0)),
    )


def _count_pending_steps(record: JobRecord | None) -> int:
    if record is None:
        return 0
    return len(record.execution.pending_steps) + record.execution.unlisted_step_count


def _count_segmented(record: JobRecord) -> int:
    return record.execution.frame_counts.get(SEGMENT.name, 0)
