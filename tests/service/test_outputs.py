import io
import json
import os
import socket
from contextlib import ExitStack
from urllib.parse import unquote
from zipfile import ZipFile

import av
import boto3
import httpx
import numpy as np
import psutil
import pytest

from primacut import Client
from primacut_core.jobs import keys
from tests.support.api import encode_png, get_problem, run_extra_api
from tests.support.cluster import wait_until
from tests.support.jobs import post_job

RED, BLUE, YELLOW = (255, 0, 0), (0, 0, 255), (255, 255, 0)


@pytest.fixture(scope="module")
def job_id(service, clip):
    with Client(service.url) as client:
        return client.wait(client.submit(clip, start=0.08, quality="fast")).id


@pytest.fixture(scope="module")
def url(service, job_id):
    return f"{service.url}/jobs/{job_id}"


def encode_solid_png(color):
    return encode_png(np.full((32, 32, 3), color, np.uint8))


def assert_background_color(video_file, color):
    with av.open(video_file, "r") as container:
        image = next(container.decode(video=0)).to_ndarray(format="rgb24")
    assert np.abs(np.subtract(image[2, 2], color)).max() < 6


def list_object_keys(job_id):
    listing = boto3.client("s3").list_objects_v2(Bucket="primacut", Prefix=f"service/jobs/{job_id}")
    return [entry["Key"] for entry in listing["Contents"]]


def test_single_masks_and_manifest_equal_archive_members(url):
    archive = ZipFile(io.BytesIO(httpx.get(f"{url}/masks").content))
    assert httpx.get(f"{url}/manifest").content == archive.read("manifest.json")
    for frame_index in range(2, 6):
        name = f"masks/{frame_index:06d}.png"
        assert httpx.get(f"{url}/{name}").content == archive.read(name)
    assert [httpx.get(f"{url}/masks/{index}.png").status_code for index in (1, 6)] == [404, 404]


@pytest.mark.parametrize("path", ["outputs/masks", "manifest"])
def test_download_supports_range_and_etag(url, path):
    with httpx.Client(base_url=url) as http:
        response = http.get(path)
        content, etag = response.content, response.headers["etag"]
        for span, expected in (
            ("0-0", content[:1]),
            ("10-", content[10:]),
            ("-7", content[-7:]),
            ("5-99999999", content[5:]),
        ):
            response = http.get(path, headers={"Range": f"bytes={span}", "If-Range": etag})
            assert (response.status_code, response.content) == (206, expected)
        response = http.get(path, headers={"Range": "bytes=3-4"})
        assert response.headers["content-range"] == f"bytes 3-4/{len(content)}"
        assert http.get(path, headers={"Range": f"bytes={len(content)}-"}).status_code == 416
        assert http.get(path, headers={"Range": "bytes=0-0", "If-Range": '"x"'}).content == content
        assert http.get(path, headers={"If-None-Match": etag}).status_code == 304


def test_head_gives_length(url):
    length = httpx.head(f"{url}/masks").headers["content-length"]
    assert int(length) == len(httpx.get(f"{url}/masks").content)


def test_new_background_replaces_composite_and_keeps_masks(url, job_id, client):
    masks_etag = httpx.get(f"{url}/masks").headers["etag"]
    assert httpx.get(f"{url}/outputs/composite").status_code == 404
    composite_etags = []
    for arguments, color in (
        ({"data": {"background": "red"}}, RED),
        ({"files": {"background_file": encode_solid_png(YELLOW)}}, YELLOW),
        ({"files": {"background_file": encode_solid_png(YELLOW)}}, YELLOW),
        ({"params": {"background": "#00f"}}, BLUE),
    ):
        assert httpx.post(f"{url}/outputs/Composite", **arguments).status_code == 202
        client.wait(job_id)
        response = httpx.get(f"{url}/outputs/composite")
        assert_background_color(io.BytesIO(response.content), color)
        composite_etags.append(response.headers["etag"])
    assert len(set(composite_etags)) == 3
    assert httpx.get(f"{url}/masks").headers["etag"] == masks_etag
    wait_until(lambda: sum("/composite" in key for key in list_object_keys(job_id)) == 1)


