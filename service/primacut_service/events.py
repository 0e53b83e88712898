"""Following jobs as they change. All waiters share one subscription and one batched read."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection
from contextlib import suppress

import redis
import structlog
from fastapi.concurrency import run_in_threadpool

from primacut_core.errors import PrimacutError
from primacut_core.jobs.connection import connect_async
from primacut_core.jobs.redis_keys import format_job_key
from primacut_core.jobs.store import JobStore
from primacut_core.schemas.job import Job

logger = structlog.get_logger()

# `queue_position` changes without a notification, and notifications are lost in an outage.
MIN_POLL_INTERVAL_SECONDS = 1.0
MAX_POLLED_JOBS_PER_SECOND = 200
# Notifications that arrive within this interval share one read.
BATCH_INTERVAL_SECONDS = 0.02
RECONNECT_DELAY_SECONDS = 1.0
# A ping makes a dead connection fail, which a subscriber would otherwise never notice.
PING_INTERVAL_SECONDS = 30.0


class _Subscription:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.error: Exception | None = None
        self.is_updated = asyncio.Event()


class JobWatcher:
    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._subscriptions: defaultdict[str, set[_Subscription]] = defaultdict(set)
        self._stale_ids: set[str] = set()
        self._has_stale_ids = asyncio.Event()

    async def run(self) -> None:
        """Serve `stream_updates` until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._receive_notifications())
            tasks.create_task(self._poll_all_jobs())
            tasks.create_task(self._refresh_stale_jobs())

    async def stream_updates(self, job_ids: Collection[str]) -> AsyncGenerator[dict[str, Job]]:
        """Yield the jobs by id, now and whenever one may have changed. Deleted jobs are absent.

        This does not check ownership. It raises UnavailableError while Redis is unreachable.
        """
        subscription, unique_ids = _Subscription(), set(job_ids)
        for job_id in unique_ids:
            self._subscriptions[job_id].add(subscription)
        self._mark_stale(unique_ids)
        try:
            while True:
                await subscription.is_updated.wait()
                subscription.is_updated.clear()
                if subscription.error:
                    raise subscription.error.with_traceback(None)
                yield dict(subscription.jobs)
        finally:
            for job_id in unique_ids:
                self._subscriptions[job_id].discard(subscription)
                if not self._subscriptions[job_id]:
                    del self._subscriptions[job_id]

    def _mark_stale(self, job_ids: Collection[str]) -> None:
        self._stale_ids.update(job_ids)
        if job_ids:
            self._has_stale_ids.set()

    async def _receive_notifications(self) -> None:
        while True:
            with suppress(redis.RedisError, OSError):  # Polling reports an outage to the waiters.
                async with connect_async(self._store.settings) as client, client.pubsub() as pubsub:
                    await pubsub.psubscribe(format_job_key("*"))
                    while True:
                        message = await pubsub.get_message(timeout=PING_INTERVAL_SECONDS)
                        if message is None:
                            await pubsub.ping()
                        elif message["type"] == "pmessage":
                            job_id = message["channel"].removeprefix(format_job_key(""))
                            self._mark_stale(self._subscriptions.keys() & {job_id})
            await asyncio.sleep(RECONNECT_DELAY_SECONDS)

    async def _poll_all_jobs(self) -> None:
        while True:
            interval = len(self._subscriptions) / MAX_POLLED_JOBS_PER_SECOND
            await asyncio.sleep(max(interval, MIN_POLL_INTERVAL_SECONDS))
            self._mark_stale(self._subscriptions.keys())

    async def _refresh_stale_jobs(self) -> None:
        while True:
            await self._has_stale_ids.wait()
            self._has_stale_ids.clear()
            start_time = time.monotonic()
            # A subscription made during the read must not get its result, which may be older.
            recipients = {
                job_id: set(self._subscriptions.get(job_id, ())) for job_id in self._stale_ids
            }
            self._stale_ids.clear()
            await self._deliver_jobs(recipients)
            await asyncio.sleep(start_time + BATCH_INTERVAL_SECONDS - time.monotonic())

    async def _deliver_jobs(self, recipients: dict[str, set[_Subscription]]) -> None:
        jobs, error = {}, None
        try:
            jobs = await run_in_threadpool(self._read_jobs, list(recipients))
        except Exception as read_error:
            error = read_error
            if not isinstance(error, PrimacutError):
                logger.exception("reading watched jobs failed")
        for job_id, subscriptions in recipients.items():
            for subscription in subscriptions:
                subscription.error = subscription.error or error
                if job_id in jobs:
                    subscription.jobs[job_id] = jobs[job_id]
                else:
                    subscription.jobs.pop(job_id, None)
                subscription.is_updated.set()

    def _read_jobs(self, job_ids: list[str]) -> dict[str, Job]:
        records = [record for record in self._store.get_records(job_ids) if record.is_visible]
        return {job.id: job for job in self._store.build_job_responses(*records)}
