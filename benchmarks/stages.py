"""Timing of a function, and of each stage of a job."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from primacut_core.schemas.options import parse_options
from primacut_core.video.opening import open_path
from primacut_worker.pipeline import DirectoryStore, Pipeline
from primacut_worker.pipeline.loader import MethodLoader


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_stages(
    loader: MethodLoader,
    video: Path,
    clock: Callable[[], float] = time.perf_counter,
    **option_values: object,
) -> dict[str, float]:
    """Run a worker's steps, from the file to stored PNGs, and return each stage's seconds."""
    options, seconds = parse_options(option_values), Counter[str]()
    loader.load_method(options.method)
    with TemporaryDirectory() as name:
        opener = partial(open_path, video, loader.settings, threads=loader.decoder_threads)
        pipeline = Pipeline(loader, options, opener, DirectoryStore(Path(name)))
        for step in pipeline.generate_steps():
            start_time = clock()
            pipeline.run_step(step)
            seconds[step.stage.name] += clock() - start_time  # type: ignore[assignment]
    return dict(seconds)


def format_stages(seconds: dict[str, float], frame_count: int) -> str:
    parts = (f"{name} {1000 * each / frame_count:.2f}" for name, each in seconds.items())
    return f"ms a frame: {', '.join(parts)}"
