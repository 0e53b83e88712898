"""Prompts: their schema, their validation, and the rule that merges them."""

import base64
import hashlib
import io
import math
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field

from primacut_core.errors import PrimacutError
from primacut_core.schemas.option_values import parse_integer, parse_json, quote_value

if TYPE_CHECKING:
    import numpy as np
    from PIL.PngImagePlugin import PngImageFile

MAX_LABEL = 32
MAX_PROMPT_COUNT = 1000
MAX_POINTS_PER_PROMPT = 256
MAX_POINT_COUNT = 10_000
MAX_PROMPTS_BYTES = 32 * 2**20
"""The limit on the prompts as JSON text, base64 masks included."""
MAX_FRAME_INDEX = 2**31 - 1
MAX_COORDINATE = 10**6
MASK_DIGEST_PREFIX = "sha256:"
# x + width may exceed the frame by floating-point error when a client scales a box.
BOX_TOLERANCE_PIXELS = 1e-3
WHITESPACE_DELETION = str.maketrans("", "", string.whitespace)

Point = tuple[float, float]


def _is_absent(value: object) -> bool:
    return value is None or value == ()


class Prompt(BaseModel):
    """One object on one frame. Coordinates are display pixels, from the top left corner."""

    model_config = ConfigDict(extra="allow", frozen=True)

    frame_index: int | None = Field(
        default=None,
        exclude_if=_is_absent,
        description="The frame's index in the source; by default the first frame in range.",
    )
    label: int = Field(default=1, description=f"The object's label, from 1 to {MAX_LABEL}.")
    box: tuple[float, float, float, float] | None = Field(
        default=None, exclude_if=_is_absent, description="[x, y, width, height] around the object."
    )
    points: tuple[Point, ...] = Field(
        default=(), exclude_if=_is_absent, description="[[x, y], …] on the object."
    )
    negative_points: tuple[Point, ...] = Field(
        default=(), exclude_if=_is_absent, description="[[x, y], …] that are not on the object."
    )
    mask: str | None = Field(
        default=None,
        exclude_if=_is_absent,
        repr=False,
        description="A PNG at display size, nonzero for the object, in base64. "
        "Jobs and manifests show its SHA-256 digest instead.",
    )

    @property
    def is_positive(self) -> bool:
        """Whether it says where the object is, and not only where it is not."""
        return bool(self.box or self.points or self.mask)


def parse_prompts(value: object) -> list[Prompt]:
    """Validate a request's prompts: a list of mappings, or that list as JSON text.

    A mask must be base64; this never opens a path. `PrimacutError` names the invalid field.
    """
    if isinstance(value, str | bytes):
        if len(value) > MAX_PROMPTS_BYTES:
            raise _build_error("prompts", f"the JSON exceeds {MAX_PROMPTS_BYTES} bytes")
        try:
            value = parse_json(value)
        except ValueError as error:
            raise _build_error("prompts", error) from None
    if not isinstance(value, list | tuple):
        raise _build_error("prompts", f"expected a JSON list of prompts, not {quote_value(value)}")
    if len(value) > MAX_PROMPT_COUNT:
        raise _build_error("prompts", f"{len(value)} exceed the limit of {MAX_PROMPT_COUNT}")
    return [_parse_prompt(f"prompts[{index}]", item) for index, item in enumerate(value)]


def check_prompt_set(prompts: Sequence[Prompt], prompt_mode: str) -> None:
    """Raise `PrimacutError` if a job's prompts are too large or contradictory as a whole."""
    point_count = sum(len(prompt.points) + len(prompt.negative_points) for prompt in prompts)
    for count, limit, unit in (
        (len(prompts), MAX_PROMPT_COUNT, "prompts"),
        (point_count, MAX_POINT_COUNT, "points"),
        (sum(len(prompt.mask or "") for prompt in prompts), MAX_PROMPTS_BYTES, "bytes of masks"),
    ):
        if count > limit:
            raise _build_error("prompts", f"{count} {unit} exceed the limit of {limit}")
    _combine_prompts(prompts, None)
    positive_labels = {prompt.label for prompt in prompts if prompt.is_positive}
    for index, prompt in enumerate(prompts):
        if prompt_mode == "select" and prompt.label not in positive_labels:
            raise _build_error(
                f"prompts[{index}]",
                f"label {prompt.label} has only negative_points; add points, a box or a mask, "
                "or set prompt_mode=correct to correct an automatic label",
            )


