"""Errors that a user or an operator can act on."""


class PrimacutError(Exception):
    """`code` is a stable identifier for programs; `detail` is a message for people."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class VideoError(PrimacutError):
    """The input is invalid, so a retry cannot succeed."""


class WorkerError(PrimacutError):
    """This machine is at fault (device, weights, disk), so another worker may succeed."""


class UnavailableError(PrimacutError):
    """Redis, the storage or the workers are temporarily unreachable."""
