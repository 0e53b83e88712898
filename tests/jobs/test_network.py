"""Requests to users' URLs. Only these tests' own loopback servers are ever connected to."""

import hashlib
import random
import socket
import ssl
import time
from contextlib import ExitStack

import httpx
import pytest

from primacut_core.errors import PrimacutError
from primacut_core.network import download, requests
from primacut_core.network.addresses import PrivateAddressError, resolve_allowed_addresses
from primacut_core.settings import Settings
from tests.support.http_server import create_certificate, serve_http, stub_resolver

CONTENT = random.Random(0).randbytes(300_000)
PRIVATE_IPV4 = ["127.0.0.1", "10.1.2.3", "192.168.0.9", "169.254.1.1", "100.64.0.1", "0.0.0.0"]
PRIVATE_IPV6 = ["::1", "fd00::1", "fe80::1", "fec0::1", "::ffff:10.0.0.1", "64:ff9b::a00:1"]


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    monkeypatch.setattr(download, "RETRY_DELAYS_SECONDS", (0, 0))
    addresses = {
        "listed.test": ["127.0.0.1"],
        "unlisted.test": ["127.0.0.1"],
        "multihomed.test": ["127.0.0.2", "127.0.0.1"],
    }
    return stub_resolver(monkeypatch, addresses)


@pytest.fixture
def download_from(tmp_path):
    """Download from a server that calls `respond`. Returns the content and the requests."""

    def run(respond, **settings):
        path = tmp_path / "video"
        with serve_http(respond) as server:
            digest = download.download_url(
                f"http://ann:s3cret@listed.test:{server.server_port}/a.mp4?signature=s3cret",
                lambda: path.open("wb"),
                Settings(**settings),
                private_hosts=["Listed.Test"],
            )
        assert digest == f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
        return path.read_bytes(), server.requests

    return run


def post_to(url, timeout_seconds=30):
    url = httpx.URL(url)
    with requests.open_response(
        "POST", url, headers={}, private_hosts=[url.host], timeout_seconds=timeout_seconds
    ) as response:
        return response.status_code


