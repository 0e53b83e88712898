"""What POST /jobs accepts and refuses, and what a request can cost the API. No worker runs."""

import codecs
import io
import json
import struct
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack

import anyio
import httpx
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from primacut_core.errors import VideoError
from primacut_core.schemas.options import OPTION_SPECS
from primacut_core.schemas.prompts import Prompt
from primacut_core.settings import Settings
from primacut_core.storage.base import StorageUnavailableError
from primacut_service.concurrency import FairThreadPool
from primacut_service.uploads.probe import VideoProber
from tests.support.api import (
    build_auth_headers,
    encode_png,
    encode_png_base64,
    get_problem,
    run_extra_api,
)
from tests.support.cluster import LocalCluster, wait_until
from tests.support.jobs import (
    BOUNDARY,
    FILE_HEAD,
    FORM_TYPE,
    list_stored_files,
    post_job,
    read_status_code,
    start_upload,
)

ANN, BOB = build_auth_headers("key-ann"), build_auth_headers("key-bob")
API_KEYS = "ann:key-ann,bob:key-bob"
FORM_END = f"\r\n--{BOUNDARY}--\r\n".encode()
# 35 bytes that decode to 4096 x 4096 RGBA pixels.
HUGE_GIF = (
    b"GIF89a"
    + struct.pack("<HH", 4096, 4096)
    + bytes.fromhex("800000 000000ffffff 2c0000000001000100 00 02024401003b")
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("uploads")) as cluster:
        cluster.start_redis()
        cluster.start_api(api_keys=API_KEYS, max_upload_bytes="3MB", methods="csnet,sam2")
        yield cluster


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, headers=ANN, timeout=60) as client:
        yield client


@pytest.fixture
def assert_nothing_stored(server):
    files_before = list_stored_files(server)
    yield
    assert list_stored_files(server) == files_before


def count_uploads(server, owner="ann"):
    return server.services().store.redis.zcard(f"primacut:list:uploading:{owner}")


@pytest.mark.usefixtures("assert_nothing_stored")
@pytest.mark.parametrize(
    ("fields", "code", "detail"),
    [
        ({"colr": "red"}, "invalid_option", "'colr' is not an option"),
        ({"quality": ["fast", "best"]}, "invalid_option", "'quality' is repeated"),
        ({"webhook": "http://localhost/"}, "invalid_option", "PRIMACUT_WEBHOOK_SECRET"),
        ({"method": "aco"}, "invalid_option", "does not offer aco"),
        ({"start": "9" * 400 + ":00"}, "invalid_option", "start: "),
        ({"start": "9" * 400}, "invalid_option", "start: "),
        ({"start": "1:00"}, "empty_range", "start (60 s)"),
        ({"metadata": "[1]"}, "invalid_option", "metadata: "),
        ({"source_url": "http://127.0.0.1/v"}, "invalid_option", "mutually exclusive"),
        ({"background_file": "/a/b.png"}, "invalid_option", "as a file part"),
        ({"prompts": '[{"points": [[426, 0]]}]'}, "invalid_option", "prompts[0].points"),
        ({"prompts": '[{"mask": "/a/b.png"}]'}, "invalid_option", "prompts[0].mask"),
        ({"prompts": "[" + "[]," * 200_000}, "invalid_option", "over 200,000 values"),
        ({"formats": ["coco"] * 300}, "bad_request", "over 256 parts"),
        ({"class_name": "x" * 70_000}, "bad_request", "exceed 65,536 bytes"),
    ],
)
def test_invalid_field_is_refused_by_name(server, clip, fields, code, detail):
    response = post_job(server.url, clip, headers=ANN, **fields)
    assert get_problem(response)[1] == code
    assert detail in response.json()["detail"]


@pytest.mark.usefixtures("assert_nothing_stored")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"files": {"file": ("x.mp4", b"text " * 99)}}, (422, "not_a_video")),
        ({"files": {"file": ("x.mp4", b"")}}, (422, "empty_file")),
        ({"files": {"video": ("x.mp4", b"x")}}, (422, "no_file")),
        ({"files": [("file", b"x"), ("file", b"y")]}, (400, "bad_request")),
        (
            {"content": FILE_HEAD + "x", "headers": {"Content-Type": FORM_TYPE}},
            (400, "bad_request"),
        ),
        ({"files": {"prompts": ("p.json", b"\n"), "file": b"x"}}, (422, "invalid_option")),
        ({"json": {}}, (422, "no_file")),
        ({"json": []}, (400, "bad_request")),
        ({"json": {"file": "x.mp4"}}, (422, "invalid_option")),
        ({"json": {"source_url": "file:///x.mp4"}}, (422, "invalid_option")),
        ({"json": {"parent_job_id": "0" * 32}}, (404, "not_found")),
        ({"content": "{", "headers": {"Content-Type": "application/json"}}, (400, "bad_request")),
        ({"content": b"x", "headers": {"Content-Type": "video/mp4"}}, (415, "not_multipart")),
    ],
)
def test_invalid_body_is_refused(http, arguments, expected):
    assert get_problem(http.post("/jobs", **arguments)) == expected