def check_prompt_geometry(prompts: Sequence[Prompt], width: int, height: int) -> None:
    """Raise `PrimacutError` if a prompt does not fit a frame of this display size.

    It reads only each mask's header, and skips masks that are digests.
    """
    frame = f"the {width}x{height} frame"
    for index, prompt in enumerate(prompts):
        name = f"prompts[{index}]"
        for field in ("points", "negative_points"):
            for x, y in getattr(prompt, field):
                if x >= width or y >= height:
                    raise _build_error(f"{name}.{field}", f"[{x:g}, {y:g}] is outside {frame}")
        if prompt.box:
            x, y, box_width, box_height = prompt.box
            if max(x + box_width - width, y + box_height - height) > BOX_TOLERANCE_PIXELS:
                raise _build_error(
                    f"{name}.box",
                    f"[{x:g}, {y:g}, {box_width:g}, {box_height:g}] extends outside {frame}; "
                    "a box is [x, y, width, height]",
                )
        if prompt.mask and not get_mask_digest(prompt):
            mask_width, mask_height = _open_png(base64.b64decode(prompt.mask)).size
            if (mask_width, mask_height) != (width, height):
                raise _build_error(
                    f"{name}.mask", f"its size, {mask_width}x{mask_height}, differs from {frame}"
                )


def resolve_prompts(prompts: Sequence[Prompt], first_frame: int, last_frame: int) -> list[Prompt]:
    """One prompt for each frame and label, sorted by both, each with its `frame_index` set.

    Raises `PrimacutError` for a prompt outside the inclusive range of source frame indices.
    """
    for index, prompt in enumerate(prompts):
        if prompt.frame_index is not None and not first_frame <= prompt.frame_index <= last_frame:
            raise _build_error(
                f"prompts[{index}].frame_index",
                f"{prompt.frame_index} is outside the range, frames {first_frame} to {last_frame}",
            )
    combined = _combine_prompts(prompts, first_frame)
    return sorted(combined, key=lambda prompt: (prompt.frame_index, prompt.label))


def merge_prompts(
    parent_prompts: Sequence[Prompt], child_prompts: Sequence[Prompt], first_frame: int | None
) -> list[Prompt]:
    """The parent's prompts, less those with a child's frame and label, and then the child's.

    `first_frame` is what an omitted `frame_index` stands for, or None if that is not known yet.
    """
    replaced = {_get_key(prompt, first_frame) for prompt in child_prompts}
    kept = [prompt for prompt in parent_prompts if _get_key(prompt, first_frame) not in replaced]
    return [*kept, *child_prompts]


def get_mask_digest(prompt: Prompt) -> str | None:
    """The hex SHA-256 of a mask that `detach_masks` has replaced; otherwise None."""
    if prompt.mask and prompt.mask.startswith(MASK_DIGEST_PREFIX):
        return prompt.mask.removeprefix(MASK_DIGEST_PREFIX)
    return None


def detach_masks(prompts: Iterable[Prompt]) -> tuple[list[Prompt], dict[str, bytes]]:
    """Replace each base64 mask with its digest. Also returns the PNG files by hex digest."""
    detached, png_by_digest = [], {}
    for prompt in prompts:
        if prompt.mask and not get_mask_digest(prompt):
            png = base64.b64decode(prompt.mask)
            digest = hashlib.sha256(png).hexdigest()
            png_by_digest[digest] = png
            prompt = prompt.model_copy(update={"mask": MASK_DIGEST_PREFIX + digest})
        detached.append(prompt)
    return detached, png_by_digest


def attach_masks(prompts: Iterable[Prompt], read_png: Callable[[str], bytes]) -> list[Prompt]:
    """The inverse of `detach_masks`; `read_png` takes a hex digest."""
    return [
        prompt.model_copy(update={"mask": base64.b64encode(read_png(digest)).decode()})
        if (digest := get_mask_digest(prompt))
        else prompt
        for prompt in prompts
    ]


def decode_prompt_mask(mask: str) -> np.ndarray:
    """A base64 PNG as a (height, width) bool array. Call `check_prompt_geometry` first.

    The object is the nonzero pixels or, in an image with transparent pixels, the visible ones.
    """
    import numpy as np

    try:
        image = _open_png(base64.b64decode(mask))
        values = np.asarray(image)
        if image.mode.startswith("I"):  # Conversion to RGBA would not preserve 16 bits.
            return values != 0
        rgba = np.asarray(image.convert("RGBA"))
    except (OSError, SyntaxError, ValueError) as error:
        raise _build_error("prompts", f"a mask is not a valid PNG: {error}") from None
    if not rgba[..., 3].all():
        return rgba[..., 3] != 0
    is_colored = rgba[..., :3].any(axis=2)
    # PNG optimizers reorder the palette, so index 0 is the background unless black has another.
    if image.mode == "P" and not (values[~is_colored].any() and is_colored.any()):
        return values != 0
    return is_colored


