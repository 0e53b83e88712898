"""`Client`: the HTTP API as Python methods."""

import json
import math
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import batched
from pathlib import Path
from typing import IO, Any, Self, overload
from urllib.parse import quote
from zipfile import ZipFile

import numpy as np

from primacut.client.files import (
    DownloadTarget,
    FileArgument,
    PathLike,
    check_binary_file,
    open_atomically,
    open_upload,
)
from primacut.client.transport import ServerError, Transport
from primacut.masks import Mask
from primacut_core.errors import PrimacutError
from primacut_core.schemas.job import Failure, Job, JobPage
from primacut_core.schemas.local_options import encode_form_fields
from primacut_core.schemas.manifest import (
    MANIFEST_NAME,
    decode_mask,
    format_mask_name,
    stream_manifest,
)

LONG_POLL_SECONDS = 20
PROGRESS_INTERVAL_SECONDS = 0.5
# The server's limit on the `id` parameters of one listing.
MAX_IDS_PER_REQUEST = 100
# `as_completed` long-polls its oldest jobs, and checks the others at this interval.
BACKLOG_POLL_SECONDS = 2


class Client:
    """A connection to a Primacut server.

    Args:
        url: The server's base URL, with its sub-path if it has one.
        key: An API key; by default PRIMACUT_API_KEY.
        retry_seconds: How long a call is retried during an outage, or while the queue is full.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        *,
        retry_seconds: float = 120,
    ) -> None:
        key = (key or os.environ.get("PRIMACUT_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise PrimacutError("invalid_setting", "an API key must be printable ASCII")
        self._transport = Transport(url.strip(), key, retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def submit(
        self,
        video: FileArgument | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Job:
        """Create a job. A retry never creates a second one.

        Args:
            video: A path, a binary file object (read from its current position) or an http(s)
                URL. Omit it with `parent_job_id` or `source_url`.
            idempotency_key: Makes the call safe to repeat across processes; random by default.
            **options: The options of docs/api.md. `prompts` is a list or the path of a JSON file,
                and a prompt's mask is a path, PNG bytes or a (height, width) array.
                `background_file` is a path or a binary file object. `parent_job_id` is a job or
                its id; in a child job, None resets an option.
        """
        if isinstance(video, str) and video.strip().lower().startswith(("http://", "https://")):
            if options.get("source_url"):
                raise PrimacutError("invalid_option", "video and source_url are mutually exclusive")
            video, options["source_url"] = None, video
        if isinstance(options.get("parent_job_id"), Job):
            options["parent_job_id"] = options["parent_job_id"].id
        if not isinstance(formats := options.get("formats"), str) and isinstance(formats, Iterable):
            options["formats"] = list(formats)
        if video is None and not (options.get("source_url") or options.get("parent_job_id")):
            raise PrimacutError("no_file", "submit needs video, source_url or parent_job_id")
        headers = {"Idempotency-Key": idempotency_key or secrets.token_hex(16)}
        return self._post_form("/jobs", options, video, headers)

    def get(self, job: Job | str) -> Job:
        return self._request_job("GET", _format_job_path(job))

    def jobs(self, status: str | Iterable[str] | None = None) -> Iterator[Job]:
        """Yield your jobs, newest first; with `status`, only those that have one of its values."""
        statuses = status if isinstance(status, str) else ",".join(status or ())
        cursor: str | None = ""
        while cursor is not None:
            page = self._list_jobs(status=statuses, cursor=cursor)
            yield from page.jobs
            cursor = page.next_cursor

    def wait(
        self,
        job: Job | str,
        *,
        on_progress: Callable[[Job], object] | None = None,
        timeout: float | None = None,
    ) -> Job:
        """Return the job once it has succeeded.

        Raises ServerError if it fails or is cancelled, and TimeoutError after `timeout` seconds.
        """
        deadline = _compute_deadline(timeout)
        interval = PROGRESS_INTERVAL_SECONDS if on_progress else LONG_POLL_SECONDS
        while True:
            wait = _format_wait(interval, deadline)
            job = self._request_job("GET", _format_job_path(job), params={"wait": wait})
            if on_progress:
                on_progress(job)
            if job.is_idle:
                break
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {job.id} is still {job.status}")
        if job.status != "succeeded":
            failure = job.error or Failure(code="cancelled", detail="the job was cancelled")
            raise ServerError(failure.code, failure.detail)
        return job

    def as_completed(
        self, jobs: Iterable[Job | str], *, timeout: float | None = None
    ) -> Iterator[Job]:
        """Yield each job once, as it ends. Check its `status`: a failure does not raise.

        Raises TimeoutError after `timeout` seconds. If a job does not exist, raises ServerError
        (`not_found`) after yielding all the others.
        """
        deadline = _compute_deadline(timeout)
        pending_ids, missing_ids = set(map(_get_job_id, jobs)), set[str]()
        backlog_poll_time = time.monotonic()
        while pending_ids:
            oldest_ids, *backlog = batched(sorted(pending_ids), MAX_IDS_PER_REQUEST, strict=False)
            interval = BACKLOG_POLL_SECONDS if backlog else LONG_POLL_SECONDS
            polls = [(oldest_ids, interval)]
            if time.monotonic() >= min(backlog_poll_time, deadline):
                polls = [(ids, 0) for ids in backlog] + polls
                backlog_poll_time = time.monotonic() + BACKLOG_POLL_SECONDS
            for ids, wait_seconds in polls:
                page = self._list_jobs(id=ids, wait=_format_wait(wait_seconds, deadline))
                missing_ids |= set(ids) - {job.id for job in page.jobs}
                ended_jobs = [job for job in reversed(page.jobs) if job.is_idle]
                pending_ids -= missing_ids | {job.id for job in ended_jobs}
                yield from sorted(ended_jobs, key=lambda job: job.finished_at or job.created_at)
            if pending_ids and time.monotonic() >= deadline:
                raise TimeoutError(f"jobs still unfinished after {timeout:g} s: {len(pending_ids)}")
        if missing_ids:
            raise ServerError("not_found", f"no such job: {', '.join(sorted(missing_ids))}")

    def masks(self, job: Job | str) -> Iterator[Mask]:
        """Wait for the job, then yield each frame's mask."""
        path = f"{_format_job_path(self.wait(job))}/masks"
        with tempfile.TemporaryFile() as file:
            self._transport.download(path, DownloadTarget(file))
            with ZipFile(file) as archive, archive.open(MANIFEST_NAME) as manifest_file:
                for entry in stream_manifest(manifest_file)[1]:
                    yield Mask.from_png(entry, archive.read(format_mask_name(entry.index)))

    @overload
    def download(
        self, job: Job | str, file: PathLike, format: str = ..., **options: Any
    ) -> Path: ...

    @overload
    def download(
        self, job: Job | str, file: IO[bytes], format: str = ..., **options: Any
    ) -> IO[bytes]: ...

    def download(
        self, job: Job | str, file: FileArgument, format: str = "masks", **options: Any
    ) -> Path | IO[bytes]:
        """Wait for the job and save one format. Requests the export if it is missing or failed.

        Args:
            job: A job or its id.
            file: A path, which is replaced atomically, or a binary file object, which is written
                from its current position and left open.
            format: One of docs/formats.md.
            **options: `background`, `background_file` and `class_name`, if they differ from the
                job's.

        Returns:
            The path, or the file object.
        """
        if not isinstance(file, str | os.PathLike):
            check_binary_file(file, "file", "write")
        name = format.strip().lower()
        options = {option: value for option, value in options.items() if value is not None}
        job = self.wait(job)
        path = f"{_format_job_path(job)}/outputs/{quote(name, safe='')}"
        if options or name not in job.outputs or job.outputs[name].status != "succeeded":
            job = self.wait(self._post_form(path, options))
        if failure := job.outputs[name].error:
            raise ServerError(failure.code, failure.detail)
        if isinstance(file, str | os.PathLike):
            with open_atomically(Path(file)) as opened_file:
                self._transport.download(path, DownloadTarget(opened_file))
            return Path(file)
        self._transport.download(path, DownloadTarget(file))
        return file

    def preview_prompts(
        self, job: Job | str, frame_index: int, prompts: Any, *, prompt_mode: str = "select"
    ) -> np.ndarray:
        """Return the (height, width) uint8 labels that `prompts` give on one frame of a job.

        The job must have succeeded. With `prompt_mode="correct"`, the prompts edit its mask.
        """
        fields = encode_form_fields({"prompts": prompts, "prompt_mode": prompt_mode})
        body = fields | {"frame_index": int(frame_index)}
        path = f"{_format_job_path(job)}/prompt-preview"
        return decode_mask(self._transport.request("POST", path, json=body))

    def cancel(self, job: Job | str) -> Job:
        return self._request_job("POST", f"{_format_job_path(job)}/cancel")

    def delete(self, job: Job | str) -> None:
        self._transport.request("DELETE", _format_job_path(job))

    def get_webhook_secret(self) -> str:
        """Return the secret that signs your jobs' webhooks, on a server with API keys."""
        return json.loads(self._transport.request("GET", "/webhook-secret"))["secret"]

    def _post_form(
        self,
        path: str,
        options: dict[str, Any],
        video: FileArgument | None = None,
        headers: dict[str, str] | None = None,
    ) -> Job:
        with ExitStack() as stack:
            files = {}
            if options.get("background_file"):
                upload = open_upload(options.pop("background_file"), "background_file")
                files["background_file"] = stack.enter_context(upload)
            fields = encode_form_fields(options)
            if not fields.get("parent_job_id"):  # A blank only matters to a child job.
                fields = {name: text for name, text in fields.items() if text}
            if video is not None:
                files["file"] = stack.enter_context(open_upload(video, "video"))
            return self._request_job("POST", path, fields=fields, files=files, headers=headers)

    def _list_jobs(self, **parameters: Any) -> JobPage:
        body = self._transport.request("GET", "/jobs", params=parameters)
        return JobPage.model_validate_json(body)

    def _request_job(self, method: str, path: str, **arguments: Any) -> Job:
        return Job.model_validate_json(self._transport.request(method, path, **arguments))


def _compute_deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def _format_wait(seconds: float, deadline: float) -> str:
    return f"{max(min(seconds, deadline - time.monotonic()), 0):.3f}"


def _get_job_id(job: Job | str) -> str:
    job_id = job.id if isinstance(job, Job) else job.strip()
    if not (job_id.isascii() and job_id.isalnum()):
        raise PrimacutError("not_found", f"{job_id!r} is not a job id")
    return job_id


def _format_job_path(job: Job | str) -> str:
    return f"/jobs/{_get_job_id(job)}"