@pytest.mark.usefixtures("assert_nothing_stored")
def test_invalid_background_file_is_refused_by_name(http, clip):
    files = {"background_file": ("b.png", b"text " * 99), "file": clip.read_bytes()}
    assert http.post("/jobs", files=files).json()["detail"].startswith("background_file: ")


def test_options_may_follow_file_and_come_from_files(http, clip):
    mask = encode_png_base64(np.eye(240, 426, dtype=bool))
    prompts = json.dumps([{"mask": mask}, {"label": 2, "points": [[5, 5]]}], indent=1)
    for encoded in (
        codecs.BOM_UTF8 + prompts.replace("\n", "\r\n").encode(),
        prompts.encode("utf-16"),
    ):
        response = http.post(
            "/jobs",
            files=[
                ("method", (None, "sam2")),
                ("background_file", ("", b"")),  # An empty file input.
                ("file", ("v.mp4", clip.read_bytes())),
                ("prompts", ("prompts.json", encoded)),
                ("class_name", (None, "dog")),
                ("class_name", (None, "狗")),
                ("metadata", (None, '{"row": 7}')),
            ],
        )
        job = response.json()
        assert response.status_code == 202, job
        assert (job["options"]["class_name"], job["metadata"]) == (["dog", "狗"], {"row": 7})
        assert job["options"]["prompts"][0]["mask"].startswith("sha256:")
        assert "background_file" not in job["options"]


def test_source_url_is_accepted_in_any_encoding_and_redacted(server, http):
    fields = {"source_url": "http://user:secret-1@127.0.0.1:9/v.mp4?signature=secret-2"}
    for arguments in (
        {"json": fields},
        {"data": fields},
        {"files": {"source_url": (None, fields["source_url"])}},
    ):
        response = http.post("/jobs", headers={"Idempotency-Key": "url"}, **arguments)
        job = response.json()
        assert (response.status_code, job["video"]) == (202, None)
        assert job["source_url"] == "http://127.0.0.1:9/v.mp4"
        assert "secret" not in response.text
    assert sum(bool(job["source_url"]) for job in http.get("/jobs").json()["jobs"]) == 1
    assert "secret" not in server.api.log.read_text()


def test_parent_must_have_succeeded(server, http, clip):
    parent_id = post_job(server.url, clip, headers=ANN).json()["id"]
    assert get_problem(http.post("/jobs", json={"parent_job_id": parent_id})) == (409, "not_ready")


@pytest.mark.usefixtures("assert_nothing_stored")
def test_upload_size_is_limited_with_or_without_content_length(server, http):
    assert read_status_code(start_upload(server.url, **ANN)) == 413
    body = iter([FILE_HEAD.encode(), bytes(3_100_000)])
    response = http.post("/jobs", content=body, headers={"Content-Type": FORM_TYPE})
    assert get_problem(response) == (413, "upload_too_large")
    assert "PRIMACUT_MAX_UPLOAD_BYTES" in response.text


@pytest.mark.usefixtures("assert_nothing_stored")
def test_stalled_upload_times_out(server):
    with run_extra_api(server, upload_idle_seconds=1) as (url, _):
        assert read_status_code(start_upload(url, bytes(2**21), length=10**7)) == 408


def test_idempotency_key_returns_first_job_for_same_request(server, http, clip):
    headers = ANN | {"Idempotency-Key": "k"}
    with start_upload(server.url, length=9999, **headers):
        wait_until(lambda: count_uploads(server))
        assert get_problem(post_job(server.url, clip, headers=headers)) == (409, "in_flight")
    wait_until(lambda: not count_uploads(server))
    job_id = post_job(server.url, clip, headers=headers, end="0.1").json()["id"]
    assert post_job(server.url, clip, headers=headers, end="0:00.1").json()["id"] == job_id
    for fields in ({"end": "0.2"}, {"end": "0.1", "metadata": '{"a": 1}'}):
        response = post_job(server.url, clip, headers=headers, **fields)
        assert get_problem(response) == (422, "key_reused")


def test_idempotency_key_covers_background_content(http, clip):
    def submit(gray_level):
        background = ("b.png", encode_png(np.full((16, 16, 3), gray_level, np.uint8)))
        files = {"background_file": background, "file": clip.read_bytes()}
        return http.post("/jobs", files=files, headers={"Idempotency-Key": "background"})

    assert submit(0).json()["id"] == submit(0).json()["id"]
    assert get_problem(submit(255)) == (422, "key_reused")


@pytest.mark.usefixtures("assert_nothing_stored")
@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_cancelled_upload_leaves_no_job(server, http, clip, moment):
    job_ids_before = [job["id"] for job in http.get("/jobs").json()["jobs"]]

    def cancel_at(current_moment):
        if current_moment == moment:
            assert http.delete(f"/uploads/{moment}").status_code == 204

    def generate_body():
        yield FILE_HEAD.encode()
        wait_until(lambda: moment != "during" or count_uploads(server))
        cancel_at("during")
        yield clip.read_bytes() + FORM_END

    cancel_at("before")
    headers = {"Content-Type": FORM_TYPE, "Idempotency-Key": moment}
    response = http.post("/jobs", content=generate_body(), headers=headers)
    cancel_at("after")
    assert response.status_code == (202 if moment == "after" else 409)
    assert [job["id"] for job in http.get("/jobs").json()["jobs"]] == job_ids_before


