"""manifest.json, and the member names of a mask archive. docs/formats.md describes each field.

Reading is tolerant: unknown fields are ignored, and fields that version 1 lacks have defaults.
"""

import io
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from primacut_core.schemas.options import REQUEST_OPTIONS, Options

FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"
MASKS_DIRECTORY = "masks"
LOW_CONFIDENCE_THRESHOLD = 0.8
MAX_WARNING_COUNT = 100
# `frames` is the last field, with one entry on each line, so that it can be streamed.
_FRAMES_START = b',"frames":[\n'
_FRAMES_END = b"\n]}\n"


def format_mask_name(frame_index: int) -> str:
    return f"{MASKS_DIRECTORY}/{frame_index:06d}.png"


def _is_none(value: object) -> bool:
    return value is None


class ObjectEntry(BaseModel):
    """One object in one frame. `area` is a fraction of the frame; `box` is x, y, width, height."""

    label: int
    area: float
    box: tuple[int, int, int, int]
    confidence: float


class FrameEntry(BaseModel):
    """One frame. `area` and `box` cover all of its objects; `objects` is null in version 1."""

    index: int
    time_seconds: float
    area: float
    box: tuple[int, int, int, int] | None
    confidence: float
    objects: list[ObjectEntry] | None = Field(default=None, exclude_if=_is_none)
    source_name: str | None = Field(default=None, exclude_if=_is_none)


class Shot(BaseModel):
    first_frame: int
    last_frame: int


class Model(BaseModel):
    name: str
    hash: str


class JobWarning(BaseModel):
    """A condition that affects the frames from `first_frame` to `last_frame`, inclusive."""

    code: str
    detail: str
    label: int | None = None
    first_frame: int
    last_frame: int


class JobSummary(BaseModel):
    """Totals over a job's frames. `object_count` is the largest number of objects in one shot."""

    frame_count: int
    empty_frame_count: int
    low_confidence_frame_count: int
    object_count: int


class ManifestHeader(BaseModel):
    """Every field of the manifest but `frames`."""

    format_version: int = FORMAT_VERSION
    source: str
    source_digest: str | None = Field(default=None, exclude_if=_is_none)
    options: Options
    model: Model
    width: int
    height: int
    shots: list[Shot]
    warnings: list[JobWarning] = []
    summary: JobSummary | None = Field(default=None, exclude_if=_is_none)


class Manifest(ManifestHeader):
    frames: list[FrameEntry]

    def to_bytes(self) -> bytes:
        entries = (entry.model_dump_json().encode() for entry in self.frames)
        return b"".join(serialize_manifest(self, entries))


def serialize_manifest(header: ManifestHeader, entries: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the parts of manifest.json. Each of `entries` is a `FrameEntry` as one line of JSON."""
    # Archives are shared with other people, and a request's options can hold credentials.
    redacted = header.model_copy(update={"options": header.options.redact_for_manifest()})
    header_json = redacted.model_dump_json(
        exclude={"options": set(REQUEST_OPTIONS), "frames": True}
    )
    yield header_json.encode().removesuffix(b"}") + _FRAMES_START
    for position, entry in enumerate(entries):
        yield b",\n" + entry if position else entry
    yield _FRAMES_END


def stream_manifest(file: IO[bytes]) -> tuple[ManifestHeader, Iterator[FrameEntry]]:
    """Read a manifest as Primacut wrote it, one frame at a time, while `file` stays open.

    Version 1 has no line breaks, and is read whole.
    """
    first_line = file.readline()
    if not first_line.endswith(_FRAMES_START):
        manifest = Manifest.model_validate_json(first_line + file.read())
        return manifest, iter(manifest.frames)
    header = ManifestHeader.model_validate_json(first_line.removesuffix(_FRAMES_START) + b"}")
    lines = (line.rstrip(b",\n") for line in file if line.startswith(b"{"))
    return header, map(FrameEntry.model_validate_json, lines)


def decode_mask(png: bytes) -> np.ndarray:
    """Return a mask's (height, width) uint8 labels; a grayscale mask's object has label 1."""
    image = Image.open(io.BytesIO(png), formats=["PNG"])
    values = np.asarray(image)
    return values.copy() if image.mode == "P" else values >> 7
