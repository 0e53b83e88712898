"""The changes of a step's state, in the order of the stage table. They modify only the record."""

from dataclasses import dataclass
from typing import NamedTuple

from primacut_core.jobs.record import ExecutionState, JobRecord, Lease, OutputState, RetryState
from primacut_core.jobs.transitions import end_job, redact_source_url
from primacut_core.schemas.job import Failure
from primacut_core.schemas.manifest import JobSummary, JobWarning
from primacut_core.settings import Settings
from primacut_core.stages import (
    ARCHIVE,
    DOWNLOAD,
    EXPORT,
    INDEX,
    Stage,
    Step,
    get_next_stage,
    list_steps,
)
from primacut_core.video.info import VideoInfo

# A short job finishes within one time slice; a long one then yields to its owner's other jobs.
CHUNKS_PER_TIME_SLICE = 4
OUTAGE_RETRY_DELAY_SECONDS = 1.0
WORKER_ERROR_RETRY_DELAY_SECONDS = 2.0
# The delay after each error of a step from a storage that is reachable. One more fails the step.
STORAGE_RETRY_DELAYS_SECONDS = (0.5, 1, 2, 4, 8, 16, 30, 30, 30)


class Claim(NamedTuple):
    job_id: str
    step: Step
    token: int


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """What a completed step adds to the record. None leaves a field unchanged."""

    frame_count: int = 0
    chunk_count: int | None = None
    video: VideoInfo | None = None
    source_digest: str | None = None
    first_frame: int | None = None
    frames_total: int | None = None
    warnings: list[JobWarning] | None = None
    summary: JobSummary | None = None


class LeaseLostError(Exception):
    """The lease expired, or the job was cancelled, deleted or restarted."""


def depends_on_model(step: Step) -> bool:
    """Whether the step belongs to a run, all of whose steps must use the same model."""
    return step.stage not in (DOWNLOAD, EXPORT)


def claim_step(
    record: JobRecord,
    now: float,
    settings: Settings,
    step: Step,
    *,
    worker_name: str,
    model_hash: str | None,
) -> Claim:
    """Lease the pending `step`; or, if the job ran with another model, restart it at `index`."""
    record.last_token += 1
    if depends_on_model(step) and record.execution.model_hash != model_hash:
        step = Step(INDEX)
        record.execution = ExecutionState(
            model_hash=model_hash,
            run_token=record.last_token,
            pending_steps=[str(step)],
            scheduled_at=record.execution.scheduled_at,
        )
    execution = record.execution
    execution.pending_steps.remove(str(step))
    execution.leases[str(step)] = Lease(
        token=record.last_token, worker_name=worker_name, expires_at=now + settings.lease_seconds
    )
    if step.stage.scope == "chunk":
        _list_next_chunk(execution, step)
        execution.chunks_in_time_slice += 1
    if execution.chunks_in_time_slice >= CHUNKS_PER_TIME_SLICE and execution.pending_steps:
        execution.scheduled_at, execution.chunks_in_time_slice = now, 0
    if record.status == "queued":
        record.status, record.started_at = "running", now
    _get_output(record, step).status = "running"
    return Claim(record.id, step, record.last_token)


def complete_step(
    record: JobRecord, now: float, settings: Settings, claim: Claim, result: StepResult
) -> None:
    _remove_lease(record, claim)
    execution, stage = record.execution, claim.step.stage
    for name in ("video", "source_digest", "first_frame", "frames_total", "warnings", "summary"):
        if (value := getattr(result, name)) is not None:
            setattr(record, name, value)
    execution.chunk_count = result.chunk_count or execution.chunk_count
    if stage.scope == "chunk":
        previous_count = execution.frame_counts.get(stage.name, 0)
        execution.frame_counts[stage.name] = previous_count + result.frame_count
    if stage == DOWNLOAD:
        record.has_source = True
        redact_source_url(record)
    if stage in (ARCHIVE, EXPORT):
        output = _get_output(record, claim.step)
        output.status, output.token = "succeeded", claim.token
    _advance_job(record, now, settings, stage)


def fail_step(
    record: JobRecord, now: float, settings: Settings, claim: Claim, failure: Failure
) -> None:
    """Fail the job; or, for an export, only that output."""
    _remove_lease(record, claim)
    output = _get_output(record, claim.step)
    output.status, output.error = "failed", failure
    if claim.step.stage == EXPORT:
        _advance_job(record, now, settings, EXPORT)
    else:
        record.error = failure
        end_job(record, now, settings, "failed")


