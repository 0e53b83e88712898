"""Periodic tasks on daemon threads."""

from collections.abc import Callable
from threading import Event, Thread

import structlog

from primacut_core.errors import UnavailableError

logger = structlog.get_logger()


def run_periodically(
    task: Callable[[], object], interval_seconds: float, *, at_once: bool = True
) -> Event:
    """Run `task` at intervals, whatever it raises, until the returned event is set."""
    stop = Event()

    def run_loop() -> None:
        delay, last_error_code = 0 if at_once else interval_seconds, None
        while not stop.wait(delay):
            delay = interval_seconds
            try:
                task()
                last_error_code = None
            except UnavailableError as error:
                if error.code != last_error_code:
                    logger.warning("dependency unavailable", cause=error.detail)
                last_error_code = error.code
            except Exception:
                logger.exception("background task failed")

    Thread(target=run_loop, daemon=True).start()
    return stop
