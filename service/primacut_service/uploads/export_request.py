"""From a POST /jobs/{id}/outputs/{format} request to a queued export."""

import secrets
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import Request

from primacut_core.errors import PrimacutError
from primacut_core.jobs import keys, lifecycle
from primacut_core.jobs.record import JobRecord
from primacut_core.schemas.option_values import quote_value
from primacut_core.schemas.options import inherit_options, parse_option_values
from primacut_service.dependencies import ApiContext
from primacut_service.uploads.body import has_body, read_body
from primacut_service.uploads.files import IncomingFile, add_background_name, store_background
from primacut_service.uploads.parsers import BACKGROUND_FIELD, collect_fields, create_parser

EXPORT_OPTIONS = ("background", BACKGROUND_FIELD, "class_name")


async def request_export(
    request: Request, context: ApiContext, record: JobRecord, format_name: str
) -> JobRecord:
    """Queue the export, with the options in the query and the body; the body takes precedence."""
    if record.status != "succeeded":
        raise PrimacutError("not_ready", f"the job's status is {record.status}, not succeeded")
    owner, threads = record.owner, context.limits.storage_writes
    file_id = secrets.token_hex(8)
    file = IncomingFile(context, keys.format_background_key(record.id, file_id))
    values = collect_fields(request.query_params.multi_items())
    try:
        if has_body(request):
            max_bytes = context.settings.max_upload_bytes
            parser = create_parser(request.headers, {BACKGROUND_FIELD: file}, max_bytes)
            async with read_body(request, context, parser) as body_values:
                values |= body_values
        values = add_background_name(values, file)
        options = await threads.run(owner, _parse_export_options, values, record, format_name)
        background_file = await store_background(file, file_id, context, owner)
        queue_export = partial(
            lifecycle.request_export,
            context.services,
            record.id,
            format_name,
            background=options.get("background"),
            background_file=background_file,
            class_name=options.get("class_name"),
        )
        return await threads.run(owner, queue_export)
    except Exception:
        if file.name:
            await threads.run(owner, _delete_if_unused, context, record.id, file, file_id)
        raise


def _parse_export_options(
    values: dict[str, Any], record: JobRecord, format_name: str
) -> dict[str, Any]:
    """Return the nonblank `values`, validated together with the job's options."""
    if unknown_names := values.keys() - EXPORT_OPTIONS:
        raise PrimacutError(
            "invalid_option",
            f"{quote_value(min(unknown_names))} is not an option of an export; "
            f"use {', '.join(EXPORT_OPTIONS)}",
        )
    requested = {name: value for name, value in parse_option_values(values).items() if value}
    if BACKGROUND_FIELD in requested and format_name != "composite":
        raise PrimacutError(
            "invalid_option", f"background_file applies to format composite, not {format_name}"
        )
    options = inherit_options(
        record.options, requested | {"formats": format_name}, first_frame=record.first_frame
    )
    return {name: getattr(options, name) for name in requested}


def _delete_if_unused(context: ApiContext, job_id: str, file: IncomingFile, file_id: str) -> None:
    """Delete the file of a request that failed, unless Redis recorded it before it failed."""
    file.abort()
    with suppress(PrimacutError):  # It is then deleted with the job.
        record = context.store.get(job_id)
        output = record.outputs.get("composite") if record and record.is_visible else None
        if not (output and output.background_file and output.background_file.id == file_id):
            context.storage.delete(keys.format_background_prefix(job_id, file_id))
