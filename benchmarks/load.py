"""The service under load: python -m benchmarks.load --clips DIR [PART...]"""

import argparse
import os
import subprocess
import time
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import httpx
import psutil

from benchmarks.stages import measure_seconds
from primacut import Client
from primacut_core.jobs import indexes, keys, redis_keys
from tests.support.cluster import LocalCluster, Process, find_program
from tests.support.video_io import loop_clips, repeat_video

MEGABYTE = 10**6


def get_resident_bytes(process: Process) -> int:
    parent = psutil.Process(process.popen.pid)
    return sum(each.memory_info().rss for each in (parent, *parent.children(recursive=True)))


def measure_scaling(cluster: LocalCluster, clips: list[Path], _: float) -> None:
    """One video on one worker with one core, then on two."""
    video = loop_clips(cluster.directory / "long.mp4", clips, size=(854, 480), frames=1200, rate=30)
    client, seconds = Client(cluster.url), []
    for core in sorted(os.sched_getaffinity(0))[:2]:
        cluster.start_worker(find_program("taskset"), "-c", str(core))
        seconds.append(measure_seconds(lambda: client.wait(client.submit(video, quality="fast"))))
    print(f"one worker {seconds[0]:.1f} s, two {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.2f} x")


def measure_length(cluster: LocalCluster, clips: list[Path], minutes: float) -> None:
    """A worker's peak memory and its time at 1080p, for a video and for one ten times as long."""
    frames = round(minutes * 60 * 30)
    short = loop_clips(
        cluster.directory / "short.mp4", clips, size=(1920, 1080), frames=frames, rate=30
    )
    client, worker = Client(cluster.url), cluster.start_worker()
    for times, video in (1, short), (10, repeat_video(cluster.directory / "long.mp4", short, 10)):
        sizes: list[int] = []
        start_time = time.perf_counter()
        job = client.submit(video, quality="fast")
        while not client.get(job).is_idle:
            sizes.append(get_resident_bytes(worker))
            time.sleep(0.5)
        client.wait(job)  # Raises if it failed.
        seconds = time.perf_counter() - start_time
        print(f"{times * frames} frames: {seconds:.1f} s, peak {max(sizes) / MEGABYTE:.0f} MB")


def measure_records(cluster: LocalCluster, clips: list[Path], _: float) -> None:
    """Listing and polling among few job records and among many."""
    cluster.start_worker()
    client, store = Client(cluster.url), cluster.services().store
    job = client.wait(client.submit(clips[0], end=0.1))
    template = store.get(job.id)
    assert template is not None
    with httpx.Client(base_url=cluster.url) as http:
        for first, count in (1, 100), (100, 100_000):
            pipe = store.redis.pipeline(transaction=False)
            for number in range(first, count):
                record = template.model_copy(update={"id": f"{number:032x}", "cleanup_at": None})
                pipe.set(redis_keys.format_job_key(record.id), record.model_dump_json())
                for index, score in indexes.get_index_scores(record).items():
                    pipe.zadd(index, {record.id: score})
            pipe.execute()
            for name, path in ("list", "/jobs?status=succeeded"), ("poll", f"/jobs/{job.id}"):
                seconds = median(_measure_latency(http, path) for _ in range(200))
                print(f"{count} records: {name} {1000 * seconds:.2f} ms")


def measure_transfers(cluster: LocalCluster, clips: list[Path], _: float) -> None:
    """Polling, and the API's memory, during one large upload and one large download."""
    cluster.start_worker()
    client, services, curl = Client(cluster.url), cluster.services(), find_program("curl")
    job = client.wait(client.submit(clips[0], end=0.1))
    record = services.store.get(job.id)
    assert record is not None
    for megabytes in (200, 2000):
        large_path = cluster.directory / "large.mp4"
        large_path.write_bytes(clips[0].read_bytes())
        os.truncate(large_path, megabytes * MEGABYTE)
        with services.storage.open_writer(
            keys.format_output_key(job.id, "masks", record.outputs["masks"].token or 0)
        ) as upload:
            for _block in range(megabytes):
                upload.write(bytes(MEGABYTE))
        calls = (
            ["-F", "end=0.1", "-F", f"file=@{large_path}", f"{cluster.url}/jobs"],
            [f"{cluster.url}/jobs/{job.id}/masks"],
        )
        running = [subprocess.Popen([curl, "-sf", "-o", os.devnull, *call]) for call in calls]
        seconds, sizes = [], []
        with httpx.Client(base_url=cluster.url) as http:
            while any(each.poll() is None for each in running):
                seconds.append(_measure_latency(http, f"/jobs/{job.id}"))
                sizes.append(get_resident_bytes(cluster.api))
        if any(each.returncode for each in running):
            raise RuntimeError("a transfer failed")
        p99 = 1000 * quantiles(seconds, n=100, method="inclusive")[-1]
        memory = max(sizes) / MEGABYTE
        print(f"{megabytes} MB: p99 {p99:.1f} ms of {len(seconds)}, API {memory:.0f} MB")


def _measure_latency(http: httpx.Client, path: str) -> float:
    return measure_seconds(lambda: http.get(path).raise_for_status())


PARTS = {
    "scaling": measure_scaling,
    "length": measure_length,
    "records": measure_records,
    "transfers": measure_transfers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--clips", type=Path, required=True, help="a directory of MP4 files")
    parser.add_argument("--minutes", type=float, default=1, help="of the shorter video in `length`")
    arguments = parser.parse_args()
    for name in arguments.parts or PARTS:
        print(f"\n{name}")
        with TemporaryDirectory() as directory, LocalCluster(Path(directory)) as cluster:
            cluster.start_redis()
            cluster.start_api()
            PARTS[name](cluster, sorted(arguments.clips.glob("*.mp4")), arguments.minutes)


if __name__ == "__main__":
    main()
