"""Masks and warnings, as Python callers get them."""

from typing import Self

import numpy as np
from pydantic import ConfigDict

from primacut_core.schemas.manifest import FrameEntry, JobWarning, decode_mask


class Mask(FrameEntry):
    """The frame's entry in the manifest, and its pixels."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    labels: np.ndarray
    """(height, width) uint8: 0 is background, and objects count from 1."""

    @classmethod
    def from_png(cls, entry: FrameEntry, png: bytes) -> Self:
        return cls(**dict(entry), labels=decode_mask(png))


def format_warning(warning: JobWarning) -> str:
    """One line with the warning's code, frame range, label and detail."""
    first, last = warning.first_frame, warning.last_frame
    frames = f"frame {first}" if first == last else f"frames {first}-{last}"
    label = "" if warning.label is None else f", label {warning.label}"
    return f"{warning.code} ({frames}{label}): {warning.detail}"
