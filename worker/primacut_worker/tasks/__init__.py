"""The pipeline as a service: steps that workers claim, run under a lease, and store."""

from primacut_worker.tasks.process import run_worker

__all__ = ["run_worker"]
