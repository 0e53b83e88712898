"""An accepted job ends exactly once, whatever happens to its workers."""

import signal

import pytest

from primacut_core.jobs import lifecycle
from primacut_core.jobs.broker import create_celery_app, send_wake_up
from primacut_core.settings import Settings
from primacut_worker.tasks.health import find_device_problem
from primacut_worker.tasks.process import resolve_parallelism
from tests.support.cluster import find_program, wait_until
from tests.support.jobs import (
    list_completed_steps,
    list_stored_files,
    read_label_bytes,
    read_output,
    submit_job,
    wait_until_finished,
    wait_until_segmenting,
)


@pytest.fixture
def services(cluster):
    return cluster.services(lease_seconds=1)


def submit_faulty_job(services, path, fault, step, **options):
    metadata = {"fault": fault, "step": step}
    return submit_job(services, path, quality="fast", metadata=metadata, **options)


def wait_until_step_has_frames(services, job, step):
    def get_frame_count():
        lease = services.store.get(job.id).execution.leases.get(step)
        return lease and lease.frame_count

    wait_until(get_frame_count)


def test_frozen_worker_is_replaced_at_its_chunk_and_writes_nothing_more(
    cluster, services, long_clip, expected_long_clip_labels
):
    store, frozen = services.store, cluster.start_worker(is_faulty=True, lease_seconds=5)
    job = submit_faulty_job(services, long_clip, "pause", "segment-1")
    wait_until_segmenting(store, job)
    frozen.signal(signal.SIGSTOP)
    replacement = cluster.start_worker()
    assert read_label_bytes(services, job) == expected_long_clip_labels
    assert list_completed_steps(replacement, job) == ["segment-1", "archive"]
    wait_until(lambda: store.get(job.id).cleanup_at is None)
    state = store.get(job.id), list_stored_files(cluster)
    (cluster.directory / "resume").touch()
    frozen.signal(signal.SIGCONT)
    wait_until(lambda: "lease lost" in frozen.log.read_text())
    assert (store.get(job.id), list_stored_files(cluster)) == state


@pytest.mark.parametrize("is_group_signal", [False, True], ids=["docker", "systemd"])
def test_sigterm_releases_lease_without_counting_an_attempt(
    cluster, services, clip, is_group_signal
):
    worker = cluster.start_worker(is_faulty=True)
    job = submit_faulty_job(services, clip, "pause", "analyze-0")
    wait_until_step_has_frames(services, job, "analyze-0")
    (worker.signal if is_group_signal else worker.popen.send_signal)(signal.SIGTERM)
    assert worker.popen.wait(60) == 0
    execution = services.store.get(job.id).execution
    assert execution.pending_steps == ["analyze-0"]
    assert execution.retries["analyze-0"].failure_count == 0
    assert services.workers.list_workers() == []


def test_worker_recovers_from_crash_and_from_cancelled_step_that_hangs(cluster, services, clip):
    worker = cluster.start_worker(is_faulty=True, lease_seconds=5, max_attempts=2)
    crashing_job = submit_faulty_job(services, clip, "kill", "export-coco", formats="coco")
    error = wait_until_finished(services.store, crashing_job).outputs["coco"].error
    assert error.code == "worker_lost"
    assert "each of 2 attempts" in error.detail

    hanging_job = submit_faulty_job(services, clip, "hang", "analyze-0")
    wait_until_step_has_frames(services, hanging_job, "analyze-0")
    lifecycle.cancel_job(services, hanging_job.id)
    lifecycle.request_export(services, crashing_job.id, "davis")
    assert read_output(services, crashing_job, "davis").startswith(b"PK")
    assert "step hangs" in worker.log.read_text()


