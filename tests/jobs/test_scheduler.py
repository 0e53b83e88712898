"""Scheduling and the record store, on a real Redis."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from primacut_core.errors import PrimacutError
from primacut_core.jobs import lifecycle, reaper, redis_keys, step_transitions
from primacut_core.jobs.metrics import read_metrics
from primacut_core.jobs.step_transitions import StepResult
from primacut_core.jobs.workers import WorkerInfo
from primacut_core.schemas.job import Failure
from primacut_core.stages import INDEX
from primacut_core.storage.base import StorageUnavailableError
from primacut_worker.tasks.webhooks import deliver_due_webhooks
from tests.support.cluster import wait_until
from tests.support.jobs import submit_job

WORKER = WorkerInfo(name="first", model_hashes={"csnet": "a", "aco": "x"})


@pytest.fixture
def services(cluster):
    return cluster.services()


def add_job(services, owner="ann", **options):
    return submit_job(services, owner=owner, **options).id


def run_steps(services, step_count=99, *, chunk_count=1, worker=WORKER):
    """Complete up to `step_count` steps, and return the job id of each."""
    job_ids = []
    while len(job_ids) < step_count and (claimed := services.scheduler.claim_next_step(worker)):
        _, claim = claimed
        result = StepResult(chunk_count=chunk_count if claim.step.stage == INDEX else None)
        transition = partial(
            step_transitions.complete_step, settings=services.settings, claim=claim, result=result
        )
        services.store.update(claim.job_id, transition)
        job_ids.append(claim.job_id)
    return job_ids


def test_short_jobs_run_in_submission_order(services):
    first, second = add_job(services), add_job(services)
    assert run_steps(services) == [first] * 5 + [second] * 5


def test_long_job_yields_to_short_job(services):
    add_job(services)
    run_steps(services, 3, chunk_count=300)
    assert read_metrics(services.store).pending_step_count == 298
    short = add_job(services)
    assert run_steps(services, 9).count(short) == 5


def test_queue_position_predicts_round_robin_start_order(services):
    job_ids = [add_job(services, owner) for owner in ["ann"] * 5 + ["bob"] * 2 + ["cy"]]
    jobs = services.store.build_job_responses(*services.store.get_records(job_ids))
    positions = {job.id: job.progress.queue_position for job in jobs}
    start_order = dict.fromkeys(run_steps(services))
    assert [positions[job_id] for job_id in start_order] == list(range(1, 9))
    assert positions[job_ids[5]] == 2


def test_job_stays_with_its_model_while_a_worker_has_it(services):
    csnet_job, aco_job = add_job(services), add_job(services, "bob", method="aco")
    services.workers.register_worker(WORKER)
    assert run_steps(services, 2) == [csnet_job, aco_job]
    upgraded = WorkerInfo(name="second", model_hashes={"csnet": "b", "aco": "x"})
    assert run_steps(services, worker=upgraded) == [aco_job] * 4
    services.workers.unregister_worker(WORKER)
    assert run_steps(services, worker=upgraded) == [csnet_job] * 5


def test_worker_skips_any_number_of_jobs_whose_method_it_does_not_offer(services):
    for _ in range(210):
        add_job(services, method="csnet-paper")
    job_id = add_job(services)
    assert run_steps(services, 1) == [job_id]


def test_method_that_server_does_not_offer_is_refused(cluster):
    with pytest.raises(PrimacutError, match="does not offer aco; use csnet, sam2"):
        add_job(cluster.services(methods="CSNet, sam2"), method="aco")


def test_failed_step_goes_to_another_worker_if_there_is_one(services, monkeypatch):
    monkeypatch.setattr(step_transitions, "WORKER_ERROR_RETRY_DELAY_SECONDS", 0)
    job_id, other = add_job(services), WORKER.model_copy(update={"name": "second"})
    _, claim = services.scheduler.claim_next_step(WORKER)
    retry = partial(step_transitions.retry_after_worker_error, settings=services.settings)
    services.store.update(job_id, partial(retry, claim=claim, failure=Failure(code="x", detail="")))
    services.workers.register_worker(other)
    assert run_steps(services, 1) == []
    services.workers.unregister_worker(other)
    assert run_steps(services, 1) == [job_id]


def test_heartbeat_extends_lease_without_writing_record(services):
    job_id, store = add_job(services), services.store
    record, claim = services.scheduler.claim_next_step(WORKER)
    stored_text = store.redis.get(redis_keys.format_job_key(job_id))
    assert store.renew_lease(job_id, claim.token, 7)
    lease = store.get(job_id).execution.leases["index"]
    assert lease.frame_count == 7
    assert lease.expires_at > record.execution.leases["index"].expires_at
    assert store.redis.get(redis_keys.format_job_key(job_id)) == stored_text
    lifecycle.cancel_job(services, job_id)
    assert not store.renew_lease(job_id, claim.token, 8)
    assert store.redis.keys("primacut:heartbeat:*") == []


def test_concurrent_uploads_respect_open_job_limit_and_idempotency_key(cluster):
    store = cluster.services(max_open_jobs=10).store

    def try_create(key_digest):
        try:
            return store.create("ann", key_digest)[1]
        except PrimacutError:
            return False

    with ThreadPoolExecutor(20) as executor:
        assert sum(executor.map(try_create, ["same"] * 20)) == 1
        assert sum(executor.map(try_create, [None] * 40)) == 9


@pytest.mark.parametrize("text", ["{", '{"format_version": 1}', '{"format_version": 99}'])
def test_unreadable_record_stops_no_loop(services, monkeypatch, text):
    monkeypatch.setattr(reaper, "GRACE_PERIOD_SECONDS", 0)
    oldest, unreadable, newest = (add_job(services) for _ in range(3))
    store = services.store
    store.redis.set(redis_keys.format_job_key(unreadable), text)
    for index_key in (redis_keys.DUE, redis_keys.WEBHOOKS):
        store.redis.zadd(index_key, {unreadable: 0})
    assert [record.id for record in store.list_records("ann", None, None, 2)] == [newest, oldest]
    assert run_steps(services) == [oldest] * 5 + [newest] * 5
    deliver_due_webhooks(store)
    services.reaper.reap_expired_jobs()
    assert store.get(newest).cleanup_at is None
    assert store.redis.get(redis_keys.format_job_key(unreadable)) == text


def test_job_with_unknown_option_is_left_to_newer_worker(services):
    job_id, redis = add_job(services), services.store.redis
    key = redis_keys.format_job_key(job_id)
    record = json.loads(redis.get(key)) | {"later_field": 1}
    record["options"]["later_option"] = 2
    redis.set(key, json.dumps(record))
    assert run_steps(services) == []
    lifecycle.cancel_job(services, job_id)
    record = json.loads(redis.get(key))
    assert (record["later_field"], record["options"]["later_option"]) == (1, 2)


def test_repeatedly_failing_cleanup_shows_in_metric_until_it_succeeds(cluster, monkeypatch):
    def refuse_delete(_):
        raise StorageUnavailableError("AccessDenied")

    def count_failing_cleanups():
        services.reaper.reconcile_job(job_id)
        return read_metrics(services.store).failing_cleanup_count

    monkeypatch.setattr(reaper, "CLEANUP_RETRY_DELAYS_SECONDS", (0,))
    services = cluster.services(lease_seconds=1)
    job_id = add_job(services)
    with monkeypatch.context() as patch:
        patch.setattr(services.storage, "delete", refuse_delete)
        lifecycle.delete_job(services, job_id)
        wait_until(count_failing_cleanups)
    assert count_failing_cleanups() == 0
    assert services.store.get(job_id) is None
