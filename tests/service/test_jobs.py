import json
import subprocess
from datetime import datetime

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from primacut import ServerError
from primacut_core.jobs import keys
from primacut_core.storage.base import MissingObjectError
from tests.support.api import get_problem
from tests.support.cluster import wait_until
from tests.support.jobs import post_job


def test_events_follow_job_from_queued_to_succeeded(service, long_clip):
    response = post_job(service.url, long_clip, quality=" FAST ", start="")
    job, url = response.json(), service.url + response.headers["location"]
    assert (response.status_code, job["status"]) == (202, "queued")
    assert (job["options"]["quality"], job["video"]["width"]) == ("fast", 192)
    assert get_problem(httpx.get(f"{url}/masks")) == (409, "not_ready")

    with httpx.stream("GET", f"{url}/events", timeout=120) as stream:
        events = [json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]
    frame_counts = [event["progress"]["frames_done"] for event in events]
    assert frame_counts == sorted(frame_counts)
    assert len(set(frame_counts)) > 2
    final = events[-1]
    assert (final["status"], frame_counts[-1], final["expires_at"]) == ("succeeded", 420, None)
    assert datetime.fromisoformat(final["finished_at"]) > datetime.fromisoformat(job["created_at"])
    assert final["summary"]["frame_count"] == 420
    assert final["summary"]["empty_frame_count"] >= 390


def test_truncated_video_fails_unless_allowed(client, tmp_path):
    path = tmp_path / "v.mkv"
    source = ["-f", "lavfi", "-i", "testsrc=s=96x64:r=4:d=3"]
    subprocess.run(["ffmpeg", "-v", "error", *source, "-c:v", "mjpeg", path], check=True)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ServerError, match=r"\d\.\d\d s") as raised:
        client.wait(client.submit(path, quality="fast"))
    assert raised.value.code == "damaged_video"
    job = client.wait(client.submit(path, quality="fast", allow_truncated=True))
    assert "truncated" in [warning.code for warning in job.warnings]
    assert 0 < job.summary.frame_count < 12


def test_cancel_is_idempotent_and_frees_worker(client, clip, long_clip):
    job = client.submit(long_clip, quality="best")
    wait_until(lambda: client.get(job).status == "running")
    assert client.cancel(job).status == client.cancel(job).status == "cancelled"
    with pytest.raises(ServerError, match="cancelled"):
        client.wait(job)
    client.wait(client.submit(clip, end=0.01, quality="fast"))
    assert client.get(job).progress.frames_done < 420


def test_delete_removes_job_and_its_objects(service, client, clip):
    job = client.wait(client.submit(clip, end=0.01, quality="fast"))
    url, storage = f"{service.url}/jobs/{job.id}", service.services().storage
    assert get_problem(httpx.post(f"{url}/cancel")) == (409, "already_ended")
    assert storage.get_size(keys.format_source_key(job.id))
    client.delete(job)
    assert get_problem(httpx.get(url)) == (404, "not_found")
    assert job.id not in [listed.id for listed in client.jobs()]
    with pytest.raises(MissingObjectError):
        storage.get_size(keys.format_source_key(job.id))


def test_metrics_count_frames_and_jobs(service, client, clip):
    def read_metrics():
        families = text_string_to_metric_families(httpx.get(f"{service.url}/metrics").text)
        return {sample.name: sample.value for family in families for sample in family.samples}

    wait_until(lambda: not any(client.jobs(["queued", "running"])))
    before = read_metrics()
    client.wait(client.submit(clip, quality="fast"))
    after = read_metrics()
    assert after["primacut_frames_total"] - before["primacut_frames_total"] == 6
    assert after["primacut_job_seconds_count"] - before["primacut_job_seconds_count"] == 1
    assert (after["primacut_workers"], after["primacut_steps_waiting"]) == (1, 0)
    assert after["primacut_cleanups_failing"] == 0
