"""The methods by name.

Each is a package here. Its `config` module has `PRESETS`, `ALGORITHM_VERSION` and
`list_weight_digests`, and imports no inference library; its `method` module has the class.
"""

import hashlib
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from primacut_models.methods.base import InferenceContext, Method

type AnyMethod = Method[Any, Any, Any]

METHOD_CLASS_NAMES = {
    "csnet": "CSNetMethod",
    "csnet-paper": "CSNetPaperMethod",
    "aco": "AcoMethod",
    "sam2": "Sam2Method",
}
# Increment it when code that all methods share changes their masks or their artifacts' format.
SHARED_ALGORITHM_VERSION = 1


def load_method(name: str, context: InferenceContext) -> AnyMethod:
    """Import a method, and load its weights."""
    return getattr(_import_module(name, "method"), METHOD_CLASS_NAMES[name])(context)


def get_preset(name: str, quality: str) -> Any:
    """Return the method's config dataclass for this `quality`."""
    return _import_module(name, "config").PRESETS[quality]


@cache
def compute_model_hash(name: str) -> str:
    """Hash a method's weights and algorithm version. It neither loads nor downloads them."""
    config = _import_module(name, "config")
    parts = name, SHARED_ALGORITHM_VERSION, config.ALGORITHM_VERSION, *config.list_weight_digests()
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:16]


def _import_module(method_name: str, module_name: str) -> ModuleType:
    return import_module(f"{__package__}.{method_name.replace('-', '_')}.{module_name}")
