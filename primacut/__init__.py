"""Primacut cuts the primary object, or one that you point at, out of any video."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from primacut.client import Client, ServerError
    from primacut.masks import Mask
    from primacut.segmentation import segment
    from primacut_core.errors import PrimacutError
    from primacut_core.schemas.job import Job

__all__ = ["Client", "Job", "Mask", "PrimacutError", "ServerError", "segment"]

# Imported on first use: `primacut --help` needs none of them, and the client needs no model.
_LAZY_EXPORTS = {
    "Client": "primacut.client",
    "Job": "primacut_core.schemas.job",
    "Mask": "primacut.masks",
    "PrimacutError": "primacut_core.errors",
    "ServerError": "primacut.client",
    "segment": "primacut.segmentation",
}


def __getattr__(name: str) -> Any:
    from primacut.extras import require_extra

    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with require_extra("segment"):
        return getattr(import_module(_LAZY_EXPORTS[name]), name)
