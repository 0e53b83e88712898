"""Logs on stderr: JSON lines, or colored ones on a terminal."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure_logs() -> None:
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        # Plain tracebacks: the rich kind shows local variables, which may hold keys.
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        [*processors, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    renderer = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=processors)
    )
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    # httpx would log the URL of a webhook or a source, which often holds a token.
    for logger_name in ("httpx", "httpcore", "celery", "botocore", "uvicorn.error"):
        logging.getLogger(logger_name).setLevel(logging.WARNING)
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
