"""A `KeyboardInterrupt` that cannot be lost.

PyAV discards one that is raised inside its file callbacks, and reads on as if the file were
corrupt. It is therefore recorded, and raised again.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# Not a `threading.Event`: a signal handler must take no lock that it may have interrupted.
_recorded_interrupts: list[type[KeyboardInterrupt]] = []


def raise_if_interrupted() -> None:
    if _recorded_interrupts:
        raise KeyboardInterrupt


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Inside `record_interrupts`, record and raise an interrupt for SIGINT and for SIGTERM."""

    def handle_signal(*_: object) -> None:
        _recorded_interrupts.append(KeyboardInterrupt)
        raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield


@contextmanager
def record_interrupts() -> Iterator[None]:
    """Raise a discarded `KeyboardInterrupt` on exit, in place of any error that it caused."""
    if threading.current_thread() is not threading.main_thread():  # Only it handles signals.
        yield
        return

    def report_unraisable(arguments: Any) -> None:
        if arguments.exc_type is KeyboardInterrupt:
            _recorded_interrupts.append(KeyboardInterrupt)
        else:
            previous_hook(arguments)

    def report_exception(exception_type: type[BaseException], *arguments: Any) -> None:
        if exception_type is not KeyboardInterrupt:
            previous_excepthook(exception_type, *arguments)

    # Cython reports a discarded exception through both hooks.
    previous_hook, previous_excepthook = sys.unraisablehook, sys.excepthook
    sys.unraisablehook, sys.excepthook = report_unraisable, report_exception
    try:
        yield
    finally:
        sys.unraisablehook, sys.excepthook = previous_hook, previous_excepthook
        if _recorded_interrupts:
            _recorded_interrupts.clear()
            raise KeyboardInterrupt
