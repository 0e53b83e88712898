"""Checks CUDA's masks against the CPU's, and measures a GPU: python -m benchmarks.gpu --help"""

import argparse
import multiprocessing
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.candidates import Candidate, read_labels
from benchmarks.datasets import Clip, find_clips
from benchmarks.stages import format_stages, time_stages
from benchmarks.videos import CLIP_NAMES, SIZES, prepare_video
from primacut.evaluation.metrics import compute_iou
from primacut_core.settings import Settings
from primacut_worker.pipeline.loader import MethodLoader

FRAME_COUNTS = {"csnet": 1200, "csnet-paper": 120, "sam2": 120}
# The other methods take seconds a frame on a CPU.
SHORT_CHECK_SECONDS = 0.25


@cache
def get_loader(device: str) -> MethodLoader:
    return MethodLoader(Settings(device=device))


def build_options(method: str, clip: Clip, scale: tuple[float, float] = (1, 1)) -> dict[str, Any]:
    """`sam2` needs a prompt, and gets the true box in frame 0."""
    if method != "sam2":
        return {}
    box = cv2.boundingRect(next(clip.read_ground_truth())[0].view(np.uint8))
    return {"prompts": [{"box": np.floor(box * np.tile(scale, 2)).tolist()}]}


def check_masks(method: str, clips: list[Clip], directory: Path) -> None:
    end = None if method == "csnet" else SHORT_CHECK_SECONDS
    scores = []
    for clip in clips if method == "csnet" else clips[:1]:
        masks = []
        for device in ("cpu", "cuda"):
            options = build_options(method, clip)
            Candidate(method).run(clip.video, directory, get_loader(device), end=end, **options)
            masks.append([labels > 0 for labels in read_labels(directory)])
        truth = [objects[0] for objects in clip.read_ground_truth()]
        pairs = (truth, masks[0]), (truth, masks[1]), masks
        scores.append([np.mean(list(map(compute_iou, *pair, strict=False))) for pair in pairs])
    cpu, cuda, agreement = np.mean(scores, 0)
    print(f"{method}: J {cpu:.4f} on the CPU, {cuda:.4f} on CUDA; IoU between them {agreement:.4f}")


@contextmanager
def sample_utilization() -> Iterator[list[int]]:
    """The list holds the GPU's utilization in percent, ten times a second, once the block ends."""
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    samples: list[int] = []
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield samples
        finally:
            process.terminate()
            samples += map(int, process.communicate()[0].split())


def run_job(video: Path, option_values: dict[str, Any]) -> dict[str, float]:
    return time_stages(get_loader("cuda"), video, **option_values)


def measure_speed(
    pool: ProcessPoolExecutor,
    job_count: int,
    video: Path,
    options: dict[str, Any],
    frame_count: int,
) -> str:
    """Run a job in each of `job_count` processes, as a worker does; the first round warms up."""
    run = partial(run_job, option_values=options)
    list(pool.map(run, [video] * job_count))
    with sample_utilization() as utilization:
        start_time = time.perf_counter()
        stages, *_ = pool.map(run, [video] * job_count)
        rate = job_count * frame_count / (time.perf_counter() - start_time)
    return (
        f"{rate:.0f} frames a second, GPU {statistics.fmean(utilization or [0]):.0f}% busy; "
        f"{format_stages(stages, frame_count)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=Path, required=True, help="the development clips")
    parser.add_argument("--methods", nargs="+", default=list(FRAME_COUNTS), choices=FRAME_COUNTS)
    parser.add_argument("--process-counts", nargs="*", type=int, default=[1, 6])
    parser.add_argument("--no-check", action="store_true", help="measure speed only")
    parser.add_argument("--output", type=Path, default=Path("build/speed"))
    arguments = parser.parse_args()
    clips = find_clips("clips", arguments.clips, arguments.output)
    for method in [] if arguments.no_check else arguments.methods:
        check_masks(method, clips, arguments.output / "check")
    clip = next(each for each in clips if each.name == CLIP_NAMES["large"])
    for count in arguments.process_counts:
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
            for method, size_name in product(arguments.methods, SIZES):
                frame_count = FRAME_COUNTS[method]
                video = prepare_video(clip.video, size_name, frame_count, arguments.output)
                scale = np.divide(SIZES[size_name], SIZES["480p"])
                options = {"method": method, **build_options(method, clip, tuple(scale))}
                result = measure_speed(pool, count, video, options, frame_count)
                print(f"{method}, {size_name}, {count} processes: {result}", flush=True)


if __name__ == "__main__":
    main()
