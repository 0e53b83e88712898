"""The job record, the single source of truth about a job. Times are seconds on Redis's clock.

Its size does not depend on the video's length. Unknown fields are preserved, so that an older
process can update a record that a newer one wrote.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from primacut_core.jobs.migrations import migrate_record
from primacut_core.schemas.formats import DEFAULT_CLASS_NAME
from primacut_core.schemas.job import TERMINAL_STATUSES, Failure, Status
from primacut_core.schemas.manifest import JobSummary, JobWarning
from primacut_core.schemas.options import Options
from primacut_core.stages import Step
from primacut_core.video.info import VideoInfo

# The API never returns a record with one of these.
HiddenStatus = Literal["uploading", "deleted"]


class StoredModel(BaseModel):
    model_config = ConfigDict(extra="allow")


class Lease(StoredModel):
    token: int
    """The fencing token, unique within the job."""
    worker_name: str = ""
    expires_at: float
    frame_count: int = 0


class RetryState(StoredModel):
    attempt_index: int = 0
    failure_count: int = 0
    """Expired leases and worker errors, which count toward `max_attempts`."""
    failed_worker_names: list[str] = []
    storage_error_count: int = 0


class ExecutionState(StoredModel):
    model_hash: str | None = None
    run_token: int | None = None
    """The token of the claim that started this run. A change of model starts another run."""
    chunk_count: int = 0
    pending_steps: list[str] = []
    unlisted_step_count: int = 0
    """The current stage's last chunks, which enter `pending_steps` one at a time."""
    leases: dict[str, Lease] = {}
    retries: dict[str, RetryState] = {}
    """By step name; only steps that were requeued have an entry."""
    frame_counts: dict[str, int] = {}
    """The frames of completed steps, by stage name."""
    scheduled_at: float = 0
    """Orders an owner's jobs. No step is claimed before this time."""
    chunks_in_time_slice: int = 0

    @property
    def has_steps(self) -> bool:
        return bool(self.pending_steps or self.leases)

    def get_retry_state(self, step: Step) -> RetryState:
        return self.retries.get(str(step)) or RetryState()


class BackgroundFile(StoredModel):
    """A stored image or video for `composite`."""

    id: str
    name: str
    sha256: str


class OutputState(StoredModel):
    status: Status = "queued"
    token: int | None = None
    """The token under which the output is stored."""
    background: str
    background_file: BackgroundFile | None = None
    class_name: str | list[str] = DEFAULT_CLASS_NAME
    error: Failure | None = None


class WebhookDelivery(StoredModel):
    next_attempt_at: float
    attempt_count: int = 0


class JobRecord(StoredModel):
    format_version: Literal[2] = 2
    id: str
    owner: str
    status: Status | HiddenStatus = "uploading"
    created_at: float
    started_at: float | None = None
    finished_at: float | None = None
    expires_at: float | None = None

    options: Options = Options()
    """Prompt masks are digests. `source_url` is redacted once it is no longer needed."""
    request_digest: str | None = None
    video: VideoInfo | None = None
    has_source: bool = True
    """False until the `download` step has stored the video."""
    source_digest: str | None = None
    background_file: BackgroundFile | None = None
    uses_owner_secret: bool = False
    """Whether the webhook is signed with the owner's derived secret."""

    frames_total: int | None = None
    first_frame: int = 0
    outputs: dict[str, OutputState] = {}
    warnings: list[JobWarning] = []
    summary: JobSummary | None = None
    error: Failure | None = None

    last_token: int = 0
    execution: ExecutionState = ExecutionState()
    webhook: WebhookDelivery | None = None
    child_job_ids: list[str] = []
    """While one of these jobs is active, this job's objects are not deleted."""
    unused_background_ids: list[str] = []
    cleanup_at: float | None = None
    """When the reaper next reconciles the storage with this record."""
    cleanup_attempt_count: int = 0

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        return migrate_record(data) if isinstance(data, dict) else data

    @property
    def is_visible(self) -> bool:
        return self.status not in ("uploading", "deleted")

    @property
    def is_terminal(self) -> bool:
        return self.status in TERMINAL_STATUSES

    @property
    def due_at(self) -> float | None:
        """When the reaper next has to examine this record."""
        lease_times = [lease.expires_at for lease in self.execution.leases.values()]
        times = [self.cleanup_at, self.expires_at, *lease_times]
        return min((time for time in times if time is not None), default=None)
