"""Shot detection beside PySceneDetect, on videos that are composed from DAVIS sequences.

Each video joins random excerpts by cuts, cross-fades and fades through black or white, and adds
flashes, which are not boundaries. A detection is correct if it is the first within a transition's
frames, with a tolerance of two frames. Every other detection is a false positive.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import av
import cv2
import numpy as np

from primacut_core.schemas.options import Options
from primacut_core.settings import Settings
from primacut_core.video.opening import open_path
from primacut_models.ops.parallel import FrameThreadPool
from primacut_models.tracking.shot_detection import ShotScanner
from primacut_worker.layout import build_chunk_layout

PEER_SCRIPT = Path(__file__).with_name("scenedetect_peer.py")
TRANSITION_KINDS = ("cut", "cross-fade", "fade through black", "fade through white")
FADE_FRAME_COUNTS = (6, 8, 12, 18, 24)
TOLERANCE_FRAMES = 2
FRAME_RATE = 24


class Event(NamedTuple):
    """A transition or a flash, over an inclusive range of frames."""

    kind: str
    first_frame: int
    last_frame: int


def compose_video(
    read_sequence: Callable[[str], Sequence[np.ndarray]],
    names: Sequence[str],
    rng: random.Random,
) -> tuple[list[np.ndarray], list[Event]]:
    """Join an excerpt of each named sequence, and return the RGB frames and the events."""
    images: list[np.ndarray] = []
    events = []
    margin = max(FADE_FRAME_COUNTS)
    for name in names:
        sequence = read_sequence(name)
        # Playing forward and then backward extends a short sequence without a cut.
        looped, start = cycle([*sequence, *sequence[-2:0:-1]]), rng.randrange(len(sequence))
        shot = list(islice(looped, start, start + 2 * margin + rng.randint(24, 48)))
        shot_start = len(images)
        if images:
            kind = rng.choice(TRANSITION_KINDS)
            count = 0 if kind == "cut" else rng.choice(FADE_FRAME_COUNTS)
            shot_start -= count
            for position in range(count):
                fraction = (position + 1) / (count + 1)
                shot[position] = _blend_frames(
                    kind, images[position - count], shot[position], fraction
                )
            del images[shot_start:]
            events.append(Event(kind, shot_start, shot_start + count))
        if rng.random() < 0.5:
            start, count = margin + rng.randint(8, 12), rng.randint(1, 4)
            gain, offset = rng.choice([(1.0, 90), (2.0, 40), (1.5, 140), (1.0, 255)])
            for position in range(start, start + count):
                shot[position] = cv2.convertScaleAbs(shot[position], alpha=gain, beta=offset)
            events.append(Event("flash", shot_start + start, shot_start + start + count))
        images += shot
    return images, events


def score_boundaries(boundaries: Sequence[int], events: Sequence[Event]) -> Counter[str]:
    """Count the transitions that were detected by kind, and the false positives."""
    counts: Counter[str] = Counter()
    unmatched = set(boundaries)
    for kind, first_frame, last_frame in events:
        frames = range(first_frame - TOLERANCE_FRAMES, last_frame + TOLERANCE_FRAMES + 1)
        if matches := unmatched.intersection(frames):
            counts[kind] += 1
            unmatched -= matches if kind == "flash" else {min(matches)}
    counts["other false positive"] = len(unmatched)
    return counts


def detect_boundaries(path: Path) -> tuple[list[int], float]:
    """Scan in chunks, as a job does. Also returns the CPU seconds, without decoding."""
    source, threads = open_path(path, Settings()), FrameThreadPool(1)
    layout = build_chunk_layout(source, Options())
    boundaries, first_index, cpu_seconds = [], 0, 0.0
    for chunk_index in range(len(layout.chunks)):
        frames = list(layout.read_chunk(source, chunk_index))
        with threads.activate(frames[0].shape):
            start_seconds = time.process_time()
            analysis = ShotScanner(frames, threads).finish()
            cpu_seconds += time.process_time() - start_seconds
        boundaries += [first_index + analysis.frame_pts.index(p) for p in analysis.shot_start_pts]
        first_index += len(analysis.frame_pts)
    return boundaries, cpu_seconds


def _blend_frames(kind: str, old: np.ndarray, new: np.ndarray, fraction: float) -> np.ndarray:
    if kind == "cross-fade":
        return cv2.addWeighted(old, 1 - fraction, new, fraction, 0)
    weight, level = abs(2 * fraction - 1), 255 * kind.endswith("white")
    return cv2.convertScaleAbs(
        old if fraction < 0.5 else new, alpha=weight, beta=level * (1 - weight)
    )


def _write_video(path: Path, images: Sequence[np.ndarray]) -> None:
    options = {"crf": "23", "preset": "superfast", "g": "60", "sc_threshold": "0"}
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", rate=FRAME_RATE, options=dict(options))
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        for image in images:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        output.mux(stream.encode(None))


def _generate_videos(
    data_directory: Path, split: str, video_count: int
) -> Iterator[tuple[list[np.ndarray], list[Event]]]:
    cache: dict[str, list[np.ndarray]] = {}

    def read_sequence(name: str) -> list[np.ndarray]:
        if name not in cache:
            paths = sorted((data_directory / "JPEGImages/480p" / name).glob("*.jpg"))
            images = (np.asarray(cv2.imread(path, cv2.IMREAD_REDUCED_COLOR_2)) for path in paths)
            cache[name] = [cv2.resize(image[..., ::-1], (426, 240)) for image in images]
        return cache[name]

    names = (data_directory / f"ImageSets/2017/{split}.txt").read_text().split()
    rng = random.Random(0)
    for _ in range(video_count):
        yield compose_video(read_sequence, rng.sample(names, 11), rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the DAVIS 2017 directory")
    parser.add_argument("--split", default="val", choices=("train", "val"))
    parser.add_argument("--video-count", type=int, default=8)
    parser.add_argument("--peer-python", type=Path, help="a Python that has PySceneDetect")
    arguments = parser.parse_args()

    rows: dict[str, Counter[str]] = {"In the videos": Counter(), "Primacut": Counter()}
    frame_count, cpu_seconds = 0, 0.0
    with TemporaryDirectory() as directory:
        path = Path(directory, "video.mp4")
        for images, events in _generate_videos(
            arguments.data, arguments.split, arguments.video_count
        ):
            _write_video(path, images)
            boundaries, seconds = detect_boundaries(path)
            frame_count, cpu_seconds = frame_count + len(images), cpu_seconds + seconds
            results = {"Primacut": boundaries}
            if arguments.peer_python:
                command = [arguments.peer_python, "-P", PEER_SCRIPT, path]
                results |= json.loads(subprocess.check_output(command))
            rows["In the videos"].update(event.kind for event in events)
            for name, detected in results.items():
                rows.setdefault(name, Counter()).update(score_boundaries(detected, events))

    columns = [*TRANSITION_KINDS, "flash", "other false positive"]
    print("| |", " | ".join(columns), "|\n|" + " --- |" * (1 + len(columns)))
    for name, counts in rows.items():
        print(f"| {name} |", " | ".join(str(counts[column]) for column in columns), "|")
    print(
        f"{frame_count} frames, {1000 * cpu_seconds / frame_count:.2f} core-ms a frame",
        file=sys.stderr,
    )


if __name__ == "__main__":
    main()
