"""From a POST /jobs request to a queued job.

The record is created first, hidden and under a lease. If this process dies at any later point, the
reaper finds the record and deletes the stored bytes.
"""

import asyncio
import hashlib
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from fastapi import Request
from pydantic_core import to_jsonable_python

from primacut_core.digest import format_source_digest
from primacut_core.errors import PrimacutError, UnavailableError
from primacut_core.jobs import keys, lifecycle
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.store import NoSuchJobError
from primacut_core.jobs.transitions import Submission
from primacut_core.schemas.options import (
    Options,
    inherit_options,
    parse_option_values,
    parse_options,
)
from primacut_core.schemas.prompts import check_prompt_geometry, resolve_prompts
from primacut_core.video.info import VideoInfo
from primacut_service.auth.sessions import COOKIE_NAME
from primacut_service.dependencies import ApiContext, get_owned_record
from primacut_service.uploads.body import read_body
from primacut_service.uploads.cancellation import check_not_cancelled, hash_idempotency_key
from primacut_service.uploads.files import (
    IncomingFile,
    add_background_name,
    store_background,
    store_video,
)
from primacut_service.uploads.parsers import BACKGROUND_FIELD, VIDEO_FIELD, create_parser

# After a Redis outage, the reaper allows a few seconds for leases to be renewed.
MAX_RENEWAL_INTERVAL_SECONDS = 2


