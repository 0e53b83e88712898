"""Conversion of a record to the job that the API returns."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime

from primacut_core.jobs.record import JobRecord
from primacut_core.schemas.job import Job, Output, Progress
from primacut_core.stages import STAGES, compute_frames_done


def build_job_response(
    record: JobRecord, *, now: float, queue_position: int | None, root_path: str
) -> Job:
    outputs_url = f"{root_path}/jobs/{record.id}/outputs"
    outputs = {
        name: Output(
            status=output.status,
            url=f"{outputs_url}/{name}" if is_downloadable(record, name) else None,
            error=output.error,
        )
        for name, output in record.outputs.items()
    }
    options = record.options.redact_for_job()
    times = record.model_dump(include={"created_at", "started_at", "finished_at", "expires_at"})
    return Job(
        **record.model_dump(include={"id", "status", "video", "warnings", "summary", "error"}),
        **{name: time and datetime.fromtimestamp(time, UTC) for name, time in times.items()},
        options=options,
        source_url=options.source_url,
        parent_job_id=options.parent_job_id,
        metadata=record.options.metadata,
        progress=_build_progress(record, now, queue_position),
        outputs=outputs,
    )


def is_downloadable(record: JobRecord, format_name: str) -> bool:
    return record.status == record.outputs[format_name].status == "succeeded"


def compute_queue_position(owner: str, rank: int, queue_lengths: Mapping[str, int]) -> int:
    """Return a job's 1-based position under round-robin scheduling over owners.

    Args:
        owner: The job's owner.
        rank: The job's 0-based position among its owner's queued jobs.
        queue_lengths: The number of queued jobs of each owner, next to be served first.
    """
    position, round_count = rank + 1, rank + 1
    for other_owner, queue_length in queue_lengths.items():
        if other_owner == owner:
            round_count = rank  # The remaining owners follow this one in each round.
        else:
            position += min(queue_length, round_count)
    return position


def _build_progress(record: JobRecord, now: float, queue_position: int | None) -> Progress:
    total = record.frames_total
    frame_counts = Counter(record.execution.frame_counts)
    for step_name, lease in record.execution.leases.items():
        frame_counts[step_name.partition("-")[0]] += lease.frame_count
    done = compute_frames_done(record.options.method, {name: frame_counts[name] for name in STAGES})
    done = (total or 0) if record.status == "succeeded" else min(done, total or 0)
    eta_seconds = None
    if record.status == "running" and total and record.started_at and 0 < done < total:
        eta_seconds = round((now - record.started_at) * (total - done) / done, 1)
    return Progress(
        frames_done=done, frames_total=total, eta_seconds=eta_seconds, queue_position=queue_position
    )
