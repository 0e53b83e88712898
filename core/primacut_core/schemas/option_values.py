"""Parsers for option values, which arrive as text from a form or a flag, or as JSON values.

Each returns the normalized value, or raises `ValueError` with the cause.
"""

import json
import math
import re
import reprlib
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

from pydantic import HttpUrl, TypeAdapter, ValidationError

from primacut_core.schemas.formats import BLUR_BACKGROUND

MAX_CLASS_NAME_LENGTH = 128
MAX_METADATA_BYTES = 4096
MAX_METADATA_DEPTH = 32
MAX_URL_LENGTH = 8192
MAX_SECONDS = 10**9
CLOCK_TIME = re.compile(r"(?:(\d{1,9}):(?=[0-5]?\d:))?(\d{1,9}):([0-5]?\d(?:\.\d*)?)")


def quote_value(value: object) -> str:
    """`value` for an error message, shortened."""
    return reprlib.Repr(maxstring=60).repr(value)


def parse_json(text: str | bytes) -> Any:
    """Decode JSON text; bytes may be UTF-8, UTF-16 or UTF-32. A byte-order mark is skipped."""
    try:
        return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except RecursionError:
        raise ValueError("invalid JSON: nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"invalid JSON: {error}") from None


def parse_choice(choices: Collection[str], value: object) -> str:
    choice = str(value).strip().lower()
    if choice not in choices:
        raise ValueError(f"{quote_value(value)} is not one of {', '.join(choices)}")
    return choice


def parse_integer(minimum: int, maximum: int, value: object) -> int:
    text = str(value).strip()
    match = re.fullmatch(r"([+-]?\d{1,18})(?:\.0*)?", text)
    if not match or not minimum <= int(match[1]) <= maximum:
        raise ValueError(f"{quote_value(value)} is not an integer from {minimum} to {maximum}")
    return int(match[1])


def parse_boolean(value: object) -> bool:
    true_words, false_words = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
    return parse_choice(true_words + false_words, value) in true_words


def parse_list(value: object) -> list[str]:
    """The items of a list, a JSON list or comma-separated text, or of a list of those."""
    items: list[object] = []
    for part in value if isinstance(value, list | tuple | set | range) else [value]:
        text = str(part).strip()
        items += parse_json(text) if text.startswith("[") else text.split(",")
    return [text for item in items if (text := str(item).strip())]


def parse_seconds(value: object) -> float:
    text = str(value).strip()
    if clock := CLOCK_TIME.fullmatch(text):
        hours, minutes, seconds = clock.groups("0")
        total = int(hours) * 3600 + int(minutes) * 60 + float(seconds)
    else:
        try:
            total = float(text)
        except ValueError:
            total = math.nan
    if not 0 <= total <= MAX_SECONDS:
        raise ValueError(
            f"{quote_value(value)} is not a time: use [h:]m:s, or seconds from 0 to {MAX_SECONDS}"
        )
    return total


def parse_background(value: object) -> str:
    """`blur`, or a color as #rrggbb."""
    from PIL import ImageColor

    # An unquoted "#" starts a shell comment, so it is optional.
    text = re.sub(r"^(?=(?:[0-9a-f]{3}){1,2}$)", "#", str(value).strip().lower())
    if text == BLUR_BACKGROUND:
        return text
    try:
        channels = ImageColor.getrgb(text)
    except ValueError:
        channels = None
    if channels is None or max(channels) > 255 or channels[3:] not in ((), (255,)):
        raise ValueError(
            f"{quote_value(value)} is not an opaque color: use a CSS name, #rrggbb, rgb(…) or blur"
        )
    return "#" + bytes(channels[:3]).hex()


def parse_text(max_length: int, value: object) -> str:
    """One line of text that JSON and XML can both hold."""
    if not isinstance(value, str) or not 0 < len(value.strip()) <= max_length:
        raise ValueError(f"{quote_value(value)} is not text of 1 to {max_length} characters")
    text = value.strip()
    if any(unicodedata.category(each) in ("Cc", "Cs") or each in "\ufffe\uffff" for each in text):
        raise ValueError(f"{quote_value(value)} contains a control character or invalid Unicode")
    return text


def parse_class_name(value: object) -> str | list[str]:
    if isinstance(value, str) and value.lstrip().startswith('["'):
        value = parse_json(value)
    if isinstance(value, list | tuple) and value:
        return [parse_text(MAX_CLASS_NAME_LENGTH, name) for name in value]
    return parse_text(MAX_CLASS_NAME_LENGTH, value)


def parse_webhook_url(value: object) -> HttpUrl:
    try:
        return TypeAdapter(HttpUrl).validate_python(str(value).strip())
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from None


def parse_source_url(value: object) -> str:
    """An http(s) URL, not normalized: that could invalidate its signature.

    The error does not quote `value`, whose query may be a credential.
    """
    url = str(value).strip()
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or len(url) > MAX_URL_LENGTH:
        raise ValueError(f"expected an http or https URL of at most {MAX_URL_LENGTH} characters")
    return url


def redact_url(url: str) -> str:
    """`url` without its user name, password, query and fragment."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def parse_metadata(value: object) -> dict[str, Any]:
    metadata = parse_json(value) if isinstance(value, str | bytes) else value
    if not isinstance(metadata, Mapping):
        raise ValueError(f"expected a JSON object, not {quote_value(metadata)}")
    try:
        encoded = json.dumps(
            dict(metadata), separators=(",", ":"), ensure_ascii=False, allow_nan=False
        ).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot be encoded as JSON: {error}") from None
    if len(encoded) > MAX_METADATA_BYTES:
        raise ValueError(f"{len(encoded)} bytes of JSON exceed the limit of {MAX_METADATA_BYTES}")
    metadata = json.loads(encoded)
    # Pydantic's JSON parser has a depth limit, past which the job record would be unreadable.
    if _measure_depth(metadata) > MAX_METADATA_DEPTH:
        raise ValueError(f"nested more than {MAX_METADATA_DEPTH} levels deep")
    return metadata


def _measure_depth(value: object) -> int:
    depth, level = 0, [value]
    while containers := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
        ]
    return depth
