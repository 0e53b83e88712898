"""Conversion of a job's prompts to the form that methods take."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from primacut_core.errors import PrimacutError
from primacut_core.schemas.prompts import Prompt, check_prompt_geometry, decode_prompt_mask
from primacut_models.methods import base

# Decoded masks take one byte for each pixel: this is 500 masks at 1080p.
MAX_MASK_PIXEL_COUNT = 500 * 1920 * 1080


def check_prompts(prompts: Sequence[Prompt], width: int, height: int) -> None:
    """Raise `PrimacutError` if a prompt does not fit the frame, or there are too many masks."""
    check_prompt_geometry(prompts, width, height)
    mask_count = sum(prompt.mask is not None for prompt in prompts)
    max_mask_count = MAX_MASK_PIXEL_COUNT // (width * height)
    if mask_count > max_mask_count:
        raise PrimacutError(
            "invalid_option",
            f"prompts: {mask_count} masks exceed the limit of {max_mask_count} "
            f"for a {width}x{height} video",
        )


def convert_prompts(prompts: Sequence[Prompt], get_pts: Callable[[int], int]) -> list[base.Prompt]:
    """Convert the result of `resolve_prompts`. Where masks overlap, the lower label wins.

    `get_pts` maps a frame index to its `pts`.
    """
    converted = []
    for frame_index, frame_prompts in groupby(prompts, lambda prompt: prompt.frame_index or 0):
        is_free: np.ndarray | bool = True
        for prompt in frame_prompts:
            mask = None
            if prompt.mask:
                mask = decode_prompt_mask(prompt.mask) & is_free
                is_free = is_free & ~mask
            converted.append(
                base.Prompt(
                    pts=get_pts(frame_index),
                    label=prompt.label,
                    box=prompt.box,
                    points=tuple(prompt.points),
                    negative_points=tuple(prompt.negative_points),
                    mask=mask,
                    frame_index=frame_index,
                )
            )
    return converted
