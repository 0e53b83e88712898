"""What a release stored must open in every later one. Add fixtures for each format version."""

import io
import json
import shutil
from pathlib import Path

import av
import httpx
import pytest

from primacut import Client
from primacut_core.jobs import keys, redis_keys
from primacut_core.jobs.backup import restore
from primacut_core.jobs.metrics import read_metrics
from primacut_core.jobs.record import JobRecord
from primacut_core.schemas.manifest import Manifest
from tests.support.cluster import LocalCluster, wait_until
from tests.support.jobs import list_stored_files, read_label_bytes

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("formats")) as cluster:
        cluster.start_redis()
        cluster.start_api()
        cluster.start_worker()
        yield cluster


@pytest.mark.parametrize(
    ("model", "name"),
    [(Manifest, "manifest-v1"), (Manifest, "manifest-v2"), (JobRecord, "record-v2")],
)
def test_no_stored_field_is_dropped(model, name):
    stored = json.loads((FIXTURES / f"{name}.json").read_text())
    assert model.model_validate(stored).model_dump(mode="json", exclude_unset=True) == stored


def test_version_2_record_has_no_renamed_or_removed_field():
    JobRecord.model_validate_json((FIXTURES / "record-v2.json").read_text(), extra="forbid")


def test_version_1_record_is_migrated():
    stored = json.loads((FIXTURES / "record-v1.json").read_text())
    stored |= {"tidy_at": 5.0, "webhook": {"due": 6.0, "tries": 2}}
    stored["work"] |= {"waiting": ["cut-3", "export-coco"], "frames_surveyed": 9, "frames_cut": 4}
    record = JobRecord.model_validate(stored, extra="forbid")
    execution = record.execution
    assert (record.format_version, record.cleanup_at) == (2, 5)
    assert (record.webhook.next_attempt_at, record.webhook.attempt_count) == (6, 2)
    assert execution.pending_steps == ["segment-3", "export-coco"]
    assert execution.leases["analyze-0"].expires_at == stored["work"]["leases"]["survey-0"]["until"]
    assert execution.frame_counts == {"analyze": 9, "segment": 4}
    assert execution.scheduled_at == stored["work"]["turn_at"]


@pytest.mark.parametrize("version", [1, 2])
def test_finished_job_downloads_exports_and_has_children(cluster, version):
    directory = FIXTURES / f"storage-v{version}"
    (job_id,) = (path.name for path in (directory / "jobs").iterdir())
    shutil.copytree(directory, cluster.directory / "storage", dirs_exist_ok=True)
    services, client = cluster.services(), Client(cluster.url)
    assert (job_id, "restored") in list(restore(services.store, services.storage))
    assert [mask.index for mask in client.masks(job_id)] == [1, 2]
    assert httpx.get(f"{cluster.url}/jobs/{job_id}/masks/2.png").content.startswith(b"\x89PNG")
    client.download(job_id, file := io.BytesIO(), "matte")
    with av.open(io.BytesIO(file.getvalue())) as container:
        assert len(list(container.decode(video=0))) == 2
    child = client.submit(parent_job_id=job_id, quality="fast", formats=None)
    assert [mask.index for mask in client.masks(child)] == [1, 2]


def test_job_that_was_running_under_version_1_finishes(cluster):
    services, job_id = cluster.services(), "0" * 32
    stored = json.loads((FIXTURES / "record-v1.json").read_text()) | {"id": job_id}
    stored["work"]["leases"]["survey-0"]["until"] = 1
    (source_path,) = FIXTURES.glob("storage-v1/jobs/*/source")
    services.storage.put(keys.format_source_key(job_id), source_path.read_bytes())
    services.storage.put(f"jobs/{job_id}/work/layout.1", b"version 1 layout")
    # The keys as version 1 wrote them.
    redis = services.store.redis
    redis.set(f"primacut:job:{job_id}", json.dumps(stored))
    redis.zadd("primacut:owners", {"local": 0})
    for name in ("list:running:local", "list:all:local", "status:running", "due"):
        redis.zadd(f"primacut:{name}", {job_id: int(name == "due")})

    assert len(read_label_bytes(services, services.store.get(job_id))) == 2
    wait_until(lambda: redis.zscore(redis_keys.DUE, job_id) is None)
    assert not [name for name in list_stored_files(cluster) if f"{job_id}/work/" in name]
    metrics = read_metrics(services.store)
    assert (metrics.running_job_count, metrics.pending_step_count) == (0, 0)
