"""Per-owner limits, so that one owner's requests cannot delay another's.

Each kind of slow work has its own threads. The default thread pool serves only short Redis calls.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from anyio import CapacityLimiter, Semaphore, to_thread

from primacut_core.errors import PrimacutError


class OwnerSemaphores(defaultdict[str, Semaphore]):
    """One semaphore for each owner. PRIMACUT_API_KEYS bounds the number of owners."""

    def __init__(self, limit: int) -> None:
        super().__init__(lambda: Semaphore(limit))


class FairThreadPool:
    """Runs blocking calls in arrival order, with at most `threads_per_owner` for one owner."""

    def __init__(self, thread_count: int, threads_per_owner: int) -> None:
        self._limiter = CapacityLimiter(thread_count)
        self._semaphores = OwnerSemaphores(threads_per_owner)

    async def run[*Arguments, Result](
        self, owner: str, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        async with self._semaphores[owner]:
            return await to_thread.run_sync(function, *arguments, limiter=self._limiter)


class RequestQuota:
    """Refuses an owner's concurrent requests of one kind past `limit`, with 429."""

    def __init__(self, description: str, limit: int) -> None:
        self._description, self._limit = description, limit
        self._counts: defaultdict[str, int] = defaultdict(int)

    @contextmanager
    def hold(self, owner: str) -> Iterator[None]:
        if self._counts[owner] >= self._limit:
            raise PrimacutError(
                "too_many_requests",
                f"you have {self._limit} {self._description} in progress, which is the limit",
            )
        self._counts[owner] += 1
        try:
            yield
        finally:
            self._counts[owner] -= 1


class ConcurrencyLimits:
    """The limits of one API process. docs/api.md lists those that a caller can observe."""

    def __init__(self) -> None:
        # One owner's concurrent creations would abort each other's Redis transactions.
        self.record_creation = FairThreadPool(thread_count=4, threads_per_owner=1)
        self.lease_renewal = FairThreadPool(thread_count=4, threads_per_owner=2)
        self.storage_writes = FairThreadPool(thread_count=32, threads_per_owner=8)
        self.storage_reads = FairThreadPool(thread_count=32, threads_per_owner=16)
        self.probes = FairThreadPool(thread_count=3, threads_per_owner=2)
        self.previews = FairThreadPool(thread_count=16, threads_per_owner=2)
        # Each large body holds a storage part in memory; the others wait, unread.
        self.large_bodies = OwnerSemaphores(32)
        self.large_fields = OwnerSemaphores(2)
        self.download_quota = RequestQuota("downloads", 256)
        self.preview_quota = RequestQuota("prompt previews", 8)
