import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
from types import SimpleNamespace
from zipfile import ZipFile

import httpx
import pytest

import primacut
from primacut.client import transport
from primacut_core.schemas.job import Failure
from tests.support.api import run_extra_api
from tests.support.cluster import find_free_ports
from tests.support.jobs import get_label_bytes
from tests.support.programs import ROOT

ONE_FRAME = {"end": 0.01, "quality": "fast"}
RELEASED_COMMIT = "bb8cae4"
RELEASED_CLIENT_PROGRAM = """
import json, sys
import primacut

client = primacut.Client(sys.argv[1])
job = client.submit(sys.argv[2], quality="fast", objects=2, end=0.05, formats=["coco", "davis"])
job = client.wait(job, on_progress=lambda job: None)
client.download(job, "composite.mp4", "composite", background="red")
result = {
    "module": primacut.__file__,
    "shapes": [mask.labels.shape for mask in client.masks(job)],
    "outputs": {name: output.status for name, output in client.get(job).outputs.items()},
    "listed_count": len(list(client.jobs("succeeded"))),
}
client.delete(client.cancel(client.submit(sys.argv[2], quality="best")))
print(json.dumps(result))
"""


@pytest.fixture(scope="module")
def job(service, clip):
    with primacut.Client(service.url) as client:
        return client.wait(client.submit(clip, **ONE_FRAME))


@pytest.fixture
def fake_clock(monkeypatch):
    """Makes the retry loop's sleeps instantaneous, and records them."""
    delays = []
    clock = SimpleNamespace(sleep=delays.append, monotonic=lambda: 1 + sum(delays))
    monkeypatch.setattr(transport, "time", clock)
    return delays


def lose_first_post_response(monkeypatch):
    """Return a list that receives the Location header of the lost response."""
    handle_request, locations = httpx.HTTPTransport.handle_request, []

    def handle_and_fail_once(self, request):
        response = handle_request(self, request)
        if request.method == "POST" and not locations:
            locations.append(response.headers["location"])
            raise httpx.ReadError("connection lost")
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle_and_fail_once)
    return locations


def test_client_and_segment_yield_same_masks(client, clip):
    updates, options = [], {"objects": 2, "end": 0.1, "quality": "fast"}
    job = client.wait(client.submit(clip, **options), on_progress=updates.append)
    remote, local = list(client.masks(job)), list(primacut.segment(clip, **options))
    assert get_label_bytes(remote) == get_label_bytes(local)
    assert [mask.objects for mask in remote] == [mask.objects for mask in local]
    assert local[0].labels.shape == (240, 426)
    assert local[0].labels.any()
    assert updates[-1].progress.frames_done == 3


def test_error_has_servers_code_and_status(client):
    with pytest.raises(primacut.ServerError, match="empty") as raised:
        client.submit(io.BytesIO())
    assert (raised.value.code, raised.value.status) == ("empty_file", 422)


def test_submit_reads_file_objects_from_current_position(client, clip, tmp_path):
    content = clip.read_bytes()
    with_offset = io.BytesIO(b"header" + content)
    with_offset.seek(6)
    (tmp_path / "v.gz").write_bytes(gzip.compress(content))
    with (
        gzip.open(tmp_path / "v.gz") as decompressed,
        subprocess.Popen(["cat", clip], stdout=subprocess.PIPE) as pipe,
    ):
        files = [clip, with_offset, decompressed, pipe.stdout]
        # With one key, the server refuses any content but the first.
        job_ids = {client.submit(file, idempotency_key="files", **ONE_FRAME).id for file in files}
        assert not any(file.closed for file in files[1:])
    assert len(job_ids) == 1


def test_text_file_is_refused_by_name(client, job):
    with pytest.raises(TypeError, match="video must be a path or a binary file object"):
        client.submit(io.StringIO("x"))
    with pytest.raises(TypeError, match="file must be a path or a binary file object"):
        client.download(job, io.StringIO())