def test_background_file_is_inherited_and_outlives_parent(client, clip):
    background_file = io.BytesIO(encode_solid_png(YELLOW))
    parent = client.submit(clip, end=0.01, quality="fast", background_file=background_file)
    child = client.submit(parent_job_id=client.wait(parent))
    client.delete(parent)
    video_file = client.download(child, io.BytesIO(), "composite")
    assert_background_color(io.BytesIO(video_file.getvalue()), YELLOW)


def test_later_export_takes_class_name(client, job_id):
    for class_name in ("dog", "猫 <b>"):
        file = client.download(job_id, io.BytesIO(), "coco", class_name=class_name)
        assert [entry["name"] for entry in json.loads(file.getvalue())["categories"]] == [
            class_name
        ]


@pytest.mark.parametrize(
    ("format_name", "arguments", "code"),
    [
        ("gif", {}, "invalid_option"),
        ("composite", {"data": {"quality": "best"}}, "invalid_option"),
        ("composite", {"json": {"background": "no color"}}, "invalid_option"),
        ("composite", {"params": {"background_file": "/a.png"}}, "invalid_option"),
        ("composite", {"files": {"background_file": b"text " * 99}}, "not_a_video"),
        ("overlay", {"files": {"background_file": encode_solid_png(RED)}}, "invalid_option"),
        ("cvat", {"params": {"class_name": "a:b"}}, "invalid_option"),
    ],
)
def test_invalid_export_request_stores_nothing(url, job_id, format_name, arguments, code):
    keys_before = set(list_object_keys(job_id))
    assert get_problem(httpx.post(f"{url}/outputs/{format_name}", **arguments)) == (422, code)
    assert {key for key in list_object_keys(job_id) if "background" in key} <= keys_before


def test_stalled_downloads_are_small_and_aborted(service, client, clip):
    job = client.wait(client.submit(clip, end=0.01, quality="fast"))
    services, content = service.services(), os.urandom(24 * 2**20)
    token = services.store.get(job.id).outputs["masks"].token
    services.storage.put(keys.format_output_key(job.id, "masks", token), content)
    request = f"GET /jobs/{job.id}/masks HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    with run_extra_api(service, download_idle_seconds=5) as (url, api), ExitStack() as stack:
        process, port = psutil.Process(api.popen.pid), httpx.URL(url).port
        assert httpx.get(f"{url}/jobs/{job.id}/masks", timeout=60).content == content
        rss_samples = [process.memory_info().rss]
        for _ in range(20):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.sendall(request)
            assert connection.recv(12) == b"HTTP/1.1 200"

        def has_only_listening_socket():
            rss_samples.append(process.memory_info().rss)
            return sum(entry.laddr.port == port for entry in process.net_connections()) == 1

        wait_until(has_only_listening_socket)
        assert (max(rss_samples) - rss_samples[0]) / 20 < 3e6
    client.delete(job)


@pytest.mark.parametrize(
    ("sent_name", "expected"),
    [
        ('видео 動画 é"; b=<i>.mp4', 'видео 動画 é"; b=<i>.mp4'),
        ("../../=?utf-8?q?x?= 100%41.mp4", "=?utf-8?q?x?= 100%41.mp4"),
        ("a\r\nSet-Cookie: x.mp4", "a%0D%0ASet-Cookie: x.mp4"),
    ],
)
def test_file_name_is_preserved_as_text(service, client, clip, sent_name, expected):
    response = post_job(service.url, clip, sent_name, end="0.01", quality="fast", formats="davis")
    job = client.wait(response.json()["id"])
    manifest = httpx.get(f"{service.url}/jobs/{job.id}/manifest").json()
    assert job.video.name == manifest["source"] == expected
    response = httpx.get(service.url + job.outputs["davis"].url)
    encoded_name = response.headers["content-disposition"].partition("''")[2]
    assert unquote(encoded_name) == f"{expected[:-4]}-davis.zip"
    assert "set-cookie" not in response.headers
    assert ZipFile(io.BytesIO(response.content)).namelist()[0].count("/") == 1