def send_range(request, content, etag, max_size):
    """Send at most `max_size` bytes of the requested range and disconnect. Ignores If-Range."""
    start = int(request.headers.get("range", "bytes=0-")[6:-1])
    headers = {"content-length": len(content) - start, "etag": etag}
    if start:
        headers["content-range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
    request.send(206 if start else 200, content[start : start + max_size], headers)


@pytest.mark.parametrize("address", [*PRIVATE_IPV4, *PRIVATE_IPV6, "224.0.0.1", "2002:a00:1::"])
def test_guard_refuses_host_with_any_private_address(monkeypatch, address):
    stub_resolver(monkeypatch, {"public.test": ["8.8.8.8"], "mixed.test": ["8.8.8.8", address]})
    assert resolve_allowed_addresses("public.test", []) == ["8.8.8.8"]
    with pytest.raises(PrivateAddressError):
        resolve_allowed_addresses("mixed.test", [])


def test_request_uses_checked_address_and_follows_no_redirect(lookups):
    with serve_http(lambda request: request.send(307, headers={"location": "/next"})) as server:
        assert post_to(f"http://listed.test:{server.server_port}/") == 307
    assert [each.headers["host"] for each in server.requests] == [
        f"listed.test:{server.server_port}"
    ]
    assert lookups == ["listed.test"]


def test_request_tries_next_address_after_connect_timeout(monkeypatch):
    monkeypatch.setattr(requests, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with serve_http(lambda request: request.send(204)) as server, ExitStack() as stack:
        # Once its backlog is full, this listener drops connection attempts.
        address = ("127.0.0.2", server.server_port)
        stack.enter_context(socket.create_server(address, backlog=0))
        stack.enter_context(socket.create_connection(address))
        assert post_to(f"http://multihomed.test:{server.server_port}/") == 204


def test_request_has_overall_deadline():
    def send_headers_slowly(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while True:
            request.wfile.write(b"x")
            time.sleep(0.05)

    with serve_http(send_headers_slowly) as server, pytest.raises(httpx.ReadTimeout):
        post_to(server.url, timeout_seconds=1)


def test_https_verifies_host_name_against_ssl_cert_file(tmp_path, monkeypatch):
    certificate, key = create_certificate(tmp_path, "DNS:listed.test")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with serve_http(lambda request: request.send(204), context) as server:
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            post_to(f"https://listed.test:{server.server_port}/")
        monkeypatch.setenv("SSL_CERT_FILE", certificate)
        assert post_to(f"https://listed.test:{server.server_port}/") == 204
        with pytest.raises(httpx.ConnectError, match="Hostname mismatch"):
            post_to(f"https://unlisted.test:{server.server_port}/")


def test_download_resumes_for_as_long_as_it_makes_progress(download_from):
    content, received = download_from(lambda request: send_range(request, CONTENT, '"1"', 50_000))
    assert content == CONTENT
    assert [request.headers["range"] for request in received] == [
        None,
        *(f"bytes={start}-" for start in range(50_000, 300_000, 50_000)),
    ]


@pytest.mark.parametrize("change", ["content changed", "range ignored", "weak etag"])
def test_download_restarts_if_it_cannot_resume(download_from, change):
    def respond(request):
        if len(request.server.requests) == 1:
            send_range(request, CONTENT[::-1], 'W/"1"' if change == "weak etag" else '"1"', 50_000)
        elif change == "range ignored":
            request.send(200, CONTENT)
        else:
            send_range(request, CONTENT, '"2"', len(CONTENT))

    assert download_from(respond)[0] == CONTENT


def test_download_follows_redirect_without_forwarding_credentials(download_from):
    def respond(request):
        if request.path == "/moved":
            request.send(200, CONTENT)
        else:
            location = f"http://listed.test:{request.server.server_port}/moved"
            request.send(302, headers={"location": location})

    content, received = download_from(respond)
    assert content == CONTENT
    assert ["authorization" in request.headers for request in received] == [True, False]


def test_guard_applies_to_redirect_target(download_from):
    with serve_http(lambda request: request.send(200, CONTENT)) as target:
        headers = {"location": f"http://unlisted.test:{target.server_port}/"}
        with pytest.raises(PrimacutError, match=r"unlisted\.test has an address that is not"):
            download_from(lambda request: request.send(302, headers=headers))
    assert target.requests == []


@pytest.mark.parametrize(
    ("status", "headers", "expected_detail"),
    [
        (403, {}, "a.mp4: HTTP 403"),
        (503, {}, "3 attempts failed; last error: HTTP 503"),
        (200, {"content-length": 2000}, "3 attempts failed"),
        (200, {"content-length": 10**12}, "exceeds 20000000000 bytes"),
        (200, {"content-encoding": "gzip"}, "Content-Encoding is gzip"),
        (302, {"location": "?signature=s3cret"}, "more than 10 redirects"),
        (302, {"location": "file:///video.mp4"}, "not http or https"),
        (302, {"location": "http://listed.test:port/?s3cret"}, "cannot download"),
    ],
)
def test_download_error_names_cause_and_hides_credentials(
    download_from, status, headers, expected_detail
):
    with pytest.raises(PrimacutError, match=expected_detail) as error:
        download_from(lambda request: request.send(status, b"partial", headers))
    assert "s3cret" not in error.value.detail


@pytest.mark.parametrize(
    ("block_size", "expected_detail"), [(10_000, "exceeds 100000 bytes"), (1, "slower than")]
)
def test_endless_download_is_stopped(download_from, monkeypatch, block_size, expected_detail):
    def send_endlessly(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            request.wfile.write(bytes(block_size))
            time.sleep(0.01)

    if block_size == 1:
        monkeypatch.setattr(download, "GRACE_PERIOD_SECONDS", 0.5)
    with pytest.raises(PrimacutError, match=expected_detail):
        download_from(send_endlessly, max_upload_bytes=100_000)


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/a/caf%C3%A9%201.mp4?x=1", "café 1.mp4"), ("/", "video"), ("/a%2F..%5Cb%0A.mov", "b.mov")],
)
def test_file_name_is_last_path_segment(path, expected):
    assert download.get_url_file_name(f"https://listed.test{path}") == expected
