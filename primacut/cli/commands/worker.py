"""`primacut worker`."""

from primacut_worker.tasks import run_worker


def run_command() -> int:
    return run_worker()
