"""Cancelling an upload by its Idempotency-Key, when the caller does not know the job's id yet.

A cancellation sets its marker and then looks for the record; an upload creates its record and then
looks for the marker. In any interleaving, one of the two sees the other.
"""

import hashlib

from primacut_core.errors import PrimacutError
from primacut_core.jobs import lifecycle
from primacut_core.jobs.connection import translate_redis_errors
from primacut_core.jobs.services import Services
from primacut_core.jobs.store import JobStore

# A proxy that buffers a request can deliver it long after the browser has aborted it.
MARKER_TTL_SECONDS = 3600


def hash_idempotency_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


@translate_redis_errors()
def cancel_upload(services: Services, owner: str, key_digest: str) -> None:
    services.store.redis.set(_format_marker_key(owner, key_digest), "", ex=MARKER_TTL_SECONDS)
    record = services.store.find_by_idempotency_key(owner, key_digest)
    if record is not None and record.status != "deleted":
        lifecycle.delete_job(services, record.id)


@translate_redis_errors()
def check_not_cancelled(store: JobStore, owner: str, key_digest: str | None) -> None:
    if key_digest and store.redis.get(_format_marker_key(owner, key_digest)) is not None:
        raise PrimacutError("upload_cancelled", "the upload with this Idempotency-Key is cancelled")


def _format_marker_key(owner: str, key_digest: str) -> str:
    return f"primacut:cancelled-upload:{key_digest}:{owner}"
