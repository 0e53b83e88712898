"""Claims steps, runs them, and commits the transition that each one's outcome calls for."""

import multiprocessing
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from primacut_core.errors import PrimacutError, UnavailableError, WorkerError
from primacut_core.jobs import step_transitions
from primacut_core.jobs.backup import save_snapshot
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.services import Services
from primacut_core.jobs.step_transitions import Claim, LeaseLostError, StepResult
from primacut_core.jobs.store import NoSuchJobError
from primacut_core.jobs.workers import WorkerInfo
from primacut_core.schemas.job import Failure
from primacut_core.stages import ARCHIVE, DOWNLOAD, EXPORT
from primacut_core.storage.base import MissingObjectError, StorageFullError, StorageUnavailableError
from primacut_core.storage.local import DISK_FULL_ERRNOS
from primacut_worker.tasks.health import find_scratch_problem
from primacut_worker.tasks.heartbeat import Heartbeat, ShutdownRequestedError
from primacut_worker.tasks.steps import StepExecutor

logger = structlog.get_logger()

type Transition = Callable[[JobRecord, float], object]

COMMIT_RETRY_DELAY_SECONDS = 0.5
# These can take minutes without running a model. They never occupy all processes of a worker.
HOST_BOUND_STAGES = (DOWNLOAD, EXPORT)


class SharedState:
    """Flags that a worker's processes share. Lock-free, so a signal handler may set them."""

    def __init__(self, process_count: int) -> None:
        self._is_stopping = multiprocessing.RawValue("b", False)
        self._is_host_bound = multiprocessing.RawArray("b", process_count)

    def request_stop(self) -> None:
        self._is_stopping.value = True

    def is_stopping(self) -> bool:
        return bool(self._is_stopping.value)

    def set_host_bound(self, process_index: int, value: bool) -> None:
        self._is_host_bound[process_index] = value

    def is_last_process_reserved(self) -> bool:
        return 0 < sum(self._is_host_bound) >= len(self._is_host_bound) - 1


@dataclass
class StepRunner:
    services: Services
    executor: StepExecutor
    worker: WorkerInfo
    shared_state: SharedState
    process_index: int
    device_problem: str | None

    _logged_problem: str | None = None
    _must_restart: bool = False

    def can_claim(self) -> bool:
        problem = self.device_problem or find_scratch_problem()
        if problem and problem != self._logged_problem:
            logger.error("worker is unhealthy and claims no steps", cause=problem)
        self._logged_problem = problem
        return not (problem or self.shared_state.is_stopping())

    def run_pending_steps(self) -> None:
        try:
            while claimed := self._claim_step():
                self._run_step(*claimed)
        finally:
            self.executor.release_job()

    def _claim_step(self) -> tuple[JobRecord, Claim] | None:
        excluded_stages = HOST_BOUND_STAGES if self.shared_state.is_last_process_reserved() else ()
        with suppress(UnavailableError):
            if self.can_claim():
                return self.services.scheduler.claim_next_step(self.worker, excluded_stages)
        return None

    def _run_step(self, record: JobRecord, claim: Claim) -> None:
        self.shared_state.set_host_bound(self.process_index, claim.step.stage in HOST_BOUND_STAGES)
        self.services.scheduler.notify_workers()  # Other steps may be pending too.
        with structlog.contextvars.bound_contextvars(job=record.id, step=str(claim.step)):
            try:
                with Heartbeat(self.services.store, claim, self.shared_state.is_stopping) as beat:
                    self._commit_transition(claim, self._attempt_step(record, claim, beat), beat)
            except LeaseLostError, NoSuchJobError:
                logger.info("lease lost")
            finally:
                self.shared_state.set_host_bound(self.process_index, False)
        if self._must_restart:
            os._exit(1)  # Celery starts a replacement, with a new CUDA context.

    def _attempt_step(self, record: JobRecord, claim: Claim, heartbeat: Heartbeat) -> Transition:
        start_time = time.monotonic()
        try:
            result = self.executor.run_step(record, claim, heartbeat)
            self._save_snapshot_if_finishing(claim, result)
        except Exception as error:
            self.executor.release_job()
            if isinstance(error, LeaseLostError):
                raise
            return self._select_error_transition(claim, error)
        seconds = round(time.monotonic() - start_time, 3)
        logger.info("step done", seconds=seconds, frames=result.frame_count)
        return partial(
            step_transitions.complete_step,
            settings=self.services.settings,
            claim=claim,
            result=result,
        )

    def _select_error_transition(self, claim: Claim, error: Exception) -> Transition:
        """Only an error in the job's own input fails it at the first attempt."""
        settings = self.services.settings
        if isinstance(error, ShutdownRequestedError):
            logger.info("lease released")
            return lambda record, _: step_transitions.release_lease(record, claim)
        if isinstance(error, UnavailableError):
            logger.warning("step requeued", cause=error.detail)
            if isinstance(error, StorageUnavailableError) and self._is_storage_reachable():
                requeue = step_transitions.requeue_after_storage_error
                return partial(requeue, settings=settings, claim=claim, cause=error.detail)
            return partial(step_transitions.requeue_after_outage, claim=claim)
        if isinstance(error.__cause__, MissingObjectError):  # An artifact, as after a DELETE.
            error = error.__cause__
        if getattr(error, "errno", None) in DISK_FULL_ERRNOS:
            if problem := find_scratch_problem():  # Still full without this step's files.
                logger.warning("step requeued", cause=problem)
                return lambda record, _: step_transitions.release_lease(record, claim)
            error = WorkerError("storage_full", "the worker's scratch storage is full (TMPDIR)")
        if isinstance(error, PrimacutError):
            logger.warning("step failed", cause=error.detail)
        else:
            logger.error("step failed; restarting the process", exc_info=error)
            self._must_restart = True
            error = WorkerError("internal_error", f"{type(error).__name__}; see the worker's log")
        is_retryable = isinstance(error, WorkerError | MissingObjectError | StorageFullError)
        return partial(
            step_transitions.retry_after_worker_error
            if is_retryable
            else step_transitions.fail_step,
            settings=settings,
            claim=claim,
            failure=Failure(code=error.code, detail=error.detail),
        )

    def _save_snapshot_if_finishing(self, claim: Claim, result: StepResult) -> None:
        """The snapshot precedes the commit, so a job that was seen to succeed can be restored."""
        store = self.services.store
        if claim.step.stage in (ARCHIVE, EXPORT) and (record := store.get(claim.job_id)):
            step_transitions.complete_step(record, store.get_time(), store.settings, claim, result)
            if record.status == "succeeded":
                save_snapshot(self.services.storage, record)

    def _commit_transition(
        self, claim: Claim, transition: Transition, heartbeat: Heartbeat
    ) -> None:
        while True:
            try:
                record, _ = self.services.store.update(claim.job_id, transition)
            except UnavailableError:
                if self.shared_state.is_stopping():
                    return
                with suppress(ShutdownRequestedError):
                    heartbeat.record_progress()  # Waiting for Redis is not a hang.
                time.sleep(COMMIT_RETRY_DELAY_SECONDS)
            else:
                if record.is_terminal:
                    logger.info("job ended", status=record.status)
                return

    def _is_storage_reachable(self) -> bool:
        try:
            self.services.storage.check()
        except PrimacutError:
            return False
        return True