def _parse_prompt(name: str, item: object) -> Prompt:
    if isinstance(item, Prompt):
        item = item.model_dump()
    if not isinstance(item, Mapping):
        raise _build_error(name, f"expected a JSON object, not {quote_value(item)}")
    values = {}
    for field, value in item.items():
        if field not in _FIELD_PARSERS:
            valid = ", ".join(_FIELD_PARSERS)
            raise _build_error(name, f"{quote_value(field)} is not a field; use {valid}")
        try:
            if value is not None:
                values[field] = _FIELD_PARSERS[field](value)
        except ValueError as error:
            raise _build_error(f"{name}.{field}", error) from None
    prompt = Prompt(**values)
    if not (prompt.is_positive or prompt.negative_points):
        raise _build_error(name, "needs at least one of box, points, negative_points and mask")
    return prompt


def _parse_coordinates(value: Any, names: Sequence[str]) -> tuple[float, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not (
        isinstance(value, list | tuple)
        and len(value) == len(names)
        and all(isinstance(each, Real) and not isinstance(each, bool) for each in value)
    ):
        raise ValueError(f"{quote_value(value)} is not [{', '.join(names)}] in numbers")
    if not all(0 <= each <= MAX_COORDINATE and math.isfinite(each) for each in value):
        raise ValueError(f"{quote_value(value)} is outside the frame")
    return tuple(map(float, value))


def _parse_box(value: object) -> tuple[float, ...]:
    box = _parse_coordinates(value, ("x", "y", "width", "height"))
    if min(box[2:]) < 1:
        raise ValueError(f"{quote_value(value)} has a width or height below 1 pixel")
    return box


def _parse_points(value: Any) -> list[tuple[float, ...]]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple) or (value and isinstance(value[0], Real)):
        raise ValueError(f"{quote_value(value)} is not a list of points, as [[x, y], …]")
    if len(value) > MAX_POINTS_PER_PROMPT:
        raise ValueError(f"{len(value)} points exceed the limit of {MAX_POINTS_PER_PROMPT}")
    return [_parse_coordinates(point, ("x", "y")) for point in value]


def _parse_mask(value: object) -> str:
    """Canonical base64. Line breaks and a data URL's prefix are accepted."""
    if not isinstance(value, str):
        raise ValueError(f"expected a PNG in base64, not {quote_value(value)}")
    text = value.removeprefix("data:image/png;base64,").translate(WHITESPACE_DELETION)
    try:
        png = base64.b64decode(text, validate=True)
        _open_png(png).verify()
    except OSError, SyntaxError, ValueError, IndexError:
        raise ValueError(f"{quote_value(value)} is not a valid PNG in base64") from None
    return base64.b64encode(png).decode()


def _open_png(png: bytes) -> PngImageFile:
    # Image.open would refuse a large size with an error that does not name the prompt.
    from PIL.PngImagePlugin import PngImageFile

    return PngImageFile(io.BytesIO(png))


def _get_key(prompt: Prompt, first_frame: int | None) -> tuple[int | None, int]:
    return first_frame if prompt.frame_index is None else prompt.frame_index, prompt.label


def _combine_prompts(prompts: Sequence[Prompt], first_frame: int | None) -> list[Prompt]:
    """Join the prompts that have the same frame and label."""
    combined: dict[tuple[int | None, int], Prompt] = {}
    for index, prompt in enumerate(prompts):
        key = _get_key(prompt, first_frame)
        earlier = combined.get(key, Prompt())
        for field in ("box", "mask"):
            if len({getattr(earlier, field), getattr(prompt, field)} - {None}) > 1:
                raise _build_error(
                    f"prompts[{index}].{field}",
                    f"label {prompt.label} already has a {field} on this frame; "
                    "give another object another label",
                )
        combined[key] = Prompt(
            frame_index=key[0],
            label=prompt.label,
            box=prompt.box or earlier.box,
            points=earlier.points + prompt.points,
            negative_points=earlier.negative_points + prompt.negative_points,
            mask=prompt.mask or earlier.mask,
        )
    return list(combined.values())


def _build_error(name: str, cause: object) -> PrimacutError:
    return PrimacutError("invalid_option", f"{name}: {cause}")


_FIELD_PARSERS: dict[str, Callable[[Any], Any]] = {
    "frame_index": lambda value: parse_integer(0, MAX_FRAME_INDEX, value),
    "label": lambda value: parse_integer(1, MAX_LABEL, value),
    "box": _parse_box,
    "points": _parse_points,
    "negative_points": _parse_points,
    "mask": _parse_mask,
}
