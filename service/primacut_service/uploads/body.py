"""Reading a request's body as it arrives, under the owner's limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from fastapi import Request

from primacut_core.errors import PrimacutError
from primacut_service.dependencies import ApiContext
from primacut_service.uploads.parsers import BodyParser

BATCH_BYTES = 2**20
# A body or its fields count as large, and need a slot, past this size.
LARGE_BYTES = 2**20


@asynccontextmanager
async def read_body(
    request: Request, context: ApiContext, parser: BodyParser
) -> AsyncIterator[dict[str, Any]]:
    """Yield the body's fields. The slots that bound its memory are held until the block ends."""
    owner, limits = request.state.caller.owner, context.limits
    byte_count, has_body_slot, has_field_slot = 0, False, False
    async with AsyncExitStack() as slots:
        async for batch in _read_batches(request, context.settings.upload_idle_seconds):
            byte_count += len(batch)
            parser.check_length(byte_count)
            if byte_count >= LARGE_BYTES and not has_body_slot:
                await slots.enter_async_context(limits.large_bodies[owner])
                has_body_slot = True
            if parser.field_byte_count >= LARGE_BYTES and not has_field_slot:
                await slots.enter_async_context(limits.large_fields[owner])
                has_field_slot = True
            await limits.storage_writes.run(owner, parser.write, batch)
        yield await limits.storage_writes.run(owner, parser.finish)


def has_body(request: Request) -> bool:
    headers = request.headers
    return int(headers.get("content-length", 0)) > 0 or "transfer-encoding" in headers


async def _read_batches(request: Request, idle_seconds: float) -> AsyncIterator[bytes]:
    """Join small chunks, since each batch costs a switch to a thread."""
    chunks, batch = request.stream(), bytearray()
    while True:
        try:
            async with asyncio.timeout(idle_seconds):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise PrimacutError(
                "upload_expired",
                f"upload timed out: no data received for {idle_seconds:g} s "
                "(PRIMACUT_UPLOAD_IDLE_SECONDS)",
            ) from None
        batch += chunk or b""
        if chunk is None or len(batch) >= BATCH_BYTES:
            data, batch = bytes(batch), bytearray()
            yield data
        if chunk is None:
            return
