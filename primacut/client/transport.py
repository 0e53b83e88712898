"""HTTP requests with retries, and resumable downloads."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import httpx

from primacut.client.files import DownloadTarget, UploadSource
from primacut_core.errors import PrimacutError, UnavailableError
from primacut_core.schemas.job import Failure

RETRYABLE_STATUS_CODES = (408, 429, 502, 503, 504)
FIRST_RETRY_DELAY_SECONDS = 0.25
MAX_RETRY_DELAY_SECONDS = 5.0
# A server that has never responded is more likely a wrong address than an outage.
MAX_ATTEMPTS_BEFORE_FIRST_RESPONSE = 4


class ServerError(PrimacutError):
    """The server's `code` and `detail`. `status` is None for a job or export that failed."""

    status: int | None = None
    retry_seconds: float | None = None


class Transport:
    def __init__(self, url: str, api_key: str, retry_seconds: float) -> None:
        self._retry_seconds, self._has_response = retry_seconds, False
        self._http = httpx.Client(
            base_url=_parse_base_url(url),
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(120, connect=10),
        )

    def close(self) -> None:
        self._http.close()

    def request(
        self,
        method: str,
        path: str,
        *,
        fields: Mapping[str, str] | None = None,
        files: Mapping[str, UploadSource] | None = None,
        **arguments: Any,
    ) -> bytes:
        """Return the response's body. `fields` and then `files` make a multipart form."""
        sources = files or {}
        parts: list[Any] = [(name, (None, text.encode())) for name, text in (fields or {}).items()]
        parts += [(name, (source.name, source)) for name, source in sources.items()]

        def send() -> bytes:
            response = self._http.request(method, path, files=parts or None, **arguments)
            self._raise_for_status(response)
            return response.content

        return self._retry(
            send, can_retry=lambda: all(source.can_restart for source in sources.values())
        )

    def download(self, path: str, target: DownloadTarget) -> None:
        """Write the file at `path` to `target`, resuming after each interruption."""
        etag: str | None = None

        def send() -> None:
            nonlocal etag
            # Range counts encoded bytes, so a proxy must not compress the response.
            headers = {"Accept-Encoding": "identity"}
            if etag and target.byte_count:
                headers |= {"If-Range": etag, "Range": f"bytes={target.byte_count}-"}
            with self._http.stream("GET", path, headers=headers) as response:
                self._raise_for_status(response)
                if response.status_code != httpx.codes.PARTIAL_CONTENT and not target.discard():
                    raise PrimacutError(
                        "download_interrupted",
                        f"{path} changed during the download, and the file object is not seekable",
                    )
                etag = response.headers.get("ETag")
                for data in response.iter_bytes():
                    target.write(data)

        self._retry(send, get_progress=lambda: target.byte_count)

    def _raise_for_status(self, response: httpx.Response) -> None:
        self._has_response = True
        if response.is_success:
            return
        try:
            failure = Failure.model_validate_json(response.read())
        except ValueError:
            detail = f"the server responded with status {response.status_code}"
            failure = Failure(code="http_error", detail=detail)
        error = ServerError(failure.code, failure.detail)
        error.status = response.status_code
        if (delay := response.headers.get("Retry-After", "")).isdecimal():
            error.retry_seconds = float(delay)
        elif response.status_code in RETRYABLE_STATUS_CODES:
            error.retry_seconds = 1
        raise error

    def _retry[Result](
        self,
        send: Callable[[], Result],
        *,
        can_retry: Callable[[], bool] = lambda: True,
        get_progress: Callable[[], int] = lambda: 0,
    ) -> Result:
        """Call `send` until it has failed for `retry_seconds` without `get_progress` increasing."""
        failure_count, deadline, best_progress = 0, 0.0, 0
        while True:
            try:
                return send()
            except (ServerError, httpx.TransportError) as error:
                if not failure_count or get_progress() > best_progress:
                    failure_count, best_progress = 0, get_progress()
                    deadline = time.monotonic() + self._retry_seconds
                failure_count += 1
                delay = self._get_retry_delay(error, failure_count)
                if delay is None or time.monotonic() >= deadline or not can_retry():
                    if isinstance(error, ServerError):
                        raise
                    address = self._http.base_url.copy_with(userinfo=b"")
                    raise UnavailableError(
                        "unreachable", f"cannot reach {address}: {error}"
                    ) from error
            time.sleep(delay)

    def _get_retry_delay(self, error: Exception, failure_count: int) -> float | None:
        if isinstance(error, ServerError):
            return error.retry_seconds
        if not self._has_response and failure_count >= MAX_ATTEMPTS_BEFORE_FIRST_RESPONSE:
            return None
        backoff = 2 ** min(failure_count - 1, 16)
        return min(FIRST_RETRY_DELAY_SECONDS * backoff, MAX_RETRY_DELAY_SECONDS)


def _parse_base_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise PrimacutError("wrong_usage", "the server's URL must have the form http://host:8000")
    return url
