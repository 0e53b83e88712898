"""What the ONNX exporter must know about a program."""

from typing import Any, NamedTuple

from torch import Tensor


class ExportSignature(NamedTuple):
    example_inputs: tuple[Tensor, ...]
    """Their sizes all differ, so that none are conflated."""
    dynamic_shapes: tuple[dict[int, Any], ...]
    float_module_pattern: str | None = None
    """Matches the names of the modules that are not quantized."""