def test_retry_after_lost_response_creates_no_second_job(service, clip, monkeypatch):
    locations = lose_first_post_response(monkeypatch)
    job = primacut.Client(service.url).submit(io.BytesIO(clip.read_bytes()), **ONE_FRAME)
    assert [f"/jobs/{job.id}"] == locations


def test_consumed_stream_is_not_sent_again(service, clip, monkeypatch):
    lose_first_post_response(monkeypatch)
    stream = SimpleNamespace(read=io.BytesIO(clip.read_bytes()).read)
    with pytest.raises(primacut.PrimacutError, match="connection lost"):
        primacut.Client(service.url).submit(stream, **ONE_FRAME)


def test_download_resumes_for_as_long_as_it_progresses(service, job, monkeypatch, fake_clock):
    client = primacut.Client(service.url, retry_seconds=1)
    expected = client.download(job, io.BytesIO()).getvalue()
    iter_bytes, status_codes, bytes_per_attempt = httpx.Response.iter_bytes, [], 100

    def iter_bytes_and_fail(self, *arguments):
        content = b"".join(iter_bytes(self, *arguments))
        if "etag" in self.headers and len(content) > bytes_per_attempt:
            status_codes.append(self.status_code)
            yield content[:bytes_per_attempt]
            raise httpx.ReadError("connection lost")
        yield content

    monkeypatch.setattr(httpx.Response, "iter_bytes", iter_bytes_and_fail)
    parts = []
    client.download(job, SimpleNamespace(write=parts.append))  # It cannot seek.
    assert b"".join(parts) == expected
    assert status_codes[:3] == [200, 206, 206]
    assert sum(fake_clock) > 1

    bytes_per_attempt = 0
    with pytest.raises(primacut.PrimacutError, match="connection lost"):
        client.download(job, io.BytesIO())


def test_download_requests_failed_export_again(service, client, job, tmp_path):
    def mark_failed(record, now):
        record.outputs["davis"].status = "failed"
        record.outputs["davis"].error = Failure(code="worker_lost", detail="the worker exited")

    client.download(job, tmp_path / "first.zip", "davis")
    service.services().store.update(job.id, mark_failed)
    assert client.get(job).outputs["davis"].status == "failed"
    assert ZipFile(client.download(job, tmp_path / "second.zip", "davis")).testzip() is None


def test_unknown_fields_of_newer_server_are_tolerated(client, job, monkeypatch):
    body = job.model_dump(mode="json") | {"priority": 1}
    body["options"] |= {"method": "future", "smoothing": 2}
    body["outputs"]["future"] = {"status": "succeeded", "url": None, "error": None, "size": 1}
    response = httpx.Response(200, json=body)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda *_: response)
    assert client.get(job).options.method == "future"


def test_unreachable_address_fails_without_waiting_for_retry_seconds(fake_clock):
    client = primacut.Client(f"127.0.0.1:{find_free_ports(1)[0]}", retry_seconds=120)
    with pytest.raises(primacut.PrimacutError, match="cannot reach"):
        client.get("1")
    assert 0 < sum(fake_clock) < 2


def test_released_client_works_against_this_server(service, clip, tmp_path):
    command = ["git", "archive", RELEASED_COMMIT, "primacut", "core"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout does not have commit {RELEASED_COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(tmp_path)
    with run_extra_api(service, api_keys="released:key") as (url, _):
        output = subprocess.check_output(
            [sys.executable, "-c", RELEASED_CLIENT_PROGRAM, url, clip],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path / "core"), "PRIMACUT_API_KEY": "key"},
        )
    assert json.loads(output) == {
        "module": str(tmp_path / "primacut/__init__.py"),
        "shapes": [[240, 426]] * 2,
        "outputs": dict.fromkeys(["masks", "coco", "davis", "composite"], "succeeded"),
        "listed_count": 1,
    }
