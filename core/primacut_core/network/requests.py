"""One HTTP request, with the address guard and a deadline for the response headers."""

import socket
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from threading import Timer
from typing import Any

import httpx

from primacut_core.network.addresses import resolve_allowed_addresses

CONNECT_TIMEOUT_SECONDS = 5.0


@contextmanager
def open_response(
    method: str,
    url: httpx.URL,
    *,
    headers: Mapping[str, str],
    content: str | None = None,
    private_hosts: Collection[str] | None,
    timeout_seconds: float,
) -> Iterator[httpx.Response]:
    """Send a request, and yield the response with its body unread. Redirects are not followed.

    Args:
        method: The HTTP method.
        url: An http or https URL.
        headers: The request headers.
        content: The request body.
        private_hosts: The hosts that may have private addresses. None disables the guard and
            enables the proxy variables, for a URL that the process's own user supplied.
        timeout_seconds: The limit on the total time until the response headers have arrived,
            and then on each read of the body.

    Raises:
        PrivateAddressError: The guard refused the host.
        httpx.TransportError, OSError: The request failed or timed out.
    """
    deadline = time.monotonic() + timeout_seconds
    host = url.raw_host.decode()
    # Connect to the address that was checked: a second lookup could return another.
    addresses = [host] if private_hosts is None else resolve_allowed_addresses(host, private_hosts)
    with httpx.Client(
        verify=httpx.create_ssl_context() if url.scheme == "https" else False,
        trust_env=private_hosts is None,
        timeout=httpx.Timeout(timeout_seconds, connect=CONNECT_TIMEOUT_SECONDS),
    ) as client:
        for address in addresses:
            request = client.build_request(
                method,
                url.copy_with(host=address),
                content=content,
                headers={**headers, "Host": url.netloc.decode()},
                extensions={} if private_hosts is None else {"sni_hostname": host},
            )
            try:
                response = _send_before_deadline(client, request, deadline)
            except httpx.ConnectError, httpx.ConnectTimeout:
                if address == addresses[-1] or time.monotonic() >= deadline:
                    raise
            else:
                yield response  # Closed with the client.
                return


def _send_before_deadline(
    client: httpx.Client, request: httpx.Request, deadline: float
) -> httpx.Response:
    """httpx limits only each read, so a timer shuts the socket down at the deadline."""

    def start_timer(event: str, info: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            # A duplicate, because the TLS handshake detaches the original.
            connection = stack.enter_context(info["return_value"].get_extra_info("socket").dup())
            timer = Timer(deadline - time.monotonic(), _shut_down, [connection])
            timer.daemon = True
            timer.start()
            stack.callback(timer.cancel)

    with ExitStack() as stack:
        request.extensions["trace"] = start_timer
        try:
            response = client.send(request, stream=True)
        except httpx.TransportError:
            if time.monotonic() < deadline:
                raise
        if time.monotonic() >= deadline:
            raise httpx.ReadTimeout("no response before the deadline")
        return response


def _shut_down(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
