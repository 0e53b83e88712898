"""The registry of live workers and their models."""

from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from primacut_core.jobs import redis_keys
from primacut_core.jobs.connection import translate_redis_errors

if TYPE_CHECKING:
    from primacut_core.jobs.store import JobStore

LIVENESS_TTL_SECONDS = 10


class WorkerInfo(BaseModel):
    name: str
    model_hashes: dict[str, str]
    """By the name of each method that the worker offers."""


class WorkerRegistry:
    def __init__(self, store: JobStore) -> None:
        self._store, self._redis = store, store.redis

    @translate_redis_errors()
    def register_worker(self, worker: WorkerInfo) -> None:
        """List the worker for `LIVENESS_TTL_SECONDS`."""
        now = self._store.get_time()
        self._redis.zremrangebyscore(redis_keys.WORKERS, "-inf", now)
        self._redis.zadd(redis_keys.WORKERS, {worker.model_dump_json(): now + LIVENESS_TTL_SECONDS})

    @translate_redis_errors()
    def unregister_worker(self, worker: WorkerInfo) -> None:
        self._redis.zrem(redis_keys.WORKERS, worker.model_dump_json())

    @translate_redis_errors()
    def list_workers(self) -> list[WorkerInfo]:
        workers = []
        for member in self._redis.zrangebyscore(redis_keys.WORKERS, self._store.get_time(), "+inf"):
            with suppress(ValidationError):  # Written by another version.
                workers.append(WorkerInfo.model_validate_json(member))
        return workers