class JobSubmission:
    """One request. The constructor refuses what the headers alone rule out."""

    def __init__(self, request: Request, context: ApiContext, idempotency_key: str | None) -> None:
        self._request, self._context = request, context
        self._owner: str = request.state.caller.owner
        self._key_digest = hash_idempotency_key(idempotency_key) if idempotency_key else None
        self._video_file = IncomingFile(context)
        self._background_file = IncomingFile(context)
        self._parser = create_parser(
            request.headers,
            {VIDEO_FIELD: self._video_file, BACKGROUND_FIELD: self._background_file},
            context.settings.max_upload_bytes,
        )

    async def run(self) -> JobRecord:
        context, limits = self._context, self._context.limits
        record, is_new = await limits.record_creation.run(
            self._owner, context.store.create, self._owner, self._key_digest
        )
        if not is_new:
            return await self._replay(record)
        try:
            async with self._renew_lease(record.id):
                return await self._create_job(record.id)
        except Exception as error:
            await limits.storage_writes.run(self._owner, self._abort_upload, record.id, error)
            raise

    async def _replay(self, earlier: JobRecord) -> JobRecord:
        """Return the job of an earlier request with this Idempotency-Key. Stores nothing."""
        if earlier.status == "uploading":
            raise PrimacutError("in_flight", "an upload with this Idempotency-Key is in progress")
        async with read_body(self._request, self._context, self._parser) as values:
            digest = await self._context.limits.storage_writes.run(
                self._owner, self._compute_request_digest, values
            )
        if digest != earlier.request_digest:
            raise PrimacutError(
                "key_reused", "this Idempotency-Key was used with another file or other options"
            )
        return earlier

    async def _create_job(self, job_id: str) -> JobRecord:
        context, owner = self._context, self._owner
        threads = context.limits.storage_writes
        background_id = secrets.token_hex(8)
        self._video_file.key = keys.format_source_key(job_id)
        self._background_file.key = keys.format_background_key(job_id, background_id)
        if self._key_digest:
            await threads.run(owner, check_not_cancelled, context.store, owner, self._key_digest)
        async with read_body(self._request, context, self._parser) as values:
            digest = await threads.run(owner, self._compute_request_digest, values)
            options, parent = await threads.run(owner, self._resolve_options, values)
            lifecycle.check_options(context.settings, options)
            video = await store_video(self._video_file, context, owner)
            if known_video := video or (parent and parent.video):
                await threads.run(owner, _check_options_fit_video, options, known_video)
            background = await store_background(
                self._background_file, background_id, context, owner
            )
            if parent and options.background_file and not background:
                background = parent.background_file
            source_digest = format_source_digest(self._video_file.hash.hexdigest())
            submission = Submission(
                options=options,
                request_digest=digest,
                video=video,
                source_digest=source_digest if video else None,
                background_file=background,
            )
            return await threads.run(owner, self._submit, job_id, submission)

    def _submit(self, job_id: str, submission: Submission) -> JobRecord:
        self._check_still_valid()
        return lifecycle.submit_job(self._context.services, job_id, submission)

    def _compute_request_digest(self, values: dict[str, Any]) -> str:
        """Hash the files and options, regardless of the body's encoding and field order.

        Raises unless the request has exactly one source.
        """
        values = add_background_name(values, self._background_file)
        parsed = parse_option_values(values)
        sources = [name for name in ("source_url", "parent_job_id") if parsed.get(name)]
        sources += [VIDEO_FIELD] if self._video_file.name else []
        if not sources:
            raise PrimacutError("no_file", "send one of `file`, `source_url` and `parent_job_id`")
        if len(sources) > 1:
            raise PrimacutError("invalid_option", f"{' and '.join(sources)} are mutually exclusive")
        if parsed.get("parent_job_id"):  # Without the parent's options: it may have been deleted.
            encoded = json.dumps(to_jsonable_python(parsed), sort_keys=True)
        else:
            encoded = parse_options(values).model_dump_json()
        files = (self._video_file, self._background_file)
        file_digests = b"".join(file.hash.digest() for file in files if file.name)
        return hashlib.sha256(file_digests + encoded.encode()).hexdigest()

    def _resolve_options(self, values: dict[str, Any]) -> tuple[Options, JobRecord | None]:
        """Return the job's options, and its parent if it has one."""
        values = add_background_name(values, self._background_file)
        parent_id = parse_option_values({"parent_job_id": values.get("parent_job_id")})[
            "parent_job_id"
        ]
        if parent_id is None:
            return parse_options(values), None
        try:
            parent = get_owned_record(self._context.store, self._owner, parent_id)
        except NoSuchJobError:
            raise PrimacutError("not_found", "parent_job_id: there is no such job") from None
        if parent.status != "succeeded":
            raise PrimacutError(
                "not_ready", f"parent_job_id: the job's status is {parent.status}, not succeeded"
            )
        parent_options = lifecycle.load_options(self._context.storage, parent)
        options = inherit_options(parent_options, values, first_frame=parent.first_frame)
        has_same_range = (options.start, options.end) == (parent_options.start, parent_options.end)
        if has_same_range and parent.frames_total:
            last_frame = parent.first_frame + parent.frames_total - 1
            resolve_prompts(options.prompts, parent.first_frame, last_frame)
        return options, parent

    def _check_still_valid(self) -> None:
        """Raise if the caller signed out or cancelled while the body was in transit."""
        check_not_cancelled(self._context.store, self._owner, self._key_digest)
        if self._request.state.caller.session and not self._context.sessions.get(
            self._request.cookies[COOKIE_NAME]
        ):
            raise PrimacutError("unauthorized", "the session ended during the upload")

    def _abort_upload(self, job_id: str, error: Exception) -> None:
        self._video_file.abort()
        self._background_file.abort()
        # Only an outage or a bug leaves it unknown whether the job was queued. Otherwise, delete
        # the objects here: the record may have been purged before they were committed.
        if isinstance(error, PrimacutError) and not isinstance(error, UnavailableError):
            with suppress(PrimacutError):
                self._context.storage.delete(keys.format_job_prefix(job_id))
        lifecycle.abandon_upload(self._context.services, job_id)

    @asynccontextmanager
    async def _renew_lease(self, job_id: str) -> AsyncIterator[None]:
        context = self._context
        interval = min(context.settings.lease_seconds / 4, MAX_RENEWAL_INTERVAL_SECONDS)

        async def renew_periodically() -> None:
            while True:
                await asyncio.sleep(interval)
                with suppress(PrimacutError):  # `submit_job` reports a lease that has expired.
                    await context.limits.lease_renewal.run(
                        self._owner, lifecycle.renew_upload, context.services, job_id
                    )

        task = asyncio.create_task(renew_periodically())
        try:
            yield
        finally:
            task.cancel()


def _check_options_fit_video(options: Options, video: VideoInfo) -> None:
    duration = video.duration_seconds
    if options.start and duration and options.start >= duration:
        raise PrimacutError(
            "empty_range",
            f"start ({options.start:g} s) is not before the end of the video ({duration:g} s)",
        )
    check_prompt_geometry(options.prompts, video.width, video.height)
