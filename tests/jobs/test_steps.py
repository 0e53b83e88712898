"""Downloads, child jobs, exports and previews, on one worker."""

import base64
import io
import json
from zipfile import ZipFile

import av
import numpy as np
import pytest
from PIL import Image

from primacut import segment
from primacut_core.errors import PrimacutError
from primacut_core.jobs import keys, lifecycle, previews, reaper, redis_keys
from primacut_core.jobs.record import BackgroundFile
from primacut_core.jobs.store import NoSuchJobError
from primacut_core.schemas.manifest import decode_mask
from primacut_core.schemas.prompts import Prompt
from primacut_worker.tasks.mask_archive import create_archive, read_member_blocks
from tests.support.clips import render_disc_frame
from tests.support.cluster import LocalCluster, wait_until
from tests.support.http_server import serve_http
from tests.support.jobs import (
    get_label_bytes,
    list_stored_files,
    read_label_bytes,
    read_output,
    submit_job,
    wait_until_finished,
    wait_until_segmenting,
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("steps")) as cluster:
        cluster.start_redis()
        cluster.worker = cluster.start_worker(is_faulty=True, source_private_hosts="127.0.0.1")
        yield cluster


@pytest.fixture(scope="module")
def services(cluster):
    return cluster.services(lease_seconds=1)


@pytest.fixture(scope="module")
def finished_job(services, clip):
    return wait_until_finished(services.store, submit_job(services, clip, quality="fast"))


def encode_png(array):
    Image.fromarray(array).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def list_job_files(cluster, job):
    return [name.partition(job.id)[2] for name in list_stored_files(cluster) if job.id in name]


def store_background(services, job, file_id, color):
    png = encode_png(np.full((20, 20, 3), color, np.uint8))
    services.storage.put(keys.format_background_key(job.id, file_id), png)
    return BackgroundFile(id=file_id, name="background.png", sha256=str(color))


def read_corner_color(services, job):
    with av.open(io.BytesIO(read_output(services, job, "composite"))) as container:
        return next(container.decode(video=0)).to_ndarray(format="rgb24")[4, 4].tolist()


def test_source_url_job_equals_upload_and_never_shows_query(cluster, services, clip, finished_job):
    with serve_http(lambda request: request.send(200, clip.read_bytes())) as server:
        url = f"{server.url}/horse.mp4"
        job = submit_job(services, source_url=f"{url}?signature=s3cret", quality="fast")
        (queued_response,) = services.store.build_job_responses(job)
        record = wait_until_finished(services.store, job)
    assert server.requests[0].path.endswith("?signature=s3cret")
    assert (queued_response.video, queued_response.source_url) == (None, url)
    assert (record.video, record.source_digest) == (finished_job.video, finished_job.source_digest)
    assert read_label_bytes(services, job) == read_label_bytes(services, finished_job)
    stored = [services.storage.read(name) for name in list_stored_files(cluster) if job.id in name]
    texts = [queued_response.model_dump_json(), record.model_dump_json()]
    assert "s3cret" not in "".join([*texts, cluster.worker.log.read_text(), *map(repr, stored)])


@pytest.mark.parametrize(
    ("host", "expected_code"), [("127.0.0.1", "not_a_video"), ("localhost", "source_forbidden")]
)
def test_invalid_source_url_fails_at_first_attempt(services, host, expected_code):
    with serve_http(lambda request: request.send(200, b"<html>Sign in</html>")) as server:
        job = submit_job(services, source_url=f"http://{host}:{server.server_port}/")
        record = wait_until_finished(services.store, job)
    assert (record.error.code, record.execution.retries) == (expected_code, {})


def test_child_equals_fresh_job_and_outlives_deleted_parent(cluster, services, clip, monkeypatch):
    monkeypatch.setattr(reaper, "CLEANUP_RETRY_DELAYS_SECONDS", (0,))
    parent = wait_until_finished(services.store, submit_job(services, clip, quality="fast"))
    blocker = submit_job(services, clip, metadata={"fault": "pause", "step": "analyze-0"})
    wait_until(lambda: services.store.get(blocker.id).execution.leases.get("analyze-0"))
    child = submit_job(services, parent_job_id=parent.id, quality="fast", dilation_pixels=2)
    lifecycle.delete_job(services, parent.id)
    wait_until(lambda: services.store.get_time() > services.store.get(parent.id).cleanup_at)
    services.reaper.reconcile_job(parent.id)
    lifecycle.delete_job(services, blocker.id)

    expected = get_label_bytes(segment(clip, quality="fast", dilation_pixels=2))
    assert read_label_bytes(services, child) == expected
    wait_until(lambda: services.store.get(parent.id) is None)
    assert list_job_files(cluster, parent) == []
    lifecycle.request_export(services, child.id, "matte")
    assert read_output(services, child, "matte")

    grandchild = submit_job(services, parent_job_id=child.id, quality="fast", dilation_pixels=2)
    assert read_label_bytes(services, grandchild) == expected
    lifecycle.delete_job(services, grandchild.id)
    assert services.storage.read(keys.format_source_key(child.id)) == clip.read_bytes()


