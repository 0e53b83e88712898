"""The record's state machine, without Redis."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from primacut_core.errors import PrimacutError
from primacut_core.jobs import keys, step_transitions, transitions
from primacut_core.jobs.record import BackgroundFile, JobRecord
from primacut_core.jobs.step_transitions import LeaseLostError, StepResult
from primacut_core.schemas.job import Failure
from primacut_core.schemas.options import parse_options
from primacut_core.settings import Settings
from primacut_core.stages import INDEX, Step

SETTINGS = Settings()
FAILURE = Failure(code="broken", detail="injected failure")


def create_record(**options):
    record = JobRecord(id="1", owner="ann", created_at=1)
    options = parse_options({"formats": "coco,webm", **options})
    submission = transitions.Submission(options=options, request_digest="")
    transitions.accept_job(record, 1, SETTINGS, submission)
    return record


def claim_step(record, now=1, model_hash="a"):
    if not record.execution.pending_steps:
        return None
    step = Step.from_name(record.execution.pending_steps[0])
    return step_transitions.claim_step(
        record, now, SETTINGS, step, worker_name="w", model_hash=model_hash
    )


def complete_step(record, claim, now=1, chunk_count=3):
    result = StepResult(chunk_count=chunk_count if claim.step.stage == INDEX else None)
    step_transitions.complete_step(record, now, SETTINGS, claim, result)


def run_steps(record, now=1, model_hash="a", *, until=None, chunk_count=3):
    """Complete steps until none is pending or `until` is next, and return their names."""
    names = []
    while record.execution.pending_steps[:1] not in ([], [until]):
        claim = claim_step(record, now, model_hash)
        complete_step(record, claim, now, chunk_count)
        names.append(str(claim.step))
    return names


def test_steps_follow_stage_table():
    record = create_record()
    assert " ".join(run_steps(record)) == (
        "index analyze-0 analyze-1 analyze-2 track segment-0 segment-1 segment-2 archive "
        "export-coco export-webm"
    )
    assert record.status == "succeeded"


@pytest.mark.parametrize("ending", ["download", "cancel"])
def test_source_url_credentials_leave_record_once_unneeded(ending):
    record = create_record(source_url="https://ann:pass@videos.test/a.mp4?signature=1")
    if ending == "download":
        assert run_steps(record, until="index") == ["download"]
    else:
        transitions.cancel_job(record, 1, SETTINGS)
    assert record.options.source_url == "https://videos.test/a.mp4"


def test_record_size_is_independent_of_chunk_count():
    record = create_record()
    assert len(run_steps(record, until="segment-4000", chunk_count=4320)) == 8322
    assert len(record.model_dump_json()) < 2000


ACTIONS = ["claim"] * 7 + ["complete"] * 7 + ["expire", "release", "retry", "upgrade", "end"]


@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 99)), min_size=30, max_size=80))
def test_job_ends_exactly_once_under_any_interleaving(actions):
    record, now, model_hash, claims, endings = create_record(), 1, "a", [], set()
    artifact_keys = []
    for action, number in actions:
        claim = claims[-1 - number % min(len(claims), 3)] if claims else None
        with suppress(LeaseLostError, PrimacutError):
            if action == "claim":
                if claim := claim_step(record, now, model_hash):
                    claims.append(claim)
                    artifact_keys.append(keys.format_artifact_key(record, claim.step, "name"))
            elif action == "expire":
                now += SETTINGS.lease_seconds
                step_transitions.expire_leases(record, now, SETTINGS)
            elif action == "upgrade":
                model_hash += "+"
            elif action == "end" and number < 20:
                transitions.cancel_job(record, now, SETTINGS)
            elif claim and action == "end" and number < 40:
                step_transitions.fail_step(record, now, SETTINGS, claim, FAILURE)
            elif claim and action == "complete":
                complete_step(record, claim, now)
            elif claim and action == "release":
                step_transitions.release_lease(record, claim)
            elif claim and action == "retry":
                step_transitions.requeue_after_storage_error(record, now, SETTINGS, claim, "")
        assert record.is_terminal != record.execution.has_steps
        endings |= {(record.status, record.finished_at)} if record.is_terminal else set()
    step_transitions.expire_leases(record, now + 1000, SETTINGS)
    run_steps(record, now + 1000, model_hash)
    assert record.is_terminal
    assert endings <= {(record.status, record.finished_at)}
    assert record.status != "succeeded" or record.outputs["masks"].token
    assert len(set(artifact_keys)) == len(artifact_keys)


def test_model_change_restarts_job_and_fences_previous_run():
    record = create_record()
    run_steps(record, until="segment-1")
    stale_claim = claim_step(record)
    assert run_steps(record, model_hash="b")[0] == "index"
    with pytest.raises(LeaseLostError):
        complete_step(record, stale_claim)


def test_failed_export_keeps_masks_and_can_be_requested_again():
    record = create_record()
    run_steps(record, until="export-coco")
    step_transitions.fail_step(record, 1, SETTINGS, claim_step(record), FAILURE)
    run_steps(record)
    assert (record.status, record.outputs["coco"].error) == ("succeeded", FAILURE)
    transitions.request_export(record, 2, "coco")
    assert run_steps(record, model_hash="b") == ["export-coco"]


def test_export_repeats_only_if_its_parameters_change():
    record = create_record()
    run_steps(record)

    def is_repeated(format_name, **parameters):
        transitions.request_export(record, 2, format_name, **parameters)
        return bool(run_steps(record))

    first, duplicate = (BackgroundFile(id=id_, name="a.png", sha256="0") for id_ in "12")
    assert not is_repeated("webm", background="#ff0000", class_name="dog")
    assert is_repeated("coco", class_name="dog")
    assert not is_repeated("coco")
    assert is_repeated("composite", background_file=first)
    assert not is_repeated("composite", background_file=duplicate)
    assert record.unused_background_ids == ["2"]
    assert is_repeated("composite", background="blur")
    assert record.unused_background_ids == ["2", "1"]
    transitions.request_export(record, 2, "composite", background="#ff0000")
    with pytest.raises(PrimacutError, match="other parameters is queued"):
        transitions.request_export(record, 2, "composite", background="#0000ff")


def test_storage_errors_are_counted_per_step():
    record = create_record()
    run_steps(record, until="analyze-0", chunk_count=30)
    for claim in [claim_step(record) for _ in range(30)]:
        step_transitions.requeue_after_storage_error(record, 1, SETTINGS, claim, "SlowDown")
    run_steps(record)
    assert record.status == "succeeded"


def test_repeated_storage_errors_back_off_and_then_fail():
    record, delays = create_record(), []
    while claim := claim_step(record):
        step_transitions.requeue_after_storage_error(record, 1, SETTINGS, claim, "SlowDown")
        delays.append(record.execution.scheduled_at - 1)
    assert delays[:4] == [0.5, 1, 2, 4]
    assert record.error.detail == "step index failed after 10 storage errors; last error: SlowDown"


def test_outage_never_fails_job():
    record = create_record()
    for _ in range(100):
        step_transitions.requeue_after_outage(record, 1, claim_step(record))
    assert record.status == "running"
