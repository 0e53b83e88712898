"""Selection of the device that the networks run on."""

import ctypes
import logging

logger = logging.getLogger(__name__)


class DeviceError(RuntimeError):
    pass


def select_device(setting: str) -> str:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N` to a device that works.

    Raises:
        DeviceError: `setting` names a CUDA device that torch cannot use.
    """
    if setting == "cpu":
        return setting
    has_driver = _has_cuda_driver()
    device = "cuda" if setting == "auto" else setting
    problem = _find_cuda_problem(device) if has_driver else "no NVIDIA driver is installed"
    if problem is None:
        return device
    if setting != "auto":
        raise DeviceError(f"PRIMACUT_DEVICE is {setting}, but {problem}")
    if has_driver:
        logger.warning("using the CPU, because %s", problem)
    return "cpu"


def _find_cuda_problem(device: str) -> str | None:
    import torch

    # `device_count` also counts cards that this build of torch has no kernels for.
    try:
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"torch {torch.__version__} cannot use {device}: {str(error).splitlines()[0]}"
    return None


def _has_cuda_driver() -> bool:
    """Importing torch takes longer than a short video does, so look for the driver first."""
    for library in ("libcuda.so.1", "nvcuda.dll"):
        try:
            ctypes.CDLL(library)
        except OSError:
            continue
        return True
    return False
