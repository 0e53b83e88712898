"""Job records in Redis, updated with optimistic concurrency control.

A heartbeat writes only a small key of its own, which is merged into the record when that is read.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count

import structlog
from pydantic import ValidationError

from primacut_core.errors import PrimacutError
from primacut_core.jobs import redis_keys
from primacut_core.jobs.connection import connect, translate_redis_errors
from primacut_core.jobs.record import JobRecord, Lease
from primacut_core.jobs.responses import build_job_response, compute_queue_position
from primacut_core.jobs.transactions import (
    ALLOW_OUT_OF_MEMORY,
    TransactionRunner,
    build_save_commands,
    map_heartbeat_keys,
)
from primacut_core.schemas.job import Job
from primacut_core.settings import Settings

logger = structlog.get_logger()

ACTIVE_STATUSES = ("uploading", "queued", "running")
IDEMPOTENCY_TTL_SECONDS = 24 * 3600
INDEX_PAGE_SIZE = 100


class NoSuchJobError(PrimacutError):
    def __init__(self) -> None:
        super().__init__("not_found", "there is no such job")


class UnreadableRecordError(PrimacutError):
    def __init__(self) -> None:
        super().__init__(
            "unreadable_record", "the job's record is corrupt, or was written by a newer version"
        )


class JobStore:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.redis = connect(settings)
        self._transactions = TransactionRunner(self.redis)

    @translate_redis_errors()
    def get_time(self) -> float:
        """Return Redis's time in seconds, the one clock that all machines share."""
        seconds, microseconds = self.redis.time()
        return seconds + microseconds / 1e6

    @translate_redis_errors()
    def get(self, job_id: str) -> JobRecord | None:
        text = self.redis.get(redis_keys.format_job_key(job_id))
        if text is None:
            return None
        record = _parse_record(job_id, text)
        self._merge_heartbeats([record])
        return record

    @translate_redis_errors()
    def get_records(self, job_ids: Sequence[str]) -> list[JobRecord]:
        """Return the records in order, without those that are missing or unreadable."""
        texts = self.redis.mget(map(redis_keys.format_job_key, job_ids)) if job_ids else []
        records = []
        for job_id, text in zip(job_ids, texts, strict=True):
            if text is not None:
                with suppress(UnreadableRecordError):
                    records.append(_parse_record(job_id, text))
        self._merge_heartbeats(records)
        return records

    @translate_redis_errors()
    def list_records(
        self, owner: str, status: str | None, cursor: str | None, limit: int
    ) -> list[JobRecord]:
        """Return up to `limit` of the owner's jobs older than the id `cursor`, newest first."""
        key = redis_keys.format_listing_key(owner, status)
        records: list[JobRecord] = []
        while len(records) < limit:
            upper_bound = f"({cursor}" if cursor else "+"
            page_size = limit - len(records)
            job_ids = self.redis.zrevrangebylex(key, upper_bound, "-", 0, page_size)
            records += [record for record in self.get_records(job_ids) if record.is_visible]
            if len(job_ids) < page_size:
                break
            cursor = job_ids[-1]
        return records

    def iterate_due_job_ids(self, index_key: str, now: float) -> Iterator[str]:
        """Yield the ids with a score up to `now`. Concurrent updates may make it skip some."""
        for offset in count(step=INDEX_PAGE_SIZE):
            with translate_redis_errors():
                job_ids = self.redis.zrangebyscore(index_key, "-inf", now, offset, INDEX_PAGE_SIZE)
            yield from job_ids
            if len(job_ids) < INDEX_PAGE_SIZE:
                return

    @translate_redis_errors()
    def find_by_idempotency_key(self, owner: str, key_digest: str) -> JobRecord | None:
        return self._get_undeleted(
            self.redis.get(redis_keys.format_idempotency_key(owner, key_digest))
        )

    @translate_redis_errors()
    def create(self, owner: str, key_digest: str | None) -> tuple[JobRecord, bool]:
        """Return a new hidden record and True; or the idempotency key's earlier job and False."""
        key = redis_keys.format_idempotency_key(owner, key_digest) if key_digest else None
        limit = self.settings.max_open_jobs
        while True:
            earlier_id = self.redis.get(key) if key else None
            if earlier_record := self._get_undeleted(earlier_id):
                return earlier_record, False
            now = self.get_time()
            record = JobRecord(
                id=f"{round(now * 1e6):014x}{secrets.token_hex(9)}",
                owner=owner,
                created_at=now,
                cleanup_at=now + self.settings.lease_seconds,
            )
            commands = build_save_commands(None, record, now)
            if key:
                commands.append(("SET", key, record.id, "EX", IDEMPOTENCY_TTL_SECONDS))
            outcome = self._transactions.commit(
                commands,
                {key: earlier_id} if key else {},
                limited_sets=[
                    redis_keys.format_listing_key(owner, status) for status in ACTIVE_STATUSES
                ],
                member_limit=limit,
            )
            if outcome == "committed":
                return record, True
            if outcome == "limit_reached":
                raise PrimacutError(
                    "too_many_jobs",
                    f"you have {limit} unfinished jobs, the limit (PRIMACUT_MAX_OPEN_JOBS)",
                )

    @translate_redis_errors()
    def insert(self, record: JobRecord) -> bool:
        """Add the record and return True, unless its job exists."""
        commands = build_save_commands(None, record, self.get_time())
        expected_values = {redis_keys.format_job_key(record.id): None}
        return self._transactions.commit(commands, expected_values) == "committed"

    @translate_redis_errors()
    def update[Result](
        self, job_id: str, transition: Callable[[JobRecord, float], Result]
    ) -> tuple[JobRecord, Result]:
        """Apply `transition(record, now)`, which is repeated after a concurrent update."""
        key = redis_keys.format_job_key(job_id)
        while True:
            text = self.redis.get(key)
            if text is None:
                raise NoSuchJobError
            before, after = _parse_record(job_id, text), _parse_record(job_id, text)
            now = self.get_time()
            self._merge_heartbeats([after])
            result = transition(after, now)
            if after == before or self._replace(key, text, before, after, now):
                return after, result

    @translate_redis_errors()
    def purge_record(self, job_id: str) -> None:
        key = redis_keys.format_job_key(job_id)
        while text := self.redis.get(key):
            self._replace(key, text, _parse_record(job_id, text), None, self.get_time())

    @translate_redis_errors()
    def renew_lease(self, job_id: str, token: int, frame_count: int) -> bool:
        """Extend the lease and record its progress. Return False if it was lost."""
        expires_at = self.get_time() + self.settings.lease_seconds
        lease = Lease(token=token, expires_at=expires_at, frame_count=frame_count)
        return self._transactions.write_heartbeat(job_id, lease)

    @translate_redis_errors()
    def build_job_responses(self, *records: JobRecord) -> list[Job]:
        now, positions = self.get_time(), self._get_queue_positions(records)
        return [
            build_job_response(
                record,
                now=now,
                queue_position=positions.get(record.id),
                root_path=self.settings.root_path,
            )
            for record in records
        ]

    def _replace(
        self, key: str, text: str, before: JobRecord, after: JobRecord | None, now: float
    ) -> bool:
        commands = [ALLOW_OUT_OF_MEMORY, *build_save_commands(before, after, now)]
        return self._transactions.commit(commands, {key: text}) == "committed"

    def _get_undeleted(self, job_id: str | None) -> JobRecord | None:
        record = self.get(job_id) if job_id else None
        return record if record and record.status != "deleted" else None

    def _merge_heartbeats(self, records: Iterable[JobRecord]) -> None:
        leases = {
            key: lease for record in records for key, lease in map_heartbeat_keys(record).items()
        }
        texts = self.redis.mget(list(leases)) if leases else []
        for lease, text in zip(leases.values(), texts, strict=True):
            if text is not None:
                heartbeat = Lease.model_validate_json(text)
                lease.expires_at, lease.frame_count = heartbeat.expires_at, heartbeat.frame_count

    def _get_queue_positions(self, records: Sequence[JobRecord]) -> dict[str, int]:
        queued_records = [record for record in records if record.status == "queued"]
        if not queued_records:
            return {}
        owners = self.redis.zrange(redis_keys.OWNERS, 0, -1)
        pipeline = self.redis.pipeline(transaction=False)
        for owner in owners:
            pipeline.zcard(redis_keys.format_listing_key(owner, "queued"))
        for record in queued_records:
            pipeline.zrank(redis_keys.format_listing_key(record.owner, "queued"), record.id)
        replies = pipeline.execute()
        queue_lengths = dict(zip(owners, replies, strict=False))
        return {
            record.id: compute_queue_position(record.owner, rank or 0, queue_lengths)
            for record, rank in zip(queued_records, replies[len(owners) :], strict=True)
        }


def _parse_record(job_id: str, text: str) -> JobRecord:
    try:
        return JobRecord.model_validate_json(text)
    except ValidationError:
        _log_unreadable_record(job_id)
        raise UnreadableRecordError from None


@lru_cache(maxsize=10_000)
def _log_unreadable_record(job_id: str) -> None:
    """Cached, so that a periodic loop logs each record once."""
    logger.error("unreadable record skipped", job=job_id)
