"""Selects the next step for a worker: round-robin over owners, then in order of `scheduled_at`."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from primacut_core.errors import UnavailableError
from primacut_core.jobs import redis_keys
from primacut_core.jobs.broker import QUEUE_NAME, create_celery_app, send_wake_up
from primacut_core.jobs.connection import translate_redis_errors
from primacut_core.jobs.record import JobRecord
from primacut_core.jobs.step_transitions import Claim, claim_step, depends_on_model
from primacut_core.jobs.store import JobStore, NoSuchJobError, UnreadableRecordError
from primacut_core.jobs.workers import WorkerInfo, WorkerRegistry
from primacut_core.schemas.formats import FORMATS
from primacut_core.stages import EXPORT, STAGES, Stage, Step


class Scheduler:
    def __init__(self, store: JobStore, registry: WorkerRegistry) -> None:
        self._store, self._redis, self._registry = store, store.redis, registry
        self._celery_app = create_celery_app(store.settings)

    def notify_workers(self) -> None:
        """Wake a worker if a step is pending. Never raises: the reaper repeats it every second."""
        with suppress(UnavailableError), translate_redis_errors():
            if not self._redis.llen(QUEUE_NAME) and next(self._iterate_ready_job_ids(), None):
                send_wake_up(self._celery_app)

    @translate_redis_errors()
    def claim_next_step(
        self, worker: WorkerInfo, excluded_stages: Collection[Stage] = ()
    ) -> tuple[JobRecord, Claim] | None:
        """Lease the first step that `worker` can run, of the least recently served owner."""
        live_workers = self._registry.list_workers()

        def try_claim(record: JobRecord, now: float) -> Claim | None:
            steps = [
                each for each in _list_supported_steps(record) if each.stage not in excluded_stages
            ]
            step = _select_step(record, steps, worker, live_workers)
            if step is None or record.execution.scheduled_at > now:
                return None
            model_hash = worker.model_hashes.get(record.options.method)
            settings = self._store.settings
            return claim_step(
                record, now, settings, step, worker_name=worker.name, model_hash=model_hash
            )

        for job_id in self._iterate_ready_job_ids():
            with suppress(NoSuchJobError, UnreadableRecordError):
                record, claim = self._store.update(job_id, try_claim)
                if claim:
                    return record, claim
        return None

    def _iterate_ready_job_ids(self) -> Iterator[str]:
        now = self._store.get_time()
        for owner in self._redis.zrange(redis_keys.OWNERS, 0, -1):
            yield from self._store.iterate_due_job_ids(redis_keys.format_ready_key(owner), now)


def _select_step(
    record: JobRecord, steps: list[Step], worker: WorkerInfo, live_workers: list[WorkerInfo]
) -> Step | None:
    for step in steps:
        capable_names = _find_capable_workers(record, step, [worker, *live_workers])
        # A worker repeats a step that it failed only if no other worker can run it.
        failed_names = set(record.execution.get_retry_state(step).failed_worker_names)
        if worker.name in (capable_names - failed_names or capable_names):
            return step
    return None


def _list_supported_steps(record: JobRecord) -> list[Step]:
    """Options, stages and formats that this version does not know are left to a newer worker."""
    options = record.options
    if options.model_extra or any(prompt.model_extra for prompt in options.prompts):
        return []
    names = record.execution.pending_steps
    steps = [Step.from_name(name) for name in names if name.partition("-")[0] in STAGES]
    return [step for step in steps if step.stage != EXPORT or step.part in FORMATS]


def _find_capable_workers(record: JobRecord, step: Step, workers: list[WorkerInfo]) -> set[str]:
    if not depends_on_model(step):
        return {worker.name for worker in workers}
    method = record.options.method
    hashes = {
        worker.name: worker.model_hashes[method]
        for worker in workers
        if method in worker.model_hashes
    }
    # During an upgrade a job stays with its model, and restarts once no worker has that model.
    matching = {name for name, value in hashes.items() if value == record.execution.model_hash}
    return matching or set(hashes)
