"""The methods that this process has loaded, and the device and threads that they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import Lock

from loky import cpu_count

from primacut_core.errors import WorkerError
from primacut_core.settings import Settings
from primacut_models.inference.devices import DeviceError, select_device
from primacut_models.methods import registry
from primacut_models.methods.base import InferenceContext
from primacut_models.ops.parallel import FrameThreadPool
from primacut_models.weights import MissingWeightsError

# A thread that waits for the GPU uses no core.
GPU_THREADS_PER_CORE = 3


class MethodLoader:
    """Loads each method when it is first used."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._methods: dict[str, registry.AnyMethod] = {}
        self._lock = Lock()

    @cached_property
    def device(self) -> str:
        """`cpu`, `cuda` or `cuda:N`."""
        with translate_setup_errors():
            return select_device(self.settings.device)

    @cached_property
    def context(self) -> InferenceContext:
        # loky counts the cores that cgroups and the affinity mask leave to this process.
        default_count = cpu_count() * (1 if self.device == "cpu" else GPU_THREADS_PER_CORE)
        return InferenceContext(
            device=self.device,
            threads=FrameThreadPool(self.settings.threads or default_count),
            cache_directory=self.settings.cache_directory,
            backbone_directory=self.settings.trunk_dir,
        )

    @property
    def threads(self) -> FrameThreadPool:
        return self.context.threads

    @property
    def gpu_index(self) -> int | None:
        device_type, _, index = self.device.partition(":")
        return int(index or 0) if device_type == "cuda" else None

    @property
    def decoder_threads(self) -> int:
        """Decoding is a small part of `segment`, but most of `analyze` at 1080p."""
        return min(max(self.threads.count // 3, 2), self.threads.count, 8)

    def load_method(self, name: str) -> registry.AnyMethod:
        with self._lock, translate_setup_errors():
            if name not in self._methods:
                self._methods[name] = registry.load_method(name, self.context)
            return self._methods[name]

    def get_model_hash(self, name: str) -> str:
        """Return the method's model hash, without loading the method."""
        with translate_setup_errors():
            return registry.compute_model_hash(name)


@contextmanager
def translate_setup_errors() -> Iterator[None]:
    """Report a missing device or weights file as a fault of this machine."""
    try:
        yield
    except DeviceError as error:
        raise WorkerError("no_device", str(error)) from None
    except MissingWeightsError as error:
        raise WorkerError("missing_weights", str(error)) from None
