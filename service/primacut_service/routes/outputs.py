"""A finished job's masks and exports."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.concurrency import run_in_threadpool

from primacut_core.errors import PrimacutError
from primacut_core.jobs import keys
from primacut_core.jobs.mask_offsets import locate_member, read_member
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.responses import is_downloadable
from primacut_core.schemas.formats import FORMATS
from primacut_core.schemas.job import Job
from primacut_core.schemas.manifest import Manifest
from primacut_core.schemas.option_values import parse_choice
from primacut_service.dependencies import Context, OwnedRecord
from primacut_service.downloads import build_download_response, format_content_disposition
from primacut_service.openapi import (
    LOCATION_HEADER,
    describe_binary_content,
    describe_export_request,
)
from primacut_service.problems import describe_problems
from primacut_service.uploads.export_request import request_export

router = APIRouter(prefix="/jobs/{id}", tags=["outputs"])


def _describe_download(*format_names: str) -> dict[int | str, dict[str, Any]]:
    content = describe_binary_content(*(FORMATS[name].media_type for name in format_names))
    if "application/json" in content:
        content["application/json"] = {}  # A validator would expect a JSON string.
    return {
        200: {"content": content},
        206: {"description": "The bytes that Range selects", "content": content},
        304: {"description": "Not Modified"},
        **describe_problems(409, 416, 429),
    }


async def _parse_format_name(
    name: Annotated[str, Path(alias="format", json_schema_extra={"enum": list(FORMATS)})],
) -> str:
    try:
        return parse_choice(FORMATS, name)
    except ValueError as error:
        raise PrimacutError("invalid_option", f"format: {error}") from None


FormatName = Annotated[str, Depends(_parse_format_name)]


@router.get("/masks", response_class=Response, responses=_describe_download("masks"))
@router.head("/masks", include_in_schema=False)
async def download_masks(request: Request, record: OwnedRecord, context: Context) -> Response:
    """The mask archive."""
    return await download_output(request, record, "masks", context)


@router.get(
    "/masks/{frame}.png",
    response_class=Response,
    responses={200: {"content": describe_binary_content("image/png")}} | describe_problems(409),
)
async def get_mask(record: OwnedRecord, frame: int, context: Context) -> Response:
    """One frame's mask."""
    token = _get_output_token(record, "masks")
    first, last = record.first_frame, record.first_frame + (record.frames_total or 0) - 1
    if not first <= frame <= last:
        raise PrimacutError("not_found", f"the job has masks for frames {first} to {last}")
    png = await context.limits.storage_reads.run(
        record.owner, read_member, context.storage, record.id, token, frame - first
    )
    return Response(png, media_type="image/png")


@router.get("/manifest", response_model=Manifest, responses=describe_problems(409, 429))
async def get_manifest(request: Request, record: OwnedRecord, context: Context) -> Response:
    """The mask archive's manifest."""
    token, member_index = _get_output_token(record, "masks"), record.frames_total or 0
    key, extent = await context.limits.storage_reads.run(
        record.owner, locate_member, context.storage, record.id, token, member_index
    )
    return build_download_response(
        request,
        context,
        key=key,
        extent=extent,
        media_type="application/json",
        version=f"{record.id}-{token}-manifest",
    )


@router.get("/outputs/{format}", response_class=Response, responses=_describe_download(*FORMATS))
@router.head("/outputs/{format}", include_in_schema=False)
async def download_output(
    request: Request, record: OwnedRecord, name: FormatName, context: Context
) -> Response:
    """A format that was requested."""
    token = _get_output_token(record, name)
    key = keys.format_output_key(record.id, name, token)
    size = await context.limits.storage_reads.run(record.owner, context.storage.get_size, key)
    video_name = record.video.name if record.video else ""
    disposition = format_content_disposition(video_name, FORMATS[name].file_name)
    return build_download_response(
        request,
        context,
        key=key,
        extent=range(size),
        media_type=FORMATS[name].media_type,
        version=f"{record.id}-{token}",
        headers={"Content-Disposition": disposition},
    )


@router.post(
    "/outputs/{format}",
    status_code=202,
    responses={202: {"headers": LOCATION_HEADER}} | describe_problems(400, 408, 409, 413, 415, 507),
    openapi_extra=describe_export_request(),
)
async def request_output(
    request: Request, response: Response, record: OwnedRecord, name: FormatName, context: Context
) -> Job:
    """Export another format of a job that has succeeded, from its stored masks."""
    record = await request_export(request, context, record, name)
    response.headers["Location"] = f"{context.settings.root_path}/jobs/{record.id}/outputs/{name}"
    return (await run_in_threadpool(context.store.build_job_responses, record))[0]


def _get_output_token(record: JobRecord, name: str) -> int:
    """Return the fencing token under which the output is stored; raise if it is not available."""
    output = record.outputs.get(name)
    if output is None:
        raise PrimacutError("not_found", f"{name} was not requested; POST to this URL to export it")
    if not is_downloadable(record, name):
        subject, state = (name, output) if record.status == "succeeded" else ("the job", record)
        cause = f": {state.error.detail}" if state.error else ""
        raise PrimacutError("not_ready", f"the status of {subject} is {state.status}{cause}")
    return output.token or 0
