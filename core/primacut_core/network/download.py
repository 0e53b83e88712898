"""Downloads a video from a URL, with retries and resumption, for workers and the command line.

No error message contains the URL's credentials or query string.
"""

import hashlib
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Protocol

import httpx

from primacut_core.digest import format_source_digest
from primacut_core.errors import PrimacutError
from primacut_core.network.addresses import PrivateAddressError
from primacut_core.network.requests import open_response
from primacut_core.schemas.option_values import redact_url
from primacut_core.settings import Settings

MAX_REDIRECT_COUNT = 10
# Consecutive failures, without new bytes between them.
RETRY_DELAYS_SECONDS = (0.5, 1, 2, 4, 8, 16)
RETRYABLE_STATUS_CODES = (408, 425, 429, 500, 502, 503, 504)
# A download may take the grace period, plus the time that its bytes need at the minimum rate.
GRACE_PERIOD_SECONDS = 600
MIN_BYTES_PER_SECOND = 50_000
MAX_NAME_LENGTH = 255
CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-\d+/(\d{1,19})", re.ASCII)


class Writer(Protocol):
    def write(self, data: bytes, /) -> int: ...


def get_url_file_name(url: str) -> str:
    """Return the last segment of the URL's path, percent-decoded; `video` if there is none."""
    name = PurePosixPath(httpx.URL(url).path.replace("\\", "/")).name
    printable = "".join(character for character in name if character.isprintable())
    return printable[-MAX_NAME_LENGTH:].strip(". ") or "video"


def download_url(
    url: str,
    open_writer: Callable[[], AbstractContextManager[Writer]],
    settings: Settings,
    *,
    private_hosts: Collection[str] | None,
    on_progress: Callable[[], object] = lambda: None,
) -> str:
    """Download `url`, and return the source digest of its content.

    Args:
        url: An http or https URL.
        open_writer: Opens an empty target. It is called again if the download has to restart.
        settings: Supplies `max_upload_bytes` and `upload_idle_seconds`.
        private_hosts: As for `open_response`; the guard applies to every redirect.
        on_progress: Called for each block and during delays. It may raise, to stop the download.

    Raises:
        PrimacutError: `source_forbidden`, `source_unavailable` or `upload_too_large`.
    """
    return _Download(url, settings, private_hosts, on_progress).run(open_writer)


class _TransientError(Exception):
    pass


class _RestartRequiredError(Exception):
    """The server cannot resume the transfer, or the content has changed."""


