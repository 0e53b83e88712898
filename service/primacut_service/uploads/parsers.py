"""Incremental parsers for request bodies. File parts go straight to the storage."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, override
from urllib.parse import parse_qsl

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.datastructures import Headers

from primacut_core.errors import PrimacutError
from primacut_core.schemas.option_values import parse_json, quote_value
from primacut_core.schemas.options import OPTION_SPECS, parse_option_values
from primacut_core.schemas.prompts import MAX_PROMPTS_BYTES
from primacut_service.uploads.files import IncomingFile

VIDEO_FIELD = "file"
BACKGROUND_FIELD = "background_file"
MAX_PART_COUNT = 256
MAX_FILE_NAME_LENGTH = 255
# Every form field but `prompts`, together.
MAX_SHORT_FIELD_BYTES = 64 * 1024
MAX_FIELD_BYTES = MAX_PROMPTS_BYTES + MAX_SHORT_FIELD_BYTES
# A parsed JSON value takes up to 30 times the memory of its text. The largest valid prompts have
# under 50,000 of these separators.
SEPARATORS = (b",", b"[", b"{")
MAX_SEPARATOR_COUNT = 200_000
# Part headers, boundaries, preamble and epilogue.
MAX_FRAMING_BYTES = 2**20


class BodyParser(ABC):
    """`write` and `finish` block, and raise PrimacutError for an invalid or oversized body."""

    def __init__(self) -> None:
        self.field_byte_count = self._separator_count = 0

    @abstractmethod
    def check_length(self, byte_count: int) -> None:
        """Raise if no valid body has `byte_count` bytes."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def finish(self) -> dict[str, Any]:
        """Return the values of the fields that are not files."""

    def _count_field_data(self, data: bytes) -> None:
        self.field_byte_count += len(data)
        self._separator_count += sum(map(data.count, SEPARATORS))
        _check_field_bytes(self.field_byte_count)
        if self._separator_count > MAX_SEPARATOR_COUNT:
            raise PrimacutError(
                "invalid_option",
                f"prompts and other options hold over {MAX_SEPARATOR_COUNT:,} values",
            )


def create_parser(
    headers: Headers, files: Mapping[str, IncomingFile], max_upload_bytes: int
) -> BodyParser:
    """Return the parser for a request's Content-Type. `files` has the allowed file fields."""
    media_type, parameters = parse_options_header(headers.get("content-type"))
    content_length = int(headers.get("content-length", 0))
    parser: BodyParser
    match media_type.lower():
        case b"multipart/form-data" if parameters.get(b"boundary"):
            parser = MultipartUploadParser(parameters[b"boundary"], files, max_upload_bytes)
        case b"application/json":
            parser = JsonParser()
        case b"application/x-www-form-urlencoded":
            parser = UrlEncodedParser()
        case _:
            raise _build_media_type_error()
    parser.check_length(content_length)
    return parser


