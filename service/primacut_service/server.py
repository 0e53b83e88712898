"""Running the API under uvicorn."""

import asyncio
import os
from typing import override

import structlog
import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from primacut_core.errors import PrimacutError
from primacut_core.logs import configure_logs
from primacut_core.settings import load_settings
from primacut_service.app import create_app
from primacut_service.auth.exposure import check_exposure

# Event streams and long polls would otherwise delay a shutdown indefinitely.
SHUTDOWN_TIMEOUT_SECONDS = 3
# A load balancer must close an idle connection first, or it may send a request into a closed one.
# Google Cloud's keeps connections for 600 s; nginx's and AWS's for 60 s.
KEEP_ALIVE_SECONDS = 620


def run_server(*, host: str, port: int) -> None:
    """Serve until SIGINT or SIGTERM, in as many processes as WEB_CONCURRENCY sets."""
    settings, process_count = load_settings(), _get_process_count()
    check_exposure(host, settings)
    app = create_app_from_environment()  # Invalid settings fail here, not in each child process.
    structlog.get_logger().info("api starting", host=host, port=port)
    is_single_process = process_count == 1
    uvicorn.run(
        app if is_single_process else f"{__name__}:{create_app_from_environment.__name__}",
        factory=not is_single_process,
        workers=process_count,
        host=host,
        port=port,
        http=WriteTimeoutProtocol,
        log_config=None,
        access_log=False,  # It would record an API key that a caller put in a URL by mistake.
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        timeout_worker_healthcheck=60,  # Includes a child's imports, which are slow under load.
    )


def create_app_from_environment() -> FastAPI:
    configure_logs()
    settings = load_settings()
    WriteTimeoutProtocol.timeout_seconds = settings.download_idle_seconds
    return create_app(settings)


class WriteTimeoutProtocol(H11Protocol):
    """Aborts a connection whose peer has stopped reading.

    An ASGI application cannot do this: uvicorn's `close` waits for the write buffer to drain.
    """

    timeout_seconds: float
    _abort_timer: asyncio.TimerHandle | None = None

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # Any unsent byte starts the timer.

    @override
    def pause_writing(self) -> None:
        super().pause_writing()
        self._abort_timer = self.loop.call_later(self.timeout_seconds, self.transport.abort)

    @override
    def resume_writing(self) -> None:
        super().resume_writing()
        self._cancel_abort_timer()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._cancel_abort_timer()

    def _cancel_abort_timer(self) -> None:
        if self._abort_timer is not None:
            self._abort_timer.cancel()


def _get_process_count() -> int:
    value = os.environ.get("WEB_CONCURRENCY", "").strip() or "1"
    if not value.isdecimal() or int(value) < 1:
        raise PrimacutError(
            "invalid_setting", f"WEB_CONCURRENCY must be a positive integer, not {value!r}"
        )
    return int(value)
