"""Loads the inference backend that suits a context's device."""

import logging
from collections.abc import Sequence

from primacut_models.inference.backend import InferenceBackend
from primacut_models.methods.base import InferenceContext

logger = logging.getLogger(__name__)


def load_backend(
    context: InferenceContext, programs: Sequence[str], *, is_sequential: bool = False
) -> InferenceBackend:
    """Import only the library that the device needs: torch alone takes seconds.

    If `is_sequential`, each call depends on the previous one, so a CPU gives it all the threads.
    """
    if context.device == "cpu":
        from primacut_models.inference.onnx_backend import OnnxBackend

        logger.info("device: cpu (ONNX Runtime, %d threads)", context.threads.count)
        return OnnxBackend(
            programs,
            context.threads,
            context.cache_directory,
            context.backbone_directory,
            is_sequential=is_sequential,
        )

    from primacut_models.inference.torch_backend import TorchBackend

    logger.info("device: %s (torch, half precision)", context.device)
    return TorchBackend(programs, context.device, context.backbone_directory)
