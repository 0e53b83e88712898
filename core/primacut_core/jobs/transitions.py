"""The changes of a job's status. These functions modify nothing but the record.

`step_transitions` has the changes that workers make.
"""

from dataclasses import dataclass

from primacut_core.errors import PrimacutError
from primacut_core.jobs.record import (
    BackgroundFile,
    ExecutionState,
    JobRecord,
    OutputState,
    WebhookDelivery,
)
from primacut_core.schemas.formats import CLASS_NAME_FORMATS
from primacut_core.schemas.job import TERMINAL_STATUSES, Status
from primacut_core.schemas.option_values import redact_url
from primacut_core.schemas.options import Options
from primacut_core.settings import Settings
from primacut_core.stages import DOWNLOAD, EXPORT, INDEX, Step
from primacut_core.video.info import VideoInfo


@dataclass(frozen=True, kw_only=True)
class Submission:
    """A validated request. `video` is None if `options` has a `source_url` or a parent."""

    options: Options
    request_digest: str
    video: VideoInfo | None = None
    source_digest: str | None = None
    background_file: BackgroundFile | None = None


def set_upload_deadline(record: JobRecord, deadline: float) -> None:
    """The reaper deletes an upload at its deadline. An accepted job is not affected."""
    if record.status == "uploading":
        record.cleanup_at = deadline


def accept_job(record: JobRecord, now: float, settings: Settings, submission: Submission) -> None:
    if record.status != "uploading":
        raise PrimacutError("upload_expired", "the upload's lease expired; send it again")
    options = submission.options
    record.status, record.cleanup_at = "queued", None
    record.options, record.request_digest = options, submission.request_digest
    record.video, record.source_digest = submission.video, submission.source_digest
    record.has_source = not (options.source_url or options.parent_job_id)
    record.background_file = submission.background_file
    record.uses_owner_secret = bool(settings.api_keys)
    record.outputs = {name: _build_output_state(record, name) for name in options.formats}
    first_step = Step(INDEX if record.has_source else DOWNLOAD)
    record.execution = ExecutionState(pending_steps=[str(first_step)], scheduled_at=now)


def end_job(record: JobRecord, now: float, settings: Settings, status: Status) -> None:
    execution = record.execution
    record.status, record.finished_at = status, now
    # A worker that holds a lease may keep writing until it notices.
    record.cleanup_at = now + (2 * settings.lease_seconds if execution.leases else 0)
    execution.pending_steps, execution.unlisted_step_count, execution.leases = [], 0, {}
    redact_source_url(record)
    if status != "succeeded":
        for output in record.outputs.values():
            output.status = status
    if settings.retention_seconds:
        record.expires_at = now + settings.retention_seconds
    if record.options.webhook:
        record.webhook = WebhookDelivery(next_attempt_at=now)


def cancel_job(record: JobRecord, now: float, settings: Settings) -> None:
    if record.status in ("succeeded", "failed"):
        raise PrimacutError("already_ended", f"the job has already {record.status}")
    if record.status in ("queued", "running"):
        end_job(record, now, settings, "cancelled")


def delete_job(record: JobRecord, now: float, settings: Settings) -> None:
    """Leave a tombstone, so that objects which a worker is still writing are deleted too."""
    record.status, record.execution, record.options = "deleted", ExecutionState(), Options()
    record.video = record.background_file = record.expires_at = record.webhook = None
    record.outputs, record.warnings = {}, []
    record.cleanup_at = now + 2 * settings.lease_seconds


def check_succeeded(record: JobRecord, subject: str = "the job") -> None:
    if record.status != "succeeded":
        raise PrimacutError("not_ready", f"{subject} has not succeeded: it is {record.status}")


def request_export(
    record: JobRecord,
    now: float,
    format_name: str,
    *,
    background: str | None = None,
    background_file: BackgroundFile | None = None,
    class_name: str | list[str] | None = None,
) -> None:
    """Queue an export, unless it exists with the same parameters.

    An omitted parameter keeps its value from the previous export, or else from the job.
    """
    check_succeeded(record)
    previous = record.outputs.get(format_name)
    output = (previous or _build_output_state(record, format_name)).model_copy(deep=True)
    if format_name == "composite" and (background or background_file):
        output.background = background or output.background
        if not _is_same_content(background_file, output.background_file):
            output.background_file = background_file
    if format_name in CLASS_NAME_FORMATS and class_name:
        output.class_name = class_name

    if output != previous or output.status == "failed":
        if previous and previous.status not in TERMINAL_STATUSES:
            raise PrimacutError(
                "not_ready", f"a {format_name} export with other parameters is {previous.status}"
            )
        output.status, output.error = "queued", None
        record.outputs[format_name] = output
        step_name = str(Step(EXPORT, format_name))
        record.execution.retries.pop(step_name, None)
        record.execution.pending_steps.append(step_name)
        record.execution.scheduled_at = now

    for file in (background_file, previous and previous.background_file):
        if file and file not in (output.background_file, record.background_file):
            record.unused_background_ids.append(file.id)
            record.cleanup_at = now


def redact_source_url(record: JobRecord) -> None:
    if url := record.options.source_url:
        record.options = record.options.model_copy(update={"source_url": redact_url(url)})


def _build_output_state(record: JobRecord, format_name: str) -> OutputState:
    return OutputState(
        background=record.options.background,
        background_file=record.background_file if format_name == "composite" else None,
        class_name=record.options.class_name,
    )


def _is_same_content(first: BackgroundFile | None, second: BackgroundFile | None) -> bool:
    return first is not None and second is not None and first.sha256 == second.sha256
