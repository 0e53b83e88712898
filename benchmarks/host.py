"""What the host spends on a frame, which limits a GPU: python -m benchmarks.host --help

The backend's results are recorded once and then replayed, so that it costs nothing. Needs py-spy.
"""

import argparse
import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable
from copy import copy, deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from benchmarks.stages import time_stages
from benchmarks.videos import CLIP_NAMES, SIZES, prepare_video
from primacut_core.settings import Settings
from primacut_core.video.chunks import CHUNK_FRAME_COUNT
from primacut_core.video.opening import open_path
from primacut_models.inference.torch_backend import TorchBackend
from primacut_models.methods.csnet.method import PROGRAMS
from primacut_models.methods.csnet.roi_predictor import get_guidance
from primacut_worker.pipeline.loader import MethodLoader
from tests.support.cluster import find_program

FRAME_COUNT = CHUNK_FRAME_COUNT
REPLAY_COUNT = 5
SAMPLES_PER_SECOND = 250
# The host reads what the first two return. The others' results would stay on a GPU.
REPLAYED_METHODS = ("to_host", "paste_masks", "to_device", "load_frames", "crop_frames", "run")


def record_backend(loader: MethodLoader) -> Callable[[], None]:
    """Give `csnet` the GPU's backend, on CPU tensors, and record its results.

    The function that it returns makes the next job replay them. A tensor is replayed on the `meta`
    device, where an operation on it is dispatched but computes nothing, as if it were queued.
    """
    # With one thread, the backend's calls come in the same order in every run.
    backend = TorchBackend(PROGRAMS, "cpu", None, torch.float32, thread_count=1)
    replaying: Any = copy(backend)
    loader.load_method("csnet").backend = replaying  # type: ignore[attr-defined]
    recordings: dict[str, list[Any]] = {name: [] for name in REPLAYED_METHODS}
    pending = {name: deque[Any]() for name in REPLAYED_METHODS}

    def record_call(name: str, *arguments: Any) -> Any:
        result = getattr(backend, name)(*arguments)
        recordings[name].append(deepcopy(tree_map_only(Tensor, lambda t: t.to("meta"), result)))
        return result

    def start_replay() -> None:
        assert not any(pending.values()), "the last replay made fewer calls than were recorded"
        # A cached tensor would skip a recorded call.
        get_guidance.cache_clear()
        for name, results in recordings.items():
            pending[name].extend(results)
            setattr(replaying, name, partial(lambda queue, *_: queue.popleft(), pending[name]))

    for name in REPLAYED_METHODS:
        setattr(replaying, name, partial(record_call, name))
    return start_replay


def measure_gil_seconds(function: Callable[[], object], samples_path: Path) -> float:
    command = [find_program("py-spy"), "record", "--gil", "--nonblocking", "--format=raw"]
    command += [f"--rate={SAMPLES_PER_SECOND}", f"--output={samples_path}", f"--pid={os.getpid()}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as profiler:
        assert profiler.stdout is not None
        profiler.stdout.readline()  # It prints a line once it has attached.
        function()
        profiler.send_signal(signal.SIGINT)
        profiler.communicate()
    lines = samples_path.read_text().splitlines()
    return sum(int(line.rpartition(" ")[2]) for line in lines) / SAMPLES_PER_SECOND


def measure_host(video: Path, directory: Path) -> str:
    loader = MethodLoader(Settings(device="cpu", threads=1))
    start_replay = record_backend(loader)
    time_stages(loader, video)

    def replay_job() -> float:
        start_replay()
        return sum(time_stages(loader, video, time.process_time).values())

    replay_job()  # The first operation on the `meta` device imports much of torch.

    def decode_video() -> float:
        start_time = time.process_time()
        deque(open_path(video, loader.settings).read_frames(), maxlen=0)
        return time.process_time() - start_time

    # Interleaved, since the difference is smaller than the machine's drift.
    rounds = [(decode_video(), replay_job(), decode_video()) for _ in range(REPLAY_COUNT)]
    decoder_seconds = sum(before + after for before, _, after in rounds)
    host_seconds = sum(seconds for _, seconds, _ in rounds) - decoder_seconds
    gil_seconds = measure_gil_seconds(
        lambda: [replay_job() for _ in range(REPLAY_COUNT)], directory / "gil.txt"
    )
    host, decoder, gil = (
        1000 * seconds / (FRAME_COUNT * REPLAY_COUNT)
        for seconds in (host_seconds, decoder_seconds, gil_seconds)
    )
    return f"host {host:.1f} core-ms a frame, both decodes {decoder:.1f}, GIL held {gil:.2f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=Path, required=True, help="the development clips")
    parser.add_argument("--output", type=Path, default=Path("build/speed"))
    arguments = parser.parse_args()
    clip = arguments.clips / f"{CLIP_NAMES['large']}.mp4"
    for size_name in SIZES:
        video = prepare_video(clip, size_name, FRAME_COUNT, arguments.output)
        print(f"{size_name}: {measure_host(video, arguments.output)}", flush=True)


if __name__ == "__main__":
    main()