def test_parent_must_be_succeeded_job_of_same_owner(services, clip, finished_job):
    with pytest.raises(NoSuchJobError):
        submit_job(services, owner="bob", parent_job_id=finished_job.id)
    failed_job = wait_until_finished(services.store, submit_job(services, clip, start=99))
    with pytest.raises(PrimacutError, match="the parent job has not succeeded"):
        submit_job(services, parent_job_id=failed_job.id)


def test_prompt_mask_is_stored_outside_record(cluster, services, clip):
    mask = render_disc_frame(0)[1]
    encoded = base64.b64encode(encode_png(mask)).decode()
    prompts = [{"mask": encoded}]
    job = submit_job(services, clip, method="sam2", quality="fast", prompts=prompts, end=0.01)
    assert encoded not in services.store.redis.get(redis_keys.format_job_key(job.id))
    assert lifecycle.load_options(services.storage, job).prompts[0].mask == encoded
    assert read_label_bytes(services, job)[0] == mask.tobytes()


def test_later_exports_use_their_parameters_and_superseded_objects_are_deleted(
    cluster, services, finished_job
):
    job = finished_job
    for file_id, color in ("first", (200, 0, 0)), ("second", (0, 0, 200)):
        background = store_background(services, job, file_id, color)
        lifecycle.request_export(services, job.id, "composite", background_file=background)
        assert read_corner_color(services, job) == pytest.approx(color, abs=8)
    lifecycle.request_export(services, job.id, "coco", class_name="disc")
    assert json.loads(read_output(services, job, "coco"))["categories"][0]["name"] == "disc"
    wait_until(lambda: services.store.get(job.id).cleanup_at is None)
    names = list_job_files(cluster, job)
    assert [name for name in names if "background" in name] == ["/backgrounds/second/file"]
    assert sum("composite" in name for name in names) == 1
    assert not [name for name in names if name.startswith("/work/")]


def test_preview_does_not_wait_for_running_step(services, clip, finished_job, monkeypatch):
    monkeypatch.setattr(previews, "PREVIEW_TIMEOUT_SECONDS", 300)
    store = services.store
    blocker = submit_job(
        services, clip, quality="fast", metadata={"fault": "pause", "step": "segment-0"}
    )
    wait_until_segmenting(store, blocker, chunk_index=0)
    job_count = len(store.list_records("local", None, None, 100))
    # The process that served this job's previous preview no longer exists.
    store.redis.set(redis_keys.format_preview_affinity_key(finished_job.id), "terminated")
    prompt = Prompt(label=2, box=(108, 52, 136, 136))
    labels = decode_mask(previews.request_preview(services, finished_job, 2, [prompt]))
    expected = render_disc_frame(2)[1]
    assert ((labels == 2) & expected).sum() / ((labels == 2) | expected).sum() > 0.9
    with pytest.raises(PrimacutError, match="99 is outside the job's range"):
        previews.request_preview(services, finished_job, 99, [prompt])
    assert store.get(blocker.id).status == "running"
    assert len(store.list_records("local", None, None, 100)) == job_count
    assert store.redis.keys("primacut:preview:re*") == []
    lifecycle.delete_job(services, blocker.id)


@pytest.mark.parametrize(("member_count", "start_offset"), [(3, 0), (66_000, 0), (3, 2**32 - 50)])
def test_archive_opens_in_zipfile_beyond_zip64_limits(tmp_path, member_count, start_offset):
    offsets_file = io.BytesIO()
    with (tmp_path / "masks.zip").open("w+b") as file:
        file.seek(start_offset)  # A sparse file.
        with create_archive(file, offsets_file) as writer:
            for index in range(member_count):
                writer.write_member(f"masks/{index}.png", [b"mask ", b"%d" % index])
        last_index = member_count - 1
        with ZipFile(file) as archive:
            assert len(archive.namelist()) == member_count
            assert archive.read("masks/0.png") == b"mask 0"
            assert archive.read(f"masks/{last_index}.png") == b"mask %d" % last_index
        assert list(read_member_blocks(file, offsets_file, last_index)) == [b"mask %d" % last_index]
