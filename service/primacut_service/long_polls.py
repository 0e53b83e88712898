"""Responses that are delayed until a job ends, and that outlast a proxy's read timeout."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from primacut_core.errors import PrimacutError, UnavailableError
from primacut_core.schemas.job import Job
from primacut_service.events import JobWatcher

# JSON may start with whitespace, so a long poll sends one space at this interval.
PADDING_INTERVAL_SECONDS = 10.0
OUTAGE_RETRY_SECONDS = 1.0


class LongPoll:
    """Waits until one of `jobs` is idle or deleted, or for `wait_seconds`.

    `build_body` makes the response from the jobs that still exist, and may raise PrimacutError.
    """

    def __init__(
        self,
        watcher: JobWatcher,
        jobs: list[Job],
        wait_seconds: float,
        build_body: Callable[[list[Job]], BaseModel],
    ) -> None:
        self._watcher, self._build_body = watcher, build_body
        self._job_ids = [job.id for job in jobs]
        self._deadline = time.monotonic() + wait_seconds
        self._set_jobs(jobs)

    async def build_response(self) -> Response:
        if self._is_pending():
            await self._wait_one_interval()
        if not self._is_pending():
            return Response(self._body.model_dump_json(), media_type="application/json")
        return StreamingResponse(
            self._stream_body(), media_type="application/json", headers={"X-Accel-Buffering": "no"}
        )

    async def _stream_body(self) -> AsyncIterator[str]:
        # The status is already sent, so an error yields the last known state instead.
        with suppress(PrimacutError):
            while self._is_pending():
                yield " "
                try:
                    await self._wait_one_interval()
                except UnavailableError:
                    await asyncio.sleep(OUTAGE_RETRY_SECONDS)
        yield self._body.model_dump_json()

    async def _wait_one_interval(self) -> None:
        timeout = min(self._deadline - time.monotonic(), PADDING_INTERVAL_SECONDS)
        stream = self._watcher.stream_updates(self._job_ids)
        with suppress(TimeoutError):
            async with aclosing(stream) as updates, asyncio.timeout(timeout):
                async for jobs in updates:
                    self._set_jobs([jobs[job_id] for job_id in self._job_ids if job_id in jobs])
                    if self._has_result:
                        return

    def _set_jobs(self, jobs: list[Job]) -> None:
        self._body = self._build_body(jobs)
        self._has_result = len(jobs) < len(self._job_ids) or any(job.is_idle for job in jobs)

    def _is_pending(self) -> bool:
        return not self._has_result and time.monotonic() < self._deadline
