"""One contract, on a local directory and on a real S3 server; and S3's faults, through a proxy."""

import base64
import hashlib
import random
import secrets
import time

import boto3
import httpx
import pytest

from primacut_core.storage import open_storage, s3
from primacut_core.storage.base import MissingObjectError, StorageUnavailableError
from tests.support.http_server import RequestHandler, serve_http

MEBIBYTE = 2**20
LARGE_CONTENT = random.Random(0).randbytes(19 * MEBIBYTE)


@pytest.fixture(params=["local", "s3"])
def storage_url(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("s3_environment")
        return f"s3://primacut/{secrets.token_hex(4)}"
    return (tmp_path / "a dïrectory #1").as_uri()


@pytest.fixture
def storage(storage_url):
    storage = open_storage(storage_url)
    storage.check()
    return storage


@pytest.fixture
def proxy(s3_environment, monkeypatch):
    """Forwards to the S3 server, unless `proxy.get_error(request)` returns a status and a code."""

    def forward(request):
        if error := server.get_error(request):
            request.send(error[0], f"<Error><Code>{error[1]}</Code></Error>".encode())
            return
        url, headers = s3_environment["AWS_ENDPOINT_URL"] + request.path, dict(request.headers)
        headers.pop("Expect", None)
        response = client.request(request.command, url, headers=headers, content=request.body)
        response.headers.pop("transfer-encoding", None)
        request.send(response.status_code, response.content, dict(response.headers))

    with httpx.Client(timeout=60) as client, serve_http(forward) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        server.get_error = lambda _: None
        server.storage = open_storage(f"s3://primacut/{secrets.token_hex(4)}")
        yield server


def write_large_content(upload):
    for start in range(0, len(LARGE_CONTENT), 3_000_000):
        upload.write(LARGE_CONTENT[start : start + 3_000_000])


def list_part_sizes(proxy):
    return [len(request.body) for request in proxy.requests if "partNumber" in request.path]


@pytest.mark.parametrize("content", [b"", b"abc"])
def test_put_replaces_object(storage, content):
    storage.put("a/b", b"previous")
    storage.put("a/b", content)
    assert (storage.read("a/b"), storage.get_size("a/b")) == (content, len(content))


def test_large_object_appears_on_commit_and_reads_by_range(storage):
    with storage.open_writer("a/large") as upload:
        write_large_content(upload)
        with pytest.raises(MissingObjectError):
            storage.get_size("a/large")
    assert storage.read("a/large", 0, 1) == LARGE_CONTENT[:1]
    assert storage.read("a/large", 8_999_990, 9_000_010) == LARGE_CONTENT[8_999_990:9_000_010]
    with storage.open("a/large") as file:
        assert file.read() == LARGE_CONTENT
        file.seek(-5, 2)
        assert file.read(100) == LARGE_CONTENT[-5:]


def test_failed_write_keeps_previous_object(storage):
    def write_and_fail():
        with storage.open_writer("a/b") as upload:
            write_large_content(upload)
            raise KeyError

    storage.put("a/b", b"previous")
    with pytest.raises(KeyError):
        write_and_fail()
    assert storage.read("a/b") == b"previous"


def test_copy_replaces_target_and_outlives_source(storage):
    storage.put("parent/source", LARGE_CONTENT)
    for _attempt in range(2):
        storage.copy("parent/source", "child/source", lambda: None)
    storage.delete("parent")
    assert storage.read("child/source") == LARGE_CONTENT
    with pytest.raises(MissingObjectError):
        storage.copy("parent/source", "other/source", lambda: None)


def test_delete_prefix_keeps_sibling_prefixes(storage):
    for key in ("jobs/1/x", "jobs/1/nested/y", "jobs/10/x"):
        storage.put(key, b"data")
    assert sorted(storage.list_prefixes("jobs")) == ["1", "10"]
    storage.delete("jobs/1")
    storage.delete("jobs/missing")
    assert storage.read("jobs/10/x") == b"data"
    for key in ("jobs/1/x", "jobs/1/nested/y"):
        with pytest.raises(MissingObjectError):
            storage.read(key)


def test_delete_aborts_incomplete_uploads(storage, storage_url, tmp_path):
    def list_incomplete_uploads():
        if storage_url.startswith("file"):
            return list(tmp_path.rglob("*.partial"))
        prefix, client = storage_url.removeprefix("s3://primacut/"), boto3.Session().client("s3")
        return client.list_multipart_uploads(Bucket="primacut", Prefix=prefix).get("Uploads", [])

    write_large_content(storage.start_upload("jobs/1/source"))
    assert len(list_incomplete_uploads()) == 1
    storage.delete("jobs/1")
    assert not list_incomplete_uploads()


@pytest.mark.parametrize(
    ("offsets", "max_fetched_bytes", "max_fetch_count"),
    [
        (range(0, 19 * MEBIBYTE, 2**15), 19 * MEBIBYTE, 30),
        (range(5 * MEBIBYTE, 6 * MEBIBYTE, 2**15), 1.3 * MEBIBYTE, 12),
        (range(0, 19 * MEBIBYTE, MEBIBYTE), 19 * 2**16, 19),
        ([n * 2**15 + base for n in range(64) for base in (0, 2**23)], 5 * MEBIBYTE, 30),
    ],
    ids=["whole file", "one chunk", "fragment headers", "two regions"],
)
def test_read_ahead_is_proportional_to_bytes_read(
    tmp_path, monkeypatch, offsets, max_fetched_bytes, max_fetch_count
):
    storage, fetch_sizes = open_storage(tmp_path.as_uri()), []
    storage.put("video", LARGE_CONTENT)
    read = storage.read

    def read_and_count(key, start, stop):
        fetch_sizes.append(stop - start)
        return read(key, start, stop)

    monkeypatch.setattr(storage, "read", read_and_count)
    with storage.open("video") as file:
        for offset in offsets:
            file.seek(offset)
            assert file.read(2**15) == LARGE_CONTENT[offset : offset + 2**15]
    assert sum(fetch_sizes) <= max_fetched_bytes
    assert len(fetch_sizes) <= max_fetch_count


@pytest.mark.parametrize(("max_size", "part_size"), [(0, 8 * MEBIBYTE), (9 * 10**10, 9 * 10**6)])
def test_multipart_parts_have_equal_size(proxy, max_size, part_size):
    with proxy.storage.open_writer("a/large", max_size) as upload:
        write_large_content(upload)
    assert list_part_sizes(proxy) == [part_size, part_size, len(LARGE_CONTENT) - 2 * part_size]


def test_upload_survives_repeated_slow_down_responses(proxy, monkeypatch):
    monkeypatch.setattr(s3, "UPLOAD_RETRY_DELAYS_SECONDS", (0,) * 7)
    proxy.get_error = lambda _: (503, "SlowDown") if len(proxy.requests) % 4 else None
    proxy.storage.put("a/large", LARGE_CONTENT)
    proxy.get_error = lambda _: None
    assert proxy.storage.read("a/large") == LARGE_CONTENT


def test_upload_survives_stall_without_resending(proxy, monkeypatch):
    def stall_first_part(request):
        accept_body(request)
        time.sleep(3 * ("partNumber=1" in request.path))
        return True

    accept_body = RequestHandler.handle_expect_100
    monkeypatch.setattr(RequestHandler, "handle_expect_100", stall_first_part)
    proxy.storage.put("a/large", LARGE_CONTENT)
    assert sum(list_part_sizes(proxy)) == len(LARGE_CONTENT)


def test_permanent_upload_error_is_not_retried(proxy):
    proxy.get_error = lambda _: (403, "AccessDenied")
    with pytest.raises(StorageUnavailableError, match="PutObject returned AccessDenied"):
        proxy.storage.put("a/b", b"data")
    assert len(proxy.requests) == 1


def test_delete_works_without_multipart_listing_and_sends_content_md5(proxy):
    proxy.storage.put("jobs/1/source", b"data")
    proxy.get_error = lambda request: (403, "AccessDenied") if "uploads" in request.path else None
    proxy.storage.delete("jobs/1")
    with pytest.raises(MissingObjectError):
        proxy.storage.read("jobs/1/source")
    (request,) = (request for request in proxy.requests if request.path.endswith("?delete"))
    assert base64.b64decode(request.headers["content-md5"]) == hashlib.md5(request.body).digest()
