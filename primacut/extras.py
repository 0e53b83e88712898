"""Turning a missing optional dependency into an install instruction."""

from collections.abc import Iterator
from contextlib import contextmanager

from primacut_core.errors import PrimacutError


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Raise `PrimacutError` that names `extra` if an import in the block fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise PrimacutError(
            "not_installed",
            f'module {error.name} is not installed: run `pip install ".[{extra}]"` '
            "in a clone of Primacut",
        ) from None