@dataclass
class _Download:
    url: str
    settings: Settings
    private_hosts: Collection[str] | None
    on_progress: Callable[[], object]

    _offset: int = 0
    _max_offset: int = 0
    _size: int | None = None
    _validator: str | None = None
    _failure_count: int = 0
    _start_time: float = 0

    def run(self, open_writer: Callable[[], AbstractContextManager[Writer]]) -> str:
        self._start_time = time.monotonic()
        while True:
            self._offset, digest = 0, hashlib.sha256()
            try:
                with open_writer() as writer:
                    for block in self._read_with_retries():
                        writer.write(block)
                        digest.update(block)
            except _RestartRequiredError:
                continue
            return format_source_digest(digest.hexdigest())

    def _read_with_retries(self) -> Iterator[bytes]:
        while True:
            try:
                yield from self._read_remainder()
            except PrivateAddressError as error:
                raise PrimacutError(
                    "source_forbidden",
                    f"source_url: {error}, and is not in PRIMACUT_SOURCE_PRIVATE_HOSTS",
                ) from None
            except httpx.InvalidURL, UnicodeError:
                raise self._build_error("it is or redirects to an invalid URL") from None
            except _TransientError as error:
                self._wait_before_retry(str(error))
            except (httpx.HTTPError, OSError) as error:
                # Only connection errors are certain not to quote the request.
                is_safe = isinstance(error, httpx.ConnectError | OSError)
                self._wait_before_retry(str(error) if is_safe else type(error).__name__)
            else:
                return

    def _read_remainder(self) -> Iterator[bytes]:
        headers = {"Accept-Encoding": "identity"}
        if self._offset:
            if not self._validator:
                raise _RestartRequiredError
            headers |= {"Range": f"bytes={self._offset}-", "If-Range": self._validator}
        with self._follow_redirects(headers) as response:
            self._check_response(response)
            for block in response.iter_raw():
                self._count_bytes(len(block))
                yield block
        if self._size is not None and self._offset < self._size:
            raise _TransientError(f"the response ended after {self._offset} of {self._size} bytes")

    @contextmanager
    def _follow_redirects(self, headers: dict[str, str]) -> Iterator[httpx.Response]:
        url = httpx.URL(self.url)
        for _ in range(MAX_REDIRECT_COUNT + 1):
            self._check_progress()
            with open_response(
                "GET",
                url,
                headers=headers,
                private_hosts=self.private_hosts,
                timeout_seconds=self.settings.upload_idle_seconds,
            ) as response:
                if not response.has_redirect_location:
                    yield response
                    return
            url = url.join(response.headers["location"])
            if url.scheme not in ("http", "https") or not url.host:
                raise self._build_error("it redirects to a URL that is not http or https")
        raise self._build_error(f"more than {MAX_REDIRECT_COUNT} redirects")

    def _check_response(self, response: httpx.Response) -> None:
        status, headers = response.status_code, response.headers
        if status in RETRYABLE_STATUS_CODES:
            raise _TransientError(f"HTTP {status}")
        etag = headers.get("etag", "W/")  # If-Range does not accept a weak ETag.
        validator = headers.get("last-modified") if etag.startswith("W/") else etag
        if self._offset and status in (200, 206, 416):
            match = CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
            # S3 and others ignore If-Range, so the validator is compared here too.
            is_same_content = status == 206 and validator in (None, self._validator)
            if not (is_same_content and match and int(match[1]) == self._offset):
                raise _RestartRequiredError
            self._size = int(match[2])
        elif status == 200:
            length = headers.get("content-length", "")
            self._size, self._validator = int(length) if length.isdecimal() else None, validator
        else:
            raise self._build_error(f"HTTP {status}")
        if headers.get("content-encoding", "").lower() in ("gzip", "deflate", "br", "zstd"):
            raise self._build_error(f"Content-Encoding is {headers['content-encoding']}")
        self._check_size(self._size or 0)

    def _count_bytes(self, byte_count: int) -> None:
        self._offset += byte_count
        if self._offset > self._max_offset:
            self._max_offset, self._failure_count = self._offset, 0
        self._check_size(self._offset)
        self._check_progress()

    def _check_size(self, size: int) -> None:
        if size > (limit := self.settings.max_upload_bytes):
            raise PrimacutError(
                "upload_too_large",
                f"source_url: the file exceeds {limit:d} bytes (PRIMACUT_MAX_UPLOAD_BYTES)",
            )

    def _check_progress(self) -> None:
        self.on_progress()
        allowed_seconds = GRACE_PERIOD_SECONDS + self._max_offset / MIN_BYTES_PER_SECOND
        if time.monotonic() - self._start_time > allowed_seconds:
            raise self._build_error(f"the transfer is slower than {MIN_BYTES_PER_SECOND} bytes/s")

    def _wait_before_retry(self, cause: str) -> None:
        if self._failure_count == len(RETRY_DELAYS_SECONDS):
            attempt_count = self._failure_count + 1
            raise self._build_error(f"{attempt_count} attempts failed; last error: {cause}")
        retry_at = time.monotonic() + RETRY_DELAYS_SECONDS[self._failure_count]
        self._failure_count += 1
        while time.monotonic() < retry_at:
            self.on_progress()
            time.sleep(0.1)

    def _build_error(self, cause: str) -> PrimacutError:
        return PrimacutError(
            "source_unavailable", f"cannot download {redact_url(self.url)}: {cause}"
        )
