"""A worker that injects the fault in a job's metadata: {"fault": NAME, "step": STEP}.

The fault occurs after the step's first frame. `pause` lasts until the file `resume` exists in
TMPDIR, and keeps reporting progress; `hang` does not.
"""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from primacut_worker.tasks import health, heartbeat, run_worker, steps

run_step = steps.StepExecutor.run_step


def inject_fault(name, step_heartbeat):
    match name:
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "raise":
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        case "hang":
            time.sleep(3600)
        case "pause":
            while not Path(tempfile.gettempdir(), "resume").exists():
                step_heartbeat.record_progress()
                time.sleep(0.05)


def run_step_with_fault(self, record, claim, step_heartbeat):
    metadata, count_frame = record.options.metadata or {}, step_heartbeat.count_frame

    def count_frame_with_fault():
        count_frame()
        inject_fault(metadata["fault"], step_heartbeat)

    if metadata.get("step") == str(claim.step):
        step_heartbeat.count_frame = count_frame_with_fault
    return run_step(self, record, claim, step_heartbeat)


if __name__ == "__main__":
    steps.StepExecutor.run_step = run_step_with_fault
    heartbeat.ABANDONED_STALL_TIMEOUT_SECONDS = 3
    health.MIN_SCRATCH_BYTES = int(os.environ.get("MIN_SCRATCH_BYTES", health.MIN_SCRATCH_BYTES))
    sys.exit(run_worker())
