"""A job as the API returns it. docs/api.md describes each field.

Unknown fields are ignored and later additions have defaults, so a client can read the responses
of an older or a newer server.
"""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, JsonValue

from primacut_core.schemas.manifest import JobSummary, JobWarning
from primacut_core.schemas.options import Options
from primacut_core.video.info import VideoInfo

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
TERMINAL_STATUSES = ("succeeded", "failed", "cancelled")


class Failure(BaseModel):
    code: str
    detail: str


class Progress(BaseModel):
    frames_done: int
    frames_total: int | None
    eta_seconds: float | None
    queue_position: int | None


class Output(BaseModel):
    status: Status
    url: str | None
    error: Failure | None


class Job(BaseModel):
    id: str
    status: Status
    options: Options
    video: VideoInfo | None
    """Null until a worker has downloaded and probed `source_url`."""
    source_url: str | None = None
    """Without its credentials, query string and fragment."""
    parent_job_id: str | None = None
    metadata: dict[str, JsonValue] | None = None
    progress: Progress
    outputs: dict[str, Output]
    warnings: list[JobWarning] = []
    summary: JobSummary | None = None
    error: Failure | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    expires_at: datetime | None

    @property
    def is_idle(self) -> bool:
        """Whether the job and all of its exports have a terminal status."""
        return self.status in TERMINAL_STATUSES and all(
            output.status in TERMINAL_STATUSES for output in self.outputs.values()
        )


class JobPage(BaseModel):
    jobs: list[Job]
    next_cursor: str | None