def test_stalled_uploads_hold_no_threads_and_block_nobody(server, clip):
    with ExitStack() as connections:
        for _ in range(200):
            connections.enter_context(start_upload(server.url, b"x", length=10**6, **ANN))
        wait_until(lambda: count_uploads(server) == 200)
        assert post_job(server.url, clip, headers=BOB).status_code == 202
        assert post_job(server.url, clip, headers=ANN).status_code == 202
        assert psutil.Process(server.api.popen.pid).num_threads() < 50
    wait_until(lambda: not count_uploads(server))


def test_blocked_calls_of_one_owner_leave_threads_for_another():
    pool, release = FairThreadPool(thread_count=3, threads_per_owner=2), threading.Event()

    async def run_calls():
        async with anyio.create_task_group() as tasks:
            for _ in range(50):
                tasks.start_soon(pool.run, "ann", release.wait)
            await anyio.wait_all_tasks_blocked()
            try:
                with anyio.fail_after(30):
                    return await pool.run("bob", release.is_set)
            finally:
                release.set()

    assert anyio.run(run_calls) is False


def test_probe_memory_is_not_the_apis(server, http, clip):
    def get_peak_rss():
        with open(f"/proc/{server.api.popen.pid}/status") as file:  # noqa: PTH123
            return next(int(line.split()[1]) * 1024 for line in file if line.startswith("VmHWM"))

    peak_before = get_peak_rss()
    assert http.post("/jobs", files={"file": HUGE_GIF}).json()["video"]["width"] == 4096
    assert get_peak_rss() - peak_before < 20e6


def test_probe_over_memory_limit_is_refused_and_next_probe_works(clip):
    png = encode_png(np.zeros((8192, 8192), bool))  # 8 kB, and 200 MB as RGB.
    prober = VideoProber(Settings(probe_memory_bytes="200MB"))
    with pytest.raises(VideoError, match="PRIMACUT_PROBE_MEMORY_BYTES"):
        prober.probe(io.BytesIO(png), "huge.png")
    assert prober.probe(io.BytesIO(clip.read_bytes()), "v").width == 426
    prober.close()


def test_probe_over_time_limit_is_refused(clip):
    prober = VideoProber(Settings(probe_timeout_seconds=1e-4))
    children_before = psutil.Process().children()
    with pytest.raises(VideoError, match="PRIMACUT_PROBE_TIMEOUT_SECONDS"):
        prober.probe(io.BytesIO(clip.read_bytes()), "v")
    assert psutil.Process().children() == children_before


def test_storage_error_during_probe_is_not_blamed_on_file(clip):
    class FailingFile(io.BytesIO):
        def read(self, size):
            raise StorageUnavailableError("test")

    with pytest.raises(StorageUnavailableError):
        VideoProber(Settings()).probe(FailingFile(clip.read_bytes()), "v")


def test_probe_process_that_died_while_idle_is_replaced(server, clip):
    assert post_job(server.url, clip, headers=ANN).status_code == 202
    children = psutil.Process(server.api.popen.pid).children()
    assert children
    for child in children:
        child.kill()
    wait_until(lambda: all(child.status() == psutil.STATUS_ZOMBIE for child in children))
    assert post_job(server.url, clip, headers=ANN).status_code == 202


def test_waiters_share_redis_connections(server, http, clip):
    job_id = post_job(server.url, clip, headers=ANN).json()["id"]
    redis = server.services().store.redis
    with ExitStack() as stack, httpx.Client(headers=ANN, timeout=60) as client:
        url = f"{server.url}/jobs/{job_id}/events"
        streams = [stack.enter_context(client.stream("GET", url)).iter_lines() for _ in range(60)]
        assert all("queued" in next(lines) for lines in streams)
        assert len(redis.client_list(_type="pubsub")) == 1
        assert len(redis.client_list()) < 50
        redis.client_kill_filter(_type="pubsub")  # Waiters must survive a lost subscription.
        http.post(f"/jobs/{job_id}/cancel")
        assert all('"status":"cancelled"' in "".join(lines) for lines in streams)
    wait_until(lambda: redis.client_list(_type="pubsub"))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=9),
    lambda values: (
        st.lists(values, max_size=4)
        | st.dictionaries(st.sampled_from(list(Prompt.model_fields)), values, max_size=3)
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(list(OPTION_SPECS)), JSON_VALUES, min_size=1, max_size=2))
def test_arbitrary_json_values_cause_no_server_error(server, values):
    body = json.dumps(values | {"source_url": "http://127.0.0.1:9/v"})
    request = urllib.request.Request(
        f"{server.url}/jobs", body.encode(), BOB | {"Content-Type": "application/json"}
    )
    try:
        status_code = urllib.request.urlopen(request).status
    except urllib.error.HTTPError as error:
        status_code = error.code
    assert status_code in (202, 422)
