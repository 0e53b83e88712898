"""The start of a worker's child process: its clients, its health check and its threads."""

import faulthandler
import os
from functools import partial
from threading import Timer

import structlog

from primacut_core.background import run_periodically
from primacut_core.jobs.reaper import REAP_INTERVAL_SECONDS
from primacut_core.jobs.services import Services
from primacut_core.jobs.workers import WorkerInfo
from primacut_core.settings import Settings
from primacut_worker.pipeline.loader import MethodLoader
from primacut_worker.tasks.health import find_device_problem
from primacut_worker.tasks.heartbeat import STALL_TIMEOUT_SECONDS
from primacut_worker.tasks.previews import PreviewServer
from primacut_worker.tasks.runner import SharedState, StepRunner
from primacut_worker.tasks.scratch import delete_abandoned_directories
from primacut_worker.tasks.steps import StepExecutor
from primacut_worker.tasks.webhooks import deliver_due_webhooks

logger = structlog.get_logger()

WEBHOOK_THREAD_COUNT = 4
# Each call blocks while it waits for a request; this only paces the retries in an outage.
PREVIEW_INTERVAL_SECONDS = 0.05
SCRATCH_SCAN_INTERVAL_SECONDS = 10
DEVICE_RETRY_DELAY_SECONDS = 30


def start_child(
    settings: Settings, worker: WorkerInfo, shared_state: SharedState, process_index: int
) -> StepRunner:
    """CUDA contexts and connections do not survive a fork, so they are all created here."""
    services, loader = Services(settings), MethodLoader(settings)
    device_problem = find_device_problem(settings.device)
    runner = StepRunner(
        services,
        StepExecutor(services.storage, loader),
        worker,
        shared_state,
        process_index,
        device_problem,
    )
    shared_state.set_host_bound(process_index, False)
    if device_problem:
        # A CUDA error can persist for the life of the process, so the retry is a restart.
        timer = Timer(DEVICE_RETRY_DELAY_SECONDS, os._exit, [1])
        timer.daemon = True
        timer.start()
    else:
        run_periodically(
            PreviewServer(services, loader).serve_next_request, PREVIEW_INTERVAL_SECONDS
        )
    run_periodically(_reset_interpreter_watchdog, SCRATCH_SCAN_INTERVAL_SECONDS)
    run_periodically(delete_abandoned_directories, SCRATCH_SCAN_INTERVAL_SECONDS)
    run_periodically(partial(_report_liveness, services, runner), REAP_INTERVAL_SECONDS)
    run_periodically(services.reaper.reap_expired_jobs, REAP_INTERVAL_SECONDS)
    for _ in range(WEBHOOK_THREAD_COUNT):
        run_periodically(partial(deliver_due_webhooks, services.store), REAP_INTERVAL_SECONDS)
    logger.info("worker ready", device=settings.device, models=worker.model_hashes)
    return runner


def _report_liveness(services: Services, runner: StepRunner) -> None:
    if runner.can_claim():
        services.workers.register_worker(runner.worker)
        if services.settings.alive_file:
            services.settings.alive_file.touch()


def _reset_interpreter_watchdog() -> None:
    """Native code that hangs while it holds the GIL also stops `Heartbeat`, but not this timer."""
    faulthandler.dump_traceback_later(STALL_TIMEOUT_SECONDS, exit=True)
