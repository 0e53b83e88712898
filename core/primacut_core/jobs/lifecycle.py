"""The operations that the API performs on a job, across Redis and the storage."""

import base64
import json
from contextlib import suppress
from dataclasses import replace

import structlog

from primacut_core.errors import PrimacutError
from primacut_core.jobs import keys, transitions
from primacut_core.jobs.cleanup import delete_job_objects, list_active_children
from primacut_core.jobs.record import BackgroundFile, JobRecord
from primacut_core.jobs.services import Services
from primacut_core.jobs.store import NoSuchJobError
from primacut_core.jobs.transitions import Submission
from primacut_core.schemas.options import Options
from primacut_core.schemas.prompts import attach_masks, detach_masks
from primacut_core.settings import Settings
from primacut_core.storage.base import Storage

logger = structlog.get_logger()


def renew_upload(services: Services, job_id: str) -> None:
    """Extend the lease of the hidden record that `JobStore.create` returned."""
    seconds = services.settings.lease_seconds
    services.store.update(
        job_id, lambda record, now: transitions.set_upload_deadline(record, now + seconds)
    )


def abandon_upload(services: Services, job_id: str) -> None:
    """Delete a hidden record and its objects. Never raises: the reaper does the same, later.

    A job that was accepted is left alone, even if Redis failed before it could confirm that.
    """
    with suppress(PrimacutError):
        try:
            record, _ = services.store.update(job_id, transitions.set_upload_deadline)
        except NoSuchJobError:
            return
        if record.status == "deleted":
            delete_job_objects(services.store, services.storage, record)
        services.reaper.reconcile_job(job_id)


def check_options(settings: Settings, options: Options) -> None:
    """Raise `invalid_option` for options that this deployment cannot serve."""
    if options.method not in settings.methods:
        raise PrimacutError(
            "invalid_option",
            f"method: this server does not offer {options.method}; "
            f"use {', '.join(settings.methods)} (PRIMACUT_METHODS)",
        )
    if options.webhook and not settings.webhook_secret:
        raise PrimacutError("invalid_option", "webhook: the server has no PRIMACUT_WEBHOOK_SECRET")


def submit_job(services: Services, job_id: str, submission: Submission) -> JobRecord:
    """Turn a hidden record into a queued job. Prompt masks must be base64, not digests."""
    check_options(services.settings, submission.options)
    try:
        hidden_record, _ = services.store.update(job_id, lambda *_: None)
    except NoSuchJobError:
        raise PrimacutError("upload_expired", "the upload's lease expired; send it again") from None
    if parent_id := submission.options.parent_job_id:
        parent = _attach_to_parent(services, parent_id, hidden_record)
        submission = replace(submission, video=parent.video, source_digest=parent.source_digest)
    options = _store_prompt_masks(services.storage, job_id, submission.options)
    submission = replace(submission, options=options)
    record, _ = services.store.update(
        job_id,
        lambda record, now: transitions.accept_job(record, now, services.settings, submission),
    )
    logger.info("job queued", job=job_id, owner=record.owner)
    services.scheduler.notify_workers()
    return record


def load_options(storage: Storage, record: JobRecord) -> Options:
    """Return the job's options, with the content of its prompt masks."""
    if not any(prompt.mask for prompt in record.options.prompts):
        return record.options
    masks = json.loads(storage.read(keys.format_prompt_masks_key(record.id)))
    prompts = attach_masks(record.options.prompts, lambda digest: base64.b64decode(masks[digest]))
    return record.options.model_copy(update={"prompts": prompts})


def request_export(
    services: Services,
    job_id: str,
    format_name: str,
    *,
    background: str | None = None,
    background_file: BackgroundFile | None = None,
    class_name: str | list[str] | None = None,
) -> JobRecord:
    """Queue an export of a succeeded job. `background_file` must already be stored."""
    record, _ = services.store.update(
        job_id,
        lambda record, now: transitions.request_export(
            record,
            now,
            format_name,
            background=background,
            background_file=background_file,
            class_name=class_name,
        ),
    )
    services.scheduler.notify_workers()
    return record


def cancel_job(services: Services, job_id: str) -> JobRecord:
    record, _ = services.store.update(
        job_id, lambda record, now: transitions.cancel_job(record, now, services.settings)
    )
    if not record.is_visible:
        raise NoSuchJobError
    logger.info("job cancelled", job=job_id)
    return record


def delete_job(services: Services, job_id: str) -> None:
    record, _ = services.store.update(
        job_id, lambda record, now: transitions.delete_job(record, now, services.settings)
    )
    logger.info("job deleted", job=job_id)
    with suppress(PrimacutError):  # The reaper repeats this until it succeeds.
        delete_job_objects(services.store, services.storage, record)


def _attach_to_parent(services: Services, parent_id: str, child: JobRecord) -> JobRecord:
    def add_child(parent: JobRecord, _: float) -> None:
        if parent.owner != child.owner or not parent.is_visible:
            raise NoSuchJobError
        transitions.check_succeeded(parent, "the parent job")
        parent.child_job_ids = [*list_active_children(services.store, parent), child.id]

    return services.store.update(parent_id, add_child)[0]


def _store_prompt_masks(storage: Storage, job_id: str, options: Options) -> Options:
    prompts, png_by_digest = detach_masks(options.prompts)
    if png_by_digest:
        masks = {digest: base64.b64encode(png).decode() for digest, png in png_by_digest.items()}
        storage.put(keys.format_prompt_masks_key(job_id), json.dumps(masks).encode())
    return options.model_copy(update={"prompts": prompts})
