"""Submit jobs while workers, the API, Redis and S3 are killed at random.

Usage: python -m benchmarks.soak --clips DIR. It fails unless every job succeeds exactly once, with
the masks of a local run.
"""

import argparse
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import numpy as np

from primacut import Client, PrimacutError, segment
from tests.support.cluster import LocalCluster, Process
from tests.support.video_io import loop_clips

CLIENT_COUNT = 8
JOB_TIMEOUT_SECONDS = 900


def inject_faults(
    targets: dict[str, Process], rng: random.Random, mean_seconds: float, stop: Event
) -> Counter[str]:
    kill_counts: Counter[str] = Counter()
    while True:
        # A random permutation, so that even a short run kills every target.
        for name in rng.sample(list(targets), len(targets)):
            if stop.wait(rng.uniform(0.5, 1.5) * mean_seconds):
                return kill_counts
            targets[name].kill()
            kill_counts[name] += 1
            time.sleep(rng.uniform(0, 2))
            targets[name].start()


def run_soak(
    cluster: LocalCluster, clips: list[Path], *, job_count: int, seed: int, kill_seconds: float
) -> bool:
    rng = random.Random(seed)
    videos = [
        loop_clips(
            cluster.directory / clip.name,
            [clip],
            size=(426, 240),
            frames=rng.randint(4, 16),
            rate=24,
        )
        for clip in clips
    ]
    expected = {video: [mask.labels for mask in segment(video)] for video in videos}
    targets = {"redis": cluster.start_redis(), "s3": cluster.start_s3(), "api": cluster.start_api()}
    targets |= {f"worker {number}": cluster.start_worker(threads=1) for number in (1, 2)}
    client = Client(cluster.url, retry_seconds=JOB_TIMEOUT_SECONDS)

    def run_job(video: Path) -> str:
        try:
            job = client.wait(client.submit(video), timeout=JOB_TIMEOUT_SECONDS)
            masks = [mask.labels for mask in client.masks(job)]
        except (PrimacutError, TimeoutError) as error:
            return f"lost or stuck: {error}"
        return "equal" if np.array_equal(masks, expected[video]) else "different masks"

    stop, start_time = Event(), time.monotonic()
    with ThreadPoolExecutor(1) as injector, ThreadPoolExecutor(CLIENT_COUNT) as clients:
        kill_counts = injector.submit(inject_faults, targets, rng, kill_seconds, stop)
        try:
            outcomes = Counter(
                clients.map(run_job, (videos[n % len(videos)] for n in range(job_count)))
            )
        finally:
            stop.set()
    statuses = Counter(job.status for job in client.jobs())
    print(f"{time.monotonic() - start_time:.0f} s; kills: {dict(kill_counts.result())}")
    print(f"outcomes: {dict(outcomes)}; on the server: {dict(statuses)}")
    return outcomes == {"equal": job_count} and statuses == {"succeeded": job_count}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=Path, required=True, help="a directory of MP4 files")
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kill-seconds", type=float, default=10, help="mean time between kills")
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the logs")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary:
        directory = (arguments.keep or Path(temporary)).resolve()
        directory.mkdir(exist_ok=True)
        with LocalCluster(directory) as cluster:
            clips = sorted(arguments.clips.glob("*.mp4"))
            is_passed = run_soak(
                cluster,
                clips,
                job_count=arguments.jobs,
                seed=arguments.seed,
                kill_seconds=arguments.kill_seconds,
            )
    return int(not is_passed)


if __name__ == "__main__":
    sys.exit(main())
