"""Prompt previews: a request and a reply between an API and a worker, over Redis lists.

They bypass the scheduler, so a preview waits for no step and creates no job. A job's requests go
to the process that served the previous one, which has the frame's embedding cached.
"""

import base64
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

import structlog
from pydantic import BaseModel

from primacut_core.errors import PrimacutError, UnavailableError
from primacut_core.jobs import redis_keys
from primacut_core.jobs.connection import translate_redis_errors
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.services import Services
from primacut_core.jobs.transitions import check_succeeded
from primacut_core.schemas.job import Failure
from primacut_core.schemas.prompts import Prompt

logger = structlog.get_logger()

# Allows for loading the model on a busy worker, and is below a proxy's usual 60 s.
PREVIEW_TIMEOUT_SECONDS = 55
# A request that the preferred process has not taken by then is offered to all.
AFFINITY_TIMEOUT_SECONDS = 2
AFFINITY_TTL_SECONDS = 600
# Below the client's socket timeout.
POLL_SECONDS = 1


class PreviewRequest(BaseModel):
    id: str
    job_id: str
    frame_index: int
    prompts: list[Prompt]
    prompt_mode: str
    expires_at: float


class PreviewReply(BaseModel):
    png_base64: str = ""
    error: Failure | None = None
    is_unavailable: bool = False


@translate_redis_errors()
def request_preview(
    services: Services,
    record: JobRecord,
    frame_index: int,
    prompts: Sequence[Prompt],
    prompt_mode: str = "select",
) -> bytes:
    """Block until a worker has applied `prompts` to one frame, and return the mask as a PNG.

    With no prompts it still loads the model and embeds the frame, so the next preview is fast.
    """
    check_succeeded(record)
    if not services.workers.list_workers():
        raise UnavailableError("no_worker", "no worker is running")
    request = PreviewRequest(
        id=secrets.token_hex(16),
        job_id=record.id,
        frame_index=frame_index,
        prompts=list(prompts),
        prompt_mode=prompt_mode,
        expires_at=services.store.get_time() + PREVIEW_TIMEOUT_SECONDS,
    )
    reply = _exchange_messages(services.store.redis, request)
    if reply.error:
        error_type = UnavailableError if reply.is_unavailable else PrimacutError
        raise error_type(reply.error.code, reply.error.detail)
    return base64.b64decode(reply.png_base64)


@translate_redis_errors()
def serve_next_preview(
    services: Services, server_id: str, render_preview: Callable[[PreviewRequest], bytes]
) -> None:
    """Wait up to `POLL_SECONDS` for a request, and reply to it."""
    redis = services.store.redis
    queue_keys = [redis_keys.format_preview_queue_key(server_id), redis_keys.PREVIEW_REQUESTS]
    popped = redis.blpop(queue_keys, POLL_SECONDS)
    if popped is None:
        return
    request = PreviewRequest.model_validate_json(popped[1])
    if request.expires_at > services.store.get_time():
        affinity_key = redis_keys.format_preview_affinity_key(request.job_id)
        redis.set(affinity_key, server_id, ex=AFFINITY_TTL_SECONDS)
        reply = _build_reply(request, render_preview)
        _push(redis, redis_keys.format_preview_reply_key(request.id), reply.model_dump_json())


def _exchange_messages(redis: Any, request: PreviewRequest) -> PreviewReply:
    message, start_time = request.model_dump_json(), time.monotonic()
    server_id = redis.get(redis_keys.format_preview_affinity_key(request.job_id))
    shared_key = redis_keys.PREVIEW_REQUESTS
    queue_key = redis_keys.format_preview_queue_key(server_id) if server_id else shared_key
    _push(redis, queue_key, message)
    while (elapsed := time.monotonic() - start_time) < PREVIEW_TIMEOUT_SECONDS:
        is_overdue = queue_key != shared_key and elapsed >= AFFINITY_TIMEOUT_SECONDS
        if is_overdue and redis.lrem(queue_key, 1, message):
            queue_key = shared_key
            _push(redis, queue_key, message)
        if popped := redis.blpop([redis_keys.format_preview_reply_key(request.id)], POLL_SECONDS):
            return PreviewReply.model_validate_json(popped[1])
    redis.lrem(queue_key, 1, message)
    raise UnavailableError(
        "preview_timeout", f"no worker returned the preview within {PREVIEW_TIMEOUT_SECONDS} s"
    )


def _build_reply(
    request: PreviewRequest, render_preview: Callable[[PreviewRequest], bytes]
) -> PreviewReply:
    try:
        return PreviewReply(png_base64=base64.b64encode(render_preview(request)).decode())
    except PrimacutError as error:
        failure = Failure(code=error.code, detail=error.detail)
        return PreviewReply(error=failure, is_unavailable=isinstance(error, UnavailableError))
    except Exception as error:
        logger.exception("preview failed", job=request.job_id)
        detail = f"{type(error).__name__} in the preview; see the worker's log"
        return PreviewReply(error=Failure(code="internal_error", detail=detail))


def _push(redis: Any, key: str, message: str) -> None:
    redis.rpush(key, message)
    redis.expire(key, PREVIEW_TIMEOUT_SECONDS)