def release_lease(record: JobRecord, claim: Claim) -> RetryState:
    """Requeue the step without counting a failure."""
    _remove_lease(record, claim)
    record.execution.pending_steps.insert(0, str(claim.step))
    retry_state = record.execution.retries.setdefault(str(claim.step), RetryState())
    retry_state.attempt_index += 1
    return retry_state


def retry_after_worker_error(
    record: JobRecord, now: float, settings: Settings, claim: Claim, failure: Failure
) -> None:
    _retry_step(record, now, settings, claim, failure)
    record.execution.scheduled_at = now + WORKER_ERROR_RETRY_DELAY_SECONDS


def requeue_after_outage(record: JobRecord, now: float, claim: Claim) -> None:
    release_lease(record, claim)
    record.execution.scheduled_at = now + OUTAGE_RETRY_DELAY_SECONDS


def requeue_after_storage_error(
    record: JobRecord, now: float, settings: Settings, claim: Claim, cause: str
) -> None:
    """Back off after an error from a storage that is reachable. Errors are counted per step."""
    error_count = record.execution.get_retry_state(claim.step).storage_error_count + 1
    if error_count > len(STORAGE_RETRY_DELAYS_SECONDS):
        detail = f"step {claim.step} failed after {error_count} storage errors; last error: {cause}"
        fail_step(record, now, settings, claim, Failure(code="storage_error", detail=detail))
    else:
        release_lease(record, claim).storage_error_count = error_count
        record.execution.scheduled_at = now + STORAGE_RETRY_DELAYS_SECONDS[error_count - 1]


def expire_leases(record: JobRecord, now: float, settings: Settings) -> list[str]:
    """Retry each step whose lease has expired, and return their names."""
    leases = record.execution.leases
    expired = {name: lease for name, lease in leases.items() if lease.expires_at <= now}
    failure = Failure(code="worker_lost", detail="the worker died or hung")
    for name, lease in expired.items():
        if name in record.execution.leases:  # An earlier failure may have ended the job.
            claim = Claim(record.id, Step.from_name(name), lease.token)
            _retry_step(record, now, settings, claim, failure)
    return list(expired)


def _retry_step(
    record: JobRecord, now: float, settings: Settings, claim: Claim, failure: Failure
) -> None:
    """Requeue the step for another worker; after `max_attempts`, fail it with `failure`."""
    worker_name = _get_lease(record, claim).worker_name
    failure_count = record.execution.get_retry_state(claim.step).failure_count + 1
    if failure_count >= settings.max_attempts:
        detail = f"step {claim.step} failed in each of {failure_count} attempts: {failure.detail}"
        fail_step(record, now, settings, claim, Failure(code=failure.code, detail=detail))
    else:
        retry_state = release_lease(record, claim)
        retry_state.failure_count = failure_count
        retry_state.failed_worker_names.append(worker_name)


def _get_lease(record: JobRecord, claim: Claim) -> Lease:
    lease = record.execution.leases.get(str(claim.step))
    if lease is None or lease.token != claim.token:
        raise LeaseLostError
    return lease


def _remove_lease(record: JobRecord, claim: Claim) -> None:
    _get_lease(record, claim)
    del record.execution.leases[str(claim.step)]


def _get_output(record: JobRecord, step: Step) -> OutputState:
    return record.outputs[step.part if step.stage == EXPORT else "masks"]


def _list_next_chunk(execution: ExecutionState, claimed_step: Step) -> None:
    next_index = execution.chunk_count - execution.unlisted_step_count
    if execution.unlisted_step_count and claimed_step.chunk_index == next_index - 1:
        execution.pending_steps.append(str(Step(claimed_step.stage, str(next_index))))
        execution.unlisted_step_count -= 1


def _advance_job(record: JobRecord, now: float, settings: Settings, stage: Stage) -> None:
    """Once no step of `stage` remains, queue the next stage or end the job."""
    execution = record.execution
    if record.is_terminal:  # An export that was requested later.
        record.cleanup_at = now
        return
    if not execution.has_steps and (next_stage := get_next_stage(stage)):
        steps = list_steps(next_stage, chunk_count=execution.chunk_count, formats=record.outputs)
        listed_steps = steps[:1] if next_stage.scope == "chunk" else steps
        execution.pending_steps = [str(step) for step in listed_steps]
        execution.unlisted_step_count = len(steps) - len(listed_steps)
    if not execution.has_steps:
        end_job(record, now, settings, "succeeded")
