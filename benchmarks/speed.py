"""Speed beside rembg, as ratios within one run: python -m benchmarks.speed --help"""

import argparse
import statistics
from itertools import product
from pathlib import Path

from benchmarks.candidates import CANDIDATE_HELP, DEFAULT_PEER_PYTHON, Candidate, run_rembg
from benchmarks.stages import format_stages, time_stages
from benchmarks.videos import CLIP_NAMES, SIZES, prepare_video
from primacut.local import get_shared_loader

FRAME_COUNTS = {"fast": 300, "standard": 300}
# The others are slow, and cost about the same for every frame.
SHORT_FRAME_COUNT = 30
PEER_FRAME_COUNT = 8


def get_frame_count(name: str) -> int:
    return FRAME_COUNTS.get(name, SHORT_FRAME_COUNT)


def measure_round(clip: Path, size_name: str, arguments: argparse.Namespace) -> dict[str, float]:
    """Return the seconds a frame of rembg, and of each candidate."""
    result_directory = arguments.output / "result"
    video = prepare_video(clip, size_name, PEER_FRAME_COUNT, arguments.output)
    (peer_seconds,) = run_rembg(arguments.peer, [(video, result_directory)])
    seconds = {"rembg": peer_seconds / PEER_FRAME_COUNT}
    for name in arguments.candidates:
        frame_count = get_frame_count(name)
        video = prepare_video(clip, size_name, frame_count, arguments.output)
        seconds[name] = Candidate.from_name(name).run(video, result_directory) / frame_count
    return seconds


def format_rounds(rounds: list[dict[str, float]], name: str) -> str:
    """A shared machine's speed drifts, so each round gives a ratio of its own."""
    ratios = sorted(each["rembg"] / each[name] for each in rounds)
    milliseconds, peer_milliseconds = (
        1000 * statistics.median(each[key] for each in rounds) for key in (name, "rembg")
    )
    return (
        f"{statistics.median(ratios):.1f} times rembg ({ratios[0]:.1f} to {ratios[-1]:.1f}); "
        f"{milliseconds:.0f} ms a frame against {peer_milliseconds:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", nargs="*", default=list(FRAME_COUNTS), help=CANDIDATE_HELP)
    parser.add_argument("--clips", type=Path, required=True, help="the development clips")
    parser.add_argument("--objects", nargs="+", default=list(CLIP_NAMES), choices=CLIP_NAMES)
    parser.add_argument("--stages", action="store_true", help="time each stage, with no baseline")
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported")
    parser.add_argument("--peer", type=Path, default=DEFAULT_PEER_PYTHON)
    parser.add_argument("--output", type=Path, default=Path("build/speed"))
    arguments = parser.parse_args()

    loader = get_shared_loader()
    print(f"device {loader.device}, {loader.threads.count} threads")
    for size_name, object_size in product(SIZES, arguments.objects):
        clip = arguments.clips / f"{CLIP_NAMES[object_size]}.mp4"
        round_count = 0 if arguments.stages else arguments.rounds
        rounds = [measure_round(clip, size_name, arguments) for _ in range(round_count)]
        for name in arguments.candidates:
            if arguments.stages:
                video = prepare_video(clip, size_name, get_frame_count(name), arguments.output)
                stages = time_stages(loader, video, **Candidate.from_name(name).get_options())
                result = format_stages(stages, get_frame_count(name))
            else:
                result = format_rounds(rounds, name)
            print(f"{size_name}, {object_size} object, {name}: {result}", flush=True)


if __name__ == "__main__":
    main()