def collect_fields(fields: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Return form fields by name; a repeatable option that is repeated becomes a list."""
    texts_by_name = defaultdict(list)
    for name, text in fields:
        texts_by_name[name].append(text)
    values: dict[str, Any] = {}
    for name, texts in texts_by_name.items():
        is_repeatable = name in OPTION_SPECS and OPTION_SPECS[name].is_repeatable
        if not is_repeatable and len(set(texts)) > 1:
            raise PrimacutError(
                "invalid_option", f"{quote_value(name)} is repeated with different values"
            )
        values[name] = texts if is_repeatable and len(texts) > 1 else texts[0]
    return values


class JsonParser(BodyParser):
    def __init__(self) -> None:
        super().__init__()
        self._body = bytearray()

    @override
    def check_length(self, byte_count: int) -> None:
        _check_field_bytes(byte_count)

    @override
    def write(self, data: bytes) -> None:
        self._count_field_data(data)
        self._body += data

    @override
    def finish(self) -> dict[str, Any]:
        try:
            values = parse_json(bytes(self._body))
        except ValueError as error:
            raise PrimacutError("bad_request", f"the body is {error}") from None
        if not isinstance(values, dict):
            raise PrimacutError("bad_request", "the body must be a JSON object")
        return values


class UrlEncodedParser(BodyParser):
    """curl sends this media type by default, so a body that does not parse gets a 415."""

    def __init__(self) -> None:
        super().__init__()
        self._body = bytearray()

    @override
    def check_length(self, byte_count: int) -> None:
        if byte_count > MAX_SHORT_FIELD_BYTES:
            raise _build_media_type_error()

    @override
    def write(self, data: bytes) -> None:
        self._body += data

    @override
    def finish(self) -> dict[str, Any]:
        if self._body.lstrip().startswith(b"{"):
            raise _build_media_type_error()
        try:
            fields = parse_qsl(
                self._body.decode(),
                keep_blank_values=True,
                strict_parsing=True,
                max_num_fields=MAX_PART_COUNT,
            )
        except ValueError:
            raise _build_media_type_error() from None
        return collect_fields(fields)


class MultipartUploadParser(BodyParser):
    def __init__(
        self, boundary: bytes, files: Mapping[str, IncomingFile], max_upload_bytes: int
    ) -> None:
        super().__init__()
        self._files, self._max_upload_bytes = files, max_upload_bytes
        self._fields: list[tuple[str, bytearray]] = []
        self._header_name, self._header_value, self._disposition = bytearray(), bytearray(), b""
        self._part_name = self._part_file_name = ""
        self._part_file: IncomingFile | None = None
        self._part_count = self._body_byte_count = 0
        self._file_byte_count = self._short_field_byte_count = 0
        self._is_complete = False
        callbacks: Any = {
            "on_header_field": lambda data, start, end: self._header_name.extend(data[start:end]),
            "on_header_value": lambda data, start, end: self._header_value.extend(data[start:end]),
            "on_header_end": self._end_header,
            "on_headers_finished": self._start_part,
            "on_part_data": lambda data, start, end: self._write_part(data[start:end]),
            "on_part_end": self._end_part,
            "on_end": self._end_form,
        }
        with _translate_parser_errors():  # It limits the number and size of each part's headers.
            self._parser = MultipartParser(boundary, callbacks)

    @override
    def check_length(self, byte_count: int) -> None:
        self._check_file_bytes(byte_count - MAX_FIELD_BYTES - MAX_FRAMING_BYTES)

    @override
    def write(self, data: bytes) -> None:
        with _translate_parser_errors():
            self._parser.write(data)
        self._body_byte_count += len(data)
        content_byte_count = self._file_byte_count + self.field_byte_count
        if self._body_byte_count - content_byte_count > MAX_FRAMING_BYTES:
            raise PrimacutError(
                "bad_request", f"the form has over {MAX_FRAMING_BYTES:,} bytes outside its parts"
            )

    @override
    def finish(self) -> dict[str, Any]:
        if not self._is_complete:
            raise PrimacutError("bad_request", "the form ends before its closing boundary")
        return self._collect_fields()

    def _collect_fields(self) -> dict[str, Any]:
        return collect_fields((name, _decode_field(name, data)) for name, data in self._fields)

    def _end_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = bytes(self._header_value)
        self._header_name.clear()
        self._header_value.clear()

    def _start_part(self) -> None:
        self._part_count += 1
        if self._part_count > MAX_PART_COUNT:
            raise PrimacutError("bad_request", f"the form has over {MAX_PART_COUNT} parts")
        _, parameters = parse_options_header(self._disposition)
        name, file_name = (
            parameters.get(key, b"").decode(errors="replace") for key in (b"name", b"filename")
        )
        self._disposition, self._part_name, self._part_file = b"", name, None
        self._part_file_name = file_name
        if file_name and name in self._files:
            self._start_file(file_name)
        elif file_name and name not in OPTION_SPECS:  # `curl -F prompts=@FILE` is a text field.
            raise PrimacutError(
                "no_file",
                f"{quote_value(name)} is not a file field; use {' or '.join(self._files)}",
            )
        elif name != VIDEO_FIELD:
            self._fields.append((name, bytearray()))

    def _start_file(self, file_name: str) -> None:
        file = self._files[self._part_name]
        if file.name is not None:
            raise PrimacutError(
                "bad_request", f"`{self._part_name}` is repeated; a request takes one"
            )
        parse_option_values(self._collect_fields())  # Fail before the file is transferred.
        # Browsers and curl encode a quotation mark as %22.
        base_name = file_name.replace("%22", '"').rpartition("/")[2]
        file.start(base_name[-MAX_FILE_NAME_LENGTH:] or "video")
        self._part_file = file

    def _write_part(self, data: bytes) -> None:
        if self._part_file is None and self._part_name == VIDEO_FIELD:
            # A part with no file name and no data is a form's empty file input.
            if not data:
                return
            if VIDEO_FIELD not in self._files:
                raise PrimacutError("bad_request", f"this request takes no `{VIDEO_FIELD}`")
            self._start_file("video")
        if self._part_file is not None:
            self._file_byte_count += len(data)
            self._check_file_bytes(self._file_byte_count)
            self._part_file.write(data)
            return
        self._count_field_data(data)
        if self._part_name != "prompts":
            self._short_field_byte_count += len(data)
            if self._short_field_byte_count > MAX_SHORT_FIELD_BYTES:
                raise PrimacutError(
                    "bad_request",
                    f"{quote_value(self._part_name)}: the fields other than files and prompts "
                    f"exceed {MAX_SHORT_FIELD_BYTES:,} bytes",
                )
        self._fields[-1][1].extend(data)

    def _end_part(self) -> None:
        # A blank field means the default, but an empty file is a mistake.
        if self._part_file_name and self._part_file is None and not self._fields[-1][1].strip():
            raise PrimacutError(
                "invalid_option", f"{self._part_name}: {quote_value(self._part_file_name)} is empty"
            )

    def _end_form(self) -> None:
        self._is_complete = True

    def _check_file_bytes(self, byte_count: int) -> None:
        if byte_count > self._max_upload_bytes:
            raise PrimacutError(
                "upload_too_large",
                f"the upload exceeds the limit of {self._max_upload_bytes:,} bytes "
                "(PRIMACUT_MAX_UPLOAD_BYTES)",
            )


def _decode_field(name: str, data: bytearray) -> str:
    try:
        return data.decode(json.detect_encoding(bytes(data[:4])))
    except UnicodeDecodeError:
        raise PrimacutError("invalid_option", f"{quote_value(name)} is not UTF-8 text") from None


def _check_field_bytes(byte_count: int) -> None:
    if byte_count > MAX_FIELD_BYTES:
        raise PrimacutError(
            "upload_too_large",
            f"prompts and other options exceed the limit of {MAX_FIELD_BYTES:,} bytes",
        )


def _build_media_type_error() -> PrimacutError:
    return PrimacutError(
        "not_multipart",
        "send multipart/form-data, as `curl -F file=@VIDEO`, or, with no file, application/json",
    )


@contextmanager
def _translate_parser_errors() -> Iterator[None]:
    try:
        yield
    except FormParserError as error:
        raise PrimacutError("bad_request", f"the form is malformed: {error}") from None
