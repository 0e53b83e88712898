"""The storage keys of a job. They are a stored format: do not change the strings.

Each attempt at a step writes under its own prefix, so a worker that has lost its lease cannot
overwrite its successor's result.
"""

from primacut_core.jobs.record import JobRecord
from primacut_core.stages import Step, is_retained_artifact

JOBS_PREFIX = "jobs"


def format_job_prefix(job_id: str) -> str:
    return f"{JOBS_PREFIX}/{job_id}"


def format_source_key(job_id: str) -> str:
    return f"{format_job_prefix(job_id)}/source"


def format_snapshot_key(job_id: str) -> str:
    return f"{format_job_prefix(job_id)}/job.json"


def format_prompt_masks_key(job_id: str) -> str:
    return f"{format_job_prefix(job_id)}/prompt-masks.json"


def format_background_prefix(job_id: str, file_id: str) -> str:
    return f"{format_job_prefix(job_id)}/backgrounds/{file_id}"


def format_background_key(job_id: str, file_id: str) -> str:
    return f"{format_background_prefix(job_id, file_id)}/file"


def format_scratch_prefix(job_id: str) -> str:
    """Artifacts that are deleted when the job ends."""
    return f"{format_job_prefix(job_id)}/work"


def format_analysis_prefix(job_id: str) -> str:
    """Artifacts that a succeeded job keeps, for child jobs, previews and later exports."""
    return f"{format_job_prefix(job_id)}/analysis"


def format_artifact_key(record: JobRecord, step: Step, name: str) -> str:
    """The artifact `name` of the latest attempt at `step`."""
    format_prefix = format_analysis_prefix if is_retained_artifact(name) else format_scratch_prefix
    attempt = record.execution.get_retry_state(step).attempt_index
    return f"{format_prefix(record.id)}/{format_attempt_path(record, str(step), attempt)}/{name}"


def format_attempt_path(record: JobRecord, step_name: str, attempt_index: int) -> str:
    """Relative to the scratch prefix or the analysis prefix."""
    return f"{record.execution.run_token}/{step_name}.{attempt_index}"


def format_outputs_prefix(job_id: str) -> str:
    return f"{format_job_prefix(job_id)}/outputs"


def format_output_prefix(job_id: str, format_name: str, token: int) -> str:
    return f"{format_outputs_prefix(job_id)}/{format_name}.{token}"


def format_output_key(job_id: str, format_name: str, token: int) -> str:
    return f"{format_output_prefix(job_id, format_name, token)}/file"


def format_mask_offsets_key(job_id: str, token: int) -> str:
    return f"{format_output_prefix(job_id, 'masks', token)}/table"
