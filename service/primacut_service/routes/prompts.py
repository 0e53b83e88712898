"""Previewing prompts on one frame."""

from typing import Any

from fastapi import APIRouter, Request, Response

from primacut_core.errors import PrimacutError
from primacut_core.jobs.previews import request_preview
from primacut_core.jobs.record import JobRecord
from primacut_core.schemas.option_values import parse_integer
from primacut_core.schemas.options import parse_options
from primacut_core.schemas.prompts import (
    MAX_FRAME_INDEX,
    Prompt,
    check_prompt_geometry,
    resolve_prompts,
)
from primacut_service.dependencies import Context, OwnedRecord
from primacut_service.openapi import describe_binary_content, describe_preview_request
from primacut_service.problems import describe_problems
from primacut_service.uploads.body import read_body
from primacut_service.uploads.parsers import JsonParser

router = APIRouter(tags=["jobs"])


@router.post(
    "/jobs/{id}/prompt-preview",
    response_class=Response,
    responses={200: {"content": describe_binary_content("image/png")}}
    | describe_problems(400, 408, 409, 413, 429),
    openapi_extra=describe_preview_request(),
)
async def preview_prompts(request: Request, record: OwnedRecord, context: Context) -> Response:
    """The mask that the prompts give on one frame of a succeeded job, as a palette PNG."""

    def compute_preview(values: dict[str, Any]) -> bytes:
        return request_preview(context.services, record, *_parse_request(values, record))

    with context.limits.preview_quota.hold(record.owner):
        async with read_body(request, context, JsonParser()) as values:
            png = await context.limits.previews.run(record.owner, compute_preview, values)
    return Response(png, media_type="image/png")


def _parse_request(values: dict[str, Any], record: JobRecord) -> tuple[int, list[Prompt], str]:
    if values.keys() - {"prompt_mode"} != {"frame_index", "prompts"}:
        raise PrimacutError(
            "invalid_option", "the body takes frame_index, prompts and, optionally, prompt_mode"
        )
    try:
        frame_index = parse_integer(0, MAX_FRAME_INDEX, values["frame_index"])
    except ValueError as error:
        raise PrimacutError("invalid_option", f"frame_index: {error}") from None
    options = parse_options({name: values.get(name) for name in ("prompts", "prompt_mode")})
    prompts = options.prompts
    if record.video is None:
        raise PrimacutError("not_ready", "the job's video has not been downloaded")
    check_prompt_geometry(prompts, record.video.width, record.video.height)
    return frame_index, resolve_prompts(prompts, frame_index, frame_index), options.prompt_mode
