"""The Celery worker: a parent that only supervises, and child processes that run steps.

A video that crashes a child therefore costs one attempt, and not the worker.
"""

import multiprocessing
import secrets
import signal
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

from billiard.process import current_process
from celery import signals
from loky import cpu_count

from primacut_core.errors import UnavailableError
from primacut_core.jobs.broker import TASK_NAME, create_celery_app
from primacut_core.jobs.services import Services
from primacut_core.jobs.workers import WorkerInfo
from primacut_core.logs import configure_logs
from primacut_core.settings import Settings, load_settings
from primacut_worker.pipeline.loader import MethodLoader
from primacut_worker.tasks.child import start_child
from primacut_worker.tasks.runner import SharedState

CHILD_START_TIMEOUT_SECONDS = 600
CORES_PER_GPU_PROCESS = 2
GPU_PROCESS_COUNT_RANGE = (2, 6)


def run_worker() -> int:
    """Run a worker until it receives SIGTERM, and return its exit status."""
    settings = load_settings()
    services = Services(settings)  # Validates the URLs.
    configure_logs()
    # The parent must not initialize CUDA, and Celery would restart a failing child for ever.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        device, model_hashes = executor.submit(_inspect_machine, settings).result()
    worker = WorkerInfo(name=secrets.token_hex(6), model_hashes=model_hashes)
    try:
        return _run_celery_worker(resolve_parallelism(settings, device, cpu_count()), worker)
    finally:
        with suppress(UnavailableError):
            services.workers.unregister_worker(worker)


def resolve_parallelism(settings: Settings, device: str, core_count: int) -> Settings:
    """Return `settings` with `device`, `worker_processes` and, for several processes, `threads`.

    One process saturates the CPU. A GPU needs several: each has its own GIL, and one can run a
    model while another indexes, archives or exports.
    """
    minimum, maximum = (1, 1) if device == "cpu" else GPU_PROCESS_COUNT_RANGE
    default_count = min(max(core_count // CORES_PER_GPU_PROCESS, minimum), maximum)
    process_count = settings.worker_processes or default_count
    threads = settings.threads or (-(-core_count // process_count) if process_count > 1 else None)
    return settings.model_copy(
        update={"device": device, "worker_processes": process_count, "threads": threads}
    )


def _inspect_machine(settings: Settings) -> tuple[str, dict[str, str]]:
    loader = MethodLoader(settings)
    return loader.device, {method: loader.get_model_hash(method) for method in settings.methods}


def _run_celery_worker(settings: Settings, worker: WorkerInfo) -> int:
    process_count = settings.worker_processes or 1
    shared_state = SharedState(process_count)
    app = create_celery_app(settings)
    app.conf.worker_proc_alive_timeout = CHILD_START_TIMEOUT_SECONDS

    @signals.worker_process_init.connect(weak=False)  # type: ignore[untyped-decorator]
    def initialize_child(**_: object) -> None:
        app.step_runner = start_child(settings, worker, shared_state, current_process().index)

    @app.task(name=TASK_NAME)  # type: ignore[untyped-decorator]
    def run_steps() -> None:
        # systemd also signals the children, whose default handler would abandon the step.
        previous_handler = signal.signal(signal.SIGTERM, lambda *_: shared_state.request_stop())
        try:
            app.step_runner.run_pending_steps()
        finally:
            signal.signal(signal.SIGTERM, previous_handler)

    signals.setup_logging.connect(lambda **_: None, weak=False)  # Keeps our log configuration.
    signals.worker_shutting_down.connect(lambda **_: shared_state.request_stop(), weak=False)
    celery_worker = app.Worker(
        hostname=f"primacut-{worker.name}",
        pool="prefork",
        concurrency=process_count,
        quiet=True,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    celery_worker.start()
    return celery_worker.exitcode or 0
