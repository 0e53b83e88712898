"""Streaming stored bytes, with Range and ETag."""

import re
from collections.abc import AsyncIterator
from pathlib import PurePosixPath
from typing import override
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from primacut_core.errors import PrimacutError
from primacut_service.dependencies import ApiContext
from primacut_service.problems import build_problem_response

SINGLE_RANGE = re.compile(r"bytes=(?=-?\d)(\d{0,19})-(\d{0,19})", re.ASCII | re.IGNORECASE)
# A stalled download holds one block, and one write in the server's buffer.
BLOCK_BYTES = 2**20
WRITE_BYTES = 2**16


def build_download_response(
    request: Request,
    context: ApiContext,
    *,
    key: str,
    extent: range,
    media_type: str,
    version: str,
    headers: dict[str, str] | None = None,
) -> Response:
    """Serve the bytes `extent` of the object `key` as one file, whose ETag is `version`."""
    etag, size = f'"{version}"', len(extent)
    validators = {"ETag": etag, "Accept-Ranges": "bytes"}
    cached_etags = request.headers.get("if-none-match", "")
    if etag in cached_etags or cached_etags.strip() == "*":
        return Response(status_code=304, headers=validators)
    span = None
    if request.headers.get("if-range", etag) == etag:
        span = _parse_range(request.headers.get("range", ""), size)
    if span is not None and not span:
        response = build_problem_response(
            PrimacutError("bad_range", f"Range starts past the end of the file ({size} bytes)")
        )
        response.headers["Content-Range"] = f"bytes */{size}"
        return response
    headers = validators | (headers or {})
    if span:
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
        extent = extent[span.start : span.stop]
    headers["Content-Length"] = str(len(extent))
    status = 206 if span else 200
    if request.method == "HEAD":
        return Response(None, status, headers, media_type)
    owner = request.state.caller.owner
    return _DownloadResponse(_read_blocks(context, owner, key, extent), status, headers, media_type)


def format_content_disposition(video_name: str, file_name: str) -> str:
    full_name = quote(f"{PurePosixPath(video_name).stem}-{file_name}", safe="")
    return f"attachment; filename=\"{file_name}\"; filename*=UTF-8''{full_name}"


class _DownloadResponse(StreamingResponse):
    @override
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        with request.app.state.context.limits.download_quota.hold(request.state.caller.owner):
            await super().__call__(scope, receive, send)


def _parse_range(header: str, size: int) -> range | None:
    """Return None to ignore the header, which HTTP allows for anything but one valid range."""
    match = SINGLE_RANGE.fullmatch(header.strip())
    if match is None:
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    if last and int(last) < int(first):
        return None
    return range(min(int(first), size), min(int(last) + 1, size) if last else size)


async def _read_blocks(
    context: ApiContext, owner: str, key: str, extent: range
) -> AsyncIterator[bytes]:
    for start in extent[::BLOCK_BYTES]:
        stop = min(start + BLOCK_BYTES, extent.stop)
        block = await context.limits.storage_reads.run(
            owner, context.storage.read, key, start, stop
        )
        for offset in range(0, len(block), WRITE_BYTES):
            yield block[offset : offset + WRITE_BYTES]
