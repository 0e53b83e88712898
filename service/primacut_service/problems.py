"""Errors as RFC 9457 problem+json."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import compile_path

from primacut_core.errors import PrimacutError, UnavailableError
from primacut_service.root_path import get_route_path

MEDIA_TYPE = "application/problem+json"
CODES_BY_STATUS = {
    400: ("bad_request",),
    401: ("unauthorized",),
    403: ("forbidden",),
    404: ("not_found",),
    405: ("method_not_allowed",),
    408: ("upload_expired",),
    409: ("not_ready", "already_ended", "in_flight", "upload_cancelled"),
    413: ("upload_too_large",),
    415: ("not_multipart",),
    416: ("bad_range",),
    422: (
        "invalid_option",
        "invalid_request",
        "no_file",
        "key_reused",
        "empty_file",
        "empty_range",
        "not_a_video",
        "no_video_stream",
        "unsupported_codec",
        "damaged_video",
        "frame_too_large",
        "video_too_long",
        "probe_limit_exceeded",
    ),
    429: ("too_many_jobs", "too_many_requests"),
    500: ("internal_error", "missing_object", "unreadable_record"),
    503: ("redis_unavailable", "storage_unavailable", "no_worker", "preview_timeout"),
    507: ("storage_full",),
}
STATUS_BY_CODE = {code: status for status, codes in CODES_BY_STATUS.items() for code in codes}
DEFAULT_RETRY_AFTER_SECONDS = 2
RETRY_AFTER_SECONDS = {"in_flight": 2, "too_many_jobs": 10, "too_many_requests": 2}
RETRY_AFTER_HEADER = {
    "Retry-After": {"description": "Seconds to wait before a retry", "schema": {"type": "integer"}}
}


class Problem(BaseModel):
    """An error, as RFC 9457 specifies. `code` is for programs, and `detail` for people."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(json_schema_extra={"enum": list(STATUS_BY_CODE)})
    detail: str


def describe_problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI responses for error `statuses`."""
    return {
        status: {
            "description": ", ".join(f"`{code}`" for code in CODES_BY_STATUS[status]),
            "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
            **({"headers": RETRY_AFTER_HEADER} if status in (409, 429, 503) else {}),
        }
        for status in statuses
    }


def build_problem_response(error: PrimacutError) -> JSONResponse:
    is_outage = isinstance(error, UnavailableError)
    status = 503 if is_outage else STATUS_BY_CODE.get(error.code, 422)
    response = _build_response(status, error.code, error.detail)
    if status == HTTPStatus.SERVICE_UNAVAILABLE or error.code in RETRY_AFTER_SECONDS:
        delay = RETRY_AFTER_SECONDS.get(error.code, DEFAULT_RETRY_AFTER_SECONDS)
        response.headers["Retry-After"] = str(delay)
    if status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def add_exception_handlers(app: FastAPI) -> None:
    @app.exception_handler(PrimacutError)
    async def handle_primacut_error(_: Request, error: PrimacutError) -> JSONResponse:
        return build_problem_response(error)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        causes = (f"{cause['loc'][:2][-1]}: {cause['msg']}" for cause in error.errors())
        return _build_response(422, "invalid_request", "; ".join(causes))

    @app.exception_handler(HTTPException)
    async def handle_routing_error(request: Request, error: HTTPException) -> JSONResponse:
        status = HTTPStatus(error.status_code)
        response = _build_response(status, status.name.lower(), error.detail)
        if status == HTTPStatus.METHOD_NOT_ALLOWED:
            # Starlette lists the methods of only one of a path's routes.
            allowed_methods = [
                method.upper()
                for path, methods in app.openapi()["paths"].items()
                if compile_path(path)[0].match(get_route_path(request.scope))
                for method in methods
            ]
            default = (error.headers or {}).get("Allow", "GET")
            response.headers["Allow"] = ", ".join(allowed_methods) or default
        return response

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(*_: object) -> JSONResponse:
        return _build_response(400, "bad_request", "the connection closed before the body ended")

    @app.exception_handler(Exception)
    async def handle_unexpected_error(*_: object) -> JSONResponse:
        return _build_response(500, "internal_error", "unexpected error; see the server's log")


def _build_response(status: int, code: str, detail: str) -> JSONResponse:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)
    return JSONResponse(problem.model_dump(), status, media_type=MEDIA_TYPE)
