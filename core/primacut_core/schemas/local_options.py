"""Options as the command line and Python callers pass them, which may name local files.

A server must never call this module: it opens the paths that the values name.
"""

import base64
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from primacut_core.errors import PrimacutError
from primacut_core.schemas.option_values import parse_json
from primacut_core.schemas.options import parse_option_values
from primacut_core.schemas.prompts import MAX_PROMPTS_BYTES

BASE64_PNG_PREFIXES = ("iVBORw0KGgo", "data:image/png;base64,")


def load_prompts(value: Any) -> Any:
    """Convert local prompts to a request's, whose masks are base64.

    `value` is a list of mappings, that list as JSON text, or the path of a JSON file. A mask is a
    path, a PNG's bytes or a (height, width) array; in a file, a relative path starts at the
    file's directory. Anything else is returned unchanged, for `parse_options` to refuse.
    """
    directory = Path()
    is_json_text = isinstance(value, str) and value.lstrip().startswith(("[", "{"))
    if isinstance(value, str | os.PathLike) and str(value).strip():
        source = "prompts" if is_json_text else f"prompts: {value}"
        if not is_json_text:
            directory, value = Path(value).expanduser().parent, _read_file("prompts", Path(value))
        try:
            value = parse_json(value)
        except ValueError as error:
            raise PrimacutError("invalid_option", f"{source}: {error}") from None
        if not isinstance(value, list):
            raise PrimacutError("invalid_option", f"{source}: expected a JSON list of prompts")
    if not isinstance(value, list | tuple):
        return value
    return [
        {**item, "mask": _encode_mask(f"prompts[{index}].mask", item["mask"], directory)}
        if isinstance(item, Mapping) and "mask" in item
        else item
        for index, item in enumerate(value)
    ]


def encode_form_fields(values: Mapping[str, Any]) -> dict[str, str]:
    """Validate Python arguments one by one, and encode them as the text fields of a form.

    Only the options in `values` are encoded, and None as a blank, so that a child job can inherit
    or reset each. Send `background_file` as a file part instead.
    """
    loaded = {
        name: load_prompts(value) if name == "prompts" else value for name, value in values.items()
    }
    fields = to_jsonable_python(parse_option_values(loaded))
    if fields.get("formats"):
        fields["formats"] = ",".join(fields["formats"])  # Version 0.1 servers take no JSON list.
    return {
        name: "" if value is None else value if isinstance(value, str) else json.dumps(value)
        for name, value in fields.items()
    }


def _encode_mask(name: str, mask: Any, directory: Path) -> Any:
    if isinstance(mask, str) and mask.startswith(BASE64_PNG_PREFIXES):
        return mask
    if isinstance(mask, str | os.PathLike):
        path = Path(mask).expanduser()
        use_working_directory = not (directory / path).exists() and path.exists()
        mask = _read_file(name, path if use_working_directory else directory / path)
        if not mask.startswith(b"\x89PNG"):
            raise PrimacutError("invalid_option", f"{name}: {path} is not a PNG file")
    elif hasattr(mask, "__array_interface__") or hasattr(mask, "__array__"):
        import numpy as np
        from PIL import Image

        array = np.asarray(mask)
        if array.ndim != 2 or not array.size:
            raise PrimacutError(
                "invalid_option", f"{name}: expected shape (height, width), not {array.shape}"
            )
        Image.fromarray(array != 0).save(buffer := io.BytesIO(), "PNG")
        mask = buffer.getvalue()
    return base64.b64encode(mask).decode() if isinstance(mask, bytes) else mask


def _read_file(name: str, path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_PROMPTS_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise PrimacutError("invalid_option", f"{name}: cannot read {path}: {cause}") from None
    if len(content) > MAX_PROMPTS_BYTES:
        raise PrimacutError("invalid_option", f"{name}: {path} exceeds {MAX_PROMPTS_BYTES} bytes")
    return content
