"""Creating, following and ending jobs."""

import heapq
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated, Self

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from primacut_core.errors import PrimacutError
from primacut_core.jobs import lifecycle
from primacut_core.jobs.store import JobStore, NoSuchJobError
from primacut_core.schemas.job import Job, JobPage, Status
from primacut_service.dependencies import Context, OwnedRecord, Owner
from primacut_service.long_polls import LongPoll
from primacut_service.openapi import LOCATION_HEADER, describe_job_request
from primacut_service.problems import describe_problems
from primacut_service.uploads.cancellation import cancel_upload, hash_idempotency_key
from primacut_service.uploads.submission import JobSubmission

router = APIRouter(tags=["jobs"])

MAX_WAIT_SECONDS = 3600
# More would not fit the 8 kB that proxies allow for a request line.
MAX_ID_COUNT = 100


def _split_values(values: list[str]) -> list[str]:
    """Return the distinct values of a parameter that is repeated or comma-separated."""
    items = (item.strip().lower() for value in values for item in value.split(","))
    return list(dict.fromkeys(filter(None, items)))


class ListQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    status: Annotated[list[Status], BeforeValidator(_split_values)] = Field(
        default=[], description="Only jobs with one of these; repeated or comma-separated."
    )
    limit: int = Field(default=50, ge=1, le=500)
    cursor: str = Field(default="", pattern="^([0-9a-f]{32})?$")
    id: Annotated[list[str], Field(max_length=MAX_ID_COUNT), BeforeValidator(_split_values)] = (
        Field(default=[], description="Only these jobs, in one page; repeated or comma-separated.")
    )
    wait: float = Field(
        default=0,
        ge=0,
        le=MAX_WAIT_SECONDS,
        description="With `id`: delay the response by up to this many seconds, until one of the "
        "jobs has ended or does not exist.",
    )

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.id and (self.status or self.cursor):
            raise ValueError("id cannot be combined with status or cursor")
        if self.wait and not self.id:
            raise ValueError("wait needs id")
        return self


@router.post(
    "/jobs",
    status_code=202,
    responses={202: {"headers": LOCATION_HEADER}}
    | describe_problems(400, 408, 409, 413, 415, 429, 507),
    openapi_extra=describe_job_request(),
)
async def submit_job(
    request: Request,
    response: Response,
    context: Context,
    idempotency_key: Annotated[str | None, Header(alias="Idempotency-Key")] = None,
) -> Job:
    """Queue a job on an uploaded `file`, a `source_url`, or the video of `parent_job_id`."""
    record = await JobSubmission(request, context, idempotency_key).run()
    response.headers["Location"] = f"{context.settings.root_path}/jobs/{record.id}"
    return (await run_in_threadpool(context.store.build_job_responses, record))[0]


@router.get("/jobs", response_model=JobPage)
async def list_jobs(
    query: Annotated[ListQuery, Query()], owner: Owner, context: Context
) -> JobPage | Response:
    """Your jobs, newest first."""
    if not query.id:
        return await run_in_threadpool(_read_page, context.store, owner, query)
    jobs = await run_in_threadpool(_read_jobs, context.store, owner, query.id)
    wait_seconds = query.wait if len(jobs) == len(query.id) else 0
    return await LongPoll(
        context.watcher, jobs, wait_seconds, lambda jobs: JobPage(jobs=jobs, next_cursor=None)
    ).build_response()


@router.get("/jobs/{id}", response_model=Job)
async def get_job(
    record: OwnedRecord,
    context: Context,
    wait: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS)] = 0,
) -> Response:
    """The job. `wait` delays the response by up to that many seconds, until the job has ended."""
    jobs = await run_in_threadpool(context.store.build_job_responses, record)
    return await LongPoll(context.watcher, jobs, wait, _get_only_job).build_response()


@router.get("/jobs/{id}/events", response_class=EventSourceResponse)
async def stream_job_events(
    record: OwnedRecord, context: Context
) -> AsyncIterator[ServerSentEvent]:
    """The job, each time that it changes. The stream closes when the job has ended."""
    previous_job = None
    with suppress(PrimacutError):  # A client that reconnects gets the error.
        async with aclosing(context.watcher.stream_updates([record.id])) as updates:
            async for jobs in updates:
                job = _get_only_job(list(jobs.values()))
                if job != previous_job:
                    previous_job = job
                    yield ServerSentEvent(data=job)
                if job.is_idle:
                    return


@router.post("/jobs/{id}/cancel", responses=describe_problems(409))
def cancel_job(record: OwnedRecord, context: Context) -> Job:
    """Stop the job."""
    return context.store.build_job_responses(lifecycle.cancel_job(context.services, record.id))[0]


@router.delete("/jobs/{id}", status_code=204)
async def delete_job(record: OwnedRecord, context: Context) -> None:
    """Delete the job, its video and its outputs."""
    await context.limits.storage_writes.run(
        record.owner, lifecycle.delete_job, context.services, record.id
    )


@router.delete("/uploads/{idempotency_key}", status_code=204)
async def delete_upload(idempotency_key: str, owner: Owner, context: Context) -> None:
    """Cancel the upload with this Idempotency-Key, and delete its job if it already has one."""
    await context.limits.storage_writes.run(
        owner, cancel_upload, context.services, owner, hash_idempotency_key(idempotency_key)
    )


def _get_only_job(jobs: list[Job]) -> Job:
    if not jobs:
        raise NoSuchJobError
    return jobs[0]


def _read_page(store: JobStore, owner: str, query: ListQuery) -> JobPage:
    # By id, since a job can change its status between two of these reads.
    records_by_id = {
        record.id: record
        for status in query.status or (None,)
        for record in store.list_records(owner, status, query.cursor, query.limit + 1)
    }
    ids = heapq.nlargest(query.limit, records_by_id)
    jobs = store.build_job_responses(*(records_by_id[job_id] for job_id in ids))
    return JobPage(jobs=jobs, next_cursor=ids[-1] if len(records_by_id) > len(ids) else None)


def _read_jobs(store: JobStore, owner: str, job_ids: list[str]) -> list[Job]:
    records = store.get_records(sorted(job_ids, reverse=True))
    return store.build_job_responses(
        *(record for record in records if record.is_visible and record.owner == owner)
    )