def test_killed_export_leaves_no_scratch_files(cluster, services, clip):
    worker = cluster.start_worker(is_faulty=True)
    job = submit_faulty_job(services, clip, "pause", "export-prores", formats="prores")
    wait_until_step_has_frames(services, job, "export-prores")
    worker.kill()
    assert list(cluster.directory.glob("primacut-step-*/*"))
    lifecycle.delete_job(services, job.id)
    cluster.start_worker()
    wait_until(lambda: not list(cluster.directory.glob("primacut-*")))
    assert list_stored_files(cluster) == []


def test_device_error_restarts_process_and_step_is_retried_elsewhere(cluster, services, clip):
    faulty = cluster.start_worker(is_faulty=True, max_attempts=10)
    job = submit_faulty_job(services, clip, "raise", "analyze-0")
    wait_until(lambda: faulty.log.read_text().count("worker ready") > 1)
    healthy = cluster.start_worker()
    assert len(read_label_bytes(services, job)) == 6
    assert "analyze-0" in list_completed_steps(healthy, job)


def test_worker_with_full_scratch_disk_neither_claims_nor_registers(cluster, services, clip):
    cluster.environment["MIN_SCRATCH_BYTES"] = str(2**60)
    job = submit_job(services, clip)
    worker = cluster.start_worker(is_faulty=True, alive_file=cluster.directory / "alive")
    wait_until(lambda: "TMPDIR has less than" in worker.log.read_text())
    # Each reaper pass sends a wake-up; wait until the worker has consumed several.
    wait_until(lambda: services.store.redis.info("commandstats")["cmdstat_lpush"]["calls"] > 3)
    assert services.store.get(job.id).status == "queued"
    assert services.workers.list_workers() == []
    assert not (cluster.directory / "alive").exists()


def test_device_check_reports_unusable_gpu():
    assert find_device_problem("cpu") is None
    assert "cuda:63" in find_device_problem("cuda:63")


def test_processes_share_steps_and_exports_never_occupy_all(
    cluster, services, clip, long_clip, expected_long_clip_labels
):
    worker = cluster.start_worker(is_faulty=True, worker_processes=2)
    exporting_job = submit_faulty_job(services, clip, "pause", "export-coco", formats="coco,davis")
    wait_until_step_has_frames(services, exporting_job, "export-coco")
    job = submit_job(services, long_clip, quality="fast")
    # Duplicate messages, as after the broker's visibility timeout.
    for _ in range(20):
        send_wake_up(create_celery_app(services.settings))
    assert read_label_bytes(services, job) == expected_long_clip_labels
    assert " ".join(list_completed_steps(worker, job)) == (
        "index analyze-0 analyze-1 track segment-0 segment-1 archive"
    )
    (cluster.directory / "resume").touch()
    wait_until_finished(services.store, exporting_job)
    assert list_completed_steps(worker, exporting_job)[-2:] == ["export-coco", "export-davis"]


@pytest.mark.parametrize(
    ("device", "core_count", "settings", "expected"),
    [
        ("cpu", 64, {}, (1, None)),
        ("cuda", 2, {}, (2, 1)),
        ("cuda:1", 64, {}, (6, 11)),
        ("cuda", 16, {"worker_processes": 3, "threads": 2}, (3, 2)),
    ],
)
def test_process_and_thread_counts_suit_device(device, core_count, settings, expected):
    resolved = resolve_parallelism(Settings(**settings), device, core_count)
    assert (resolved.worker_processes, resolved.threads) == expected


def test_full_disk_fails_export_and_keeps_masks(cluster, services, clip):
    """A file size limit stands in for a full disk: the kernel refuses the write."""
    unlimited_worker = cluster.start_worker()
    job = submit_job(services, clip, quality="fast")
    labels = read_label_bytes(services, job)
    unlimited_worker.kill()
    cluster.start_worker(find_program("prlimit"), "--fsize=30000", max_attempts=2)
    lifecycle.request_export(services, job.id, "prores")
    assert wait_until_finished(services.store, job).outputs["prores"].error.code == "storage_full"
    assert read_label_bytes(services, job) == labels
    assert not [name for name in list_stored_files(cluster) if "prores" in name]
