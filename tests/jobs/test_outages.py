"""An accepted job ends exactly once, whatever happens to Redis, S3 or the API."""

import httpx
import pytest

from primacut import Client
from primacut_core.jobs import keys, lifecycle, reaper, redis_keys
from primacut_core.jobs.backup import restore
from tests.support.cluster import wait_until
from tests.support.jobs import (
    get_label_bytes,
    list_stored_files,
    post_job,
    read_label_bytes,
    read_output,
    start_upload,
    submit_job,
    wait_until_finished,
    wait_until_segmenting,
)


def test_outages_give_503_and_accepted_jobs_finish_afterward(
    cluster, clip, long_clip, expected_long_clip_labels
):
    cluster.start_s3()
    cluster.start_api()
    worker, client = cluster.start_worker(is_faulty=True), Client(cluster.url)
    metadata = {"fault": "pause", "step": "segment-1"}
    running_job = client.submit(long_clip, quality="fast", metadata=metadata)
    wait_until_segmenting(cluster.services().store, running_job)
    queued_job = client.submit(clip, quality="fast")

    def assert_api_is_unavailable(code):
        for response in post_job(cluster.url, clip), httpx.get(f"{cluster.url}/readyz", timeout=60):
            assert (response.status_code, response.json()["code"]) == (503, code)
            assert response.headers["retry-after"] == "2"

    cluster.redis.kill()
    assert_api_is_unavailable("redis_unavailable")
    wait_until(lambda: "Redis is unavailable" in worker.log.read_text())
    cluster.redis.start()
    cluster.wait_until_ready()

    cluster.s3.kill()
    (cluster.directory / "resume").touch()
    assert_api_is_unavailable("storage_unavailable")
    wait_until(lambda: "step requeued" in worker.log.read_text())
    cluster.s3.start()

    assert get_label_bytes(client.masks(running_job)) == expected_long_clip_labels
    assert len(list(client.masks(queued_job))) == 6
    assert len(list(client.jobs())) == 2


def test_reaper_deletes_uploads_of_killed_api(cluster, monkeypatch):
    monkeypatch.setattr(reaper, "GRACE_PERIOD_SECONDS", 0)
    api, services = cluster.start_api(lease_seconds=4), cluster.services(lease_seconds=1)
    with start_upload(cluster.url, bytes(3_000_000)):
        wait_until(lambda: list_stored_files(cluster))
        api.kill()
    # The state after a crash between storing the whole video and queuing its job.
    record, _ = services.store.create("local", None)
    services.storage.put(keys.format_source_key(record.id), b"video")

    def reap_and_list_records():
        services.reaper.reap_expired_jobs()
        return services.store.redis.keys(redis_keys.format_job_key("*"))

    wait_until(lambda: not reap_and_list_records())
    assert list_stored_files(cluster) == []


def test_job_survives_lost_wake_up_and_emptied_redis_until_retention_ends(cluster, clip):
    services = cluster.services()
    store = services.store
    services.scheduler.notify_workers = lambda: None  # As if the API died before it could.
    job = submit_job(services, clip, quality="fast", formats="coco")
    first_worker = cluster.start_worker()
    labels = read_label_bytes(services, job)
    wait_until(lambda: store.get(job.id).cleanup_at is None)
    record, stored_files = store.get(job.id), list_stored_files(cluster)

    first_worker.kill()
    store.redis.flushall()
    cluster.start_worker(retention_seconds=3, lease_seconds=4)
    expiring_job = wait_until_finished(store, submit_job(services, clip, quality="fast", end=0.05))
    assert expiring_job.expires_at - expiring_job.finished_at == pytest.approx(3)
    wait_until(lambda: store.get(expiring_job.id) is None)
    assert list_stored_files(cluster) == stored_files

    assert list(restore(store, services.storage)) == [(job.id, "restored")]
    assert list(restore(store, services.storage)) == [(job.id, "known")]
    assert store.build_job_responses(store.get(job.id)) == store.build_job_responses(record)
    assert read_label_bytes(services, job) == labels
    lifecycle.request_export(services, job.id, "cvat")
    assert read_output(services, job, "cvat").startswith(b"PK")
