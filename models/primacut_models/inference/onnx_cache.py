"""The programs' ONNX models, which are exported once and then cached."""

import hashlib
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import onnxruntime

from primacut_models.inference.backend import PROGRAM_NETWORKS
from primacut_models.weights import BACKBONE_WEIGHTS, compute_file_digest, list_network_digests

logger = logging.getLogger(__name__)

PACKAGE_DIRECTORY = Path(__file__).parent.parent
SOURCE_PATTERNS = ("modeling/**/*.py", "inference/*programs.py", "inference/onnx_export.py")


def prepare_model(program: str, cache_directory: Path, backbone_directory: Path | None) -> Path:
    """Return the path of a program's model, after exporting it if it is not in the cache."""
    network_name = PROGRAM_NETWORKS[program]
    sources = sorted(path for each in SOURCE_PATTERNS for path in PACKAGE_DIRECTORY.glob(each))
    digests = [
        onnxruntime.__version__,
        *map(compute_file_digest, sources),
        *(list_network_digests(network_name) if network_name else []),
    ]
    key = hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16]
    model_path = cache_directory / f"{program}-{key}.onnx"
    if not model_path.exists():
        if network_name:
            BACKBONE_WEIGHTS[network_name].locate(backbone_directory)  # Raises a clear error.
        logger.info("preparing %s in %s; this happens once", program, cache_directory)
        cache_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_directory) as directory:
            partial_path = Path(directory, model_path.name)
            arguments = [program, partial_path, *filter(None, [backbone_directory])]
            # In a subprocess, so that torch's memory is released.
            module = "primacut_models.inference.onnx_export"
            subprocess.run([sys.executable, "-P", "-m", module, *map(str, arguments)], check=True)
            partial_path.replace(model_path)
    return model_path
