"""The checks that a worker process must pass before it claims steps."""

import shutil
import tempfile

MIN_SCRATCH_BYTES = 64 * 2**20
MIN_DEVICE_BYTES = 512 * 2**20


def find_scratch_problem() -> str | None:
    try:
        with tempfile.TemporaryFile():
            free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
    except OSError as error:
        return f"TMPDIR is not writable: {error.strerror}"
    if free_bytes < MIN_SCRATCH_BYTES:
        return f"TMPDIR has less than {MIN_SCRATCH_BYTES} bytes free"
    return None


def find_device_problem(device: str) -> str | None:
    """Allocate and write `MIN_DEVICE_BYTES` on a CUDA device."""
    if device == "cpu":
        return None
    import torch

    try:
        torch.zeros(MIN_DEVICE_BYTES, dtype=torch.uint8, device=device)
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
    except (AssertionError, RuntimeError) as error:
        return f"cannot use {MIN_DEVICE_BYTES} bytes on {device}: {error}"
    return None
