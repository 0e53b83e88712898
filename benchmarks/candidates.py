"""Runs Primacut and its baseline from a video to masks on disk, with the model loaded."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from primacut.local import get_shared_loader, write_results
from primacut_core.names import list_images
from primacut_core.schemas.manifest import MANIFEST_NAME, MASKS_DIRECTORY, decode_mask
from primacut_core.schemas.options import parse_options
from primacut_models.methods.csnet import config as csnet
from primacut_models.methods.csnet_paper import config as csnet_paper
from primacut_worker.pipeline.loader import MethodLoader

PEER_SCRIPT = Path(__file__).with_name("rembg_peer.py")
DEFAULT_PEER_PYTHON = Path(".tools/peers/bin/python")
ABLATIONS: dict[str, dict[str, Any]] = {
    "csnet": csnet.ABLATIONS,
    "csnet-paper": csnet_paper.ABLATIONS,
}
CANDIDATE_HELP = "[METHOD:]VARIANT, where a variant is a quality or an ablation: " + "; ".join(
    f"{method}: {', '.join(names)}" for method, names in ABLATIONS.items()
)


class Candidate(NamedTuple):
    method: str = "csnet"
    quality: str = "standard"
    config: Any = None

    @classmethod
    def from_name(cls, name: str) -> Self:
        method, _, variant = name.rpartition(":")
        method = method or "csnet"
        if ablation := ABLATIONS.get(method, {}).get(variant):
            return cls(method, config=ablation)
        return cls(method, variant)

    def get_options(self) -> dict[str, Any]:
        return {"method": self.method, "quality": self.quality}

    def run(
        self, video: Path, directory: Path, loader: MethodLoader | None = None, **option_values: Any
    ) -> float:
        """Replace `directory` with the result, and return the seconds that it took."""
        options = parse_options(self.get_options() | option_values)
        loader = loader or get_shared_loader()
        loader.load_method(self.method)
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        start_time = time.perf_counter()
        write_results(loader, video, options, directory, lambda *_: None, config=self.config)
        return time.perf_counter() - start_time


def run_rembg(python: Path, pairs: Iterable[tuple[Path, Path]]) -> list[float]:
    """Segment each (video, directory) pair, and return the seconds that each took."""
    paths = [path for video, directory in pairs for path in (video, directory / MASKS_DIRECTORY)]
    return json.loads(subprocess.check_output([python, "-P", PEER_SCRIPT, *paths]))


def read_labels(directory: Path) -> list[np.ndarray]:
    """Return a result's label maps, or none if there is no result."""
    masks_directory = directory / MASKS_DIRECTORY
    paths = list_images(masks_directory) if masks_directory.exists() else []
    return [decode_mask(path.read_bytes()) for path in paths]


def read_confidences(directory: Path) -> list[float]:
    frames = json.loads((directory / MANIFEST_NAME).read_text())["frames"]
    return [frame["confidence"] for frame in frames]
