"""Times each feature through each interface: python -m benchmarks.interfaces --help"""

import argparse
import json
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2

from benchmarks.candidates import Candidate
from benchmarks.stages import measure_seconds
from benchmarks.videos import SIZES, prepare_video
from primacut import Client
from primacut_core.schemas.formats import FORMATS
from tests.support.cluster import PRIMACUT, LocalCluster, find_program
from tests.support.video_io import read_images

# Speed is tuned on other clips.
CLIP_NAME = "horsejump-low"
INPUTS = {"small": ("480p", 10), "large": ("1080p", 90)}
# The horse in frame 0, as fractions of the frame.
PROMPT_POINT = (0.6, 0.55)


def format_seconds(function: Callable[..., object], *arguments: object) -> str:
    return f"{measure_seconds(partial(function, *arguments)):.1f}"


def run_command(*command: object) -> str:
    arguments = list(map(str, command))
    return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout


@dataclass(frozen=True)
class Interfaces:
    client: Client
    url: str
    directory: Path

    def run_in_process(self, video: Path, options: dict[str, Any]) -> None:
        Candidate().run(video, self.directory / "in-process", **options)

    def run_cli(self, video: Path, options: dict[str, Any]) -> None:
        flags = [f"--objects={options.get('objects', 1)}"]
        flags += ["--point={},{}".format(*each["points"][0]) for each in options.get("prompts", [])]
        run_command(
            *PRIMACUT, "segment", video, "-o", self.directory / "cli", "--overwrite", *flags
        )

    def run_curl(self, video: Path, options: dict[str, Any]) -> None:
        curl = partial(run_command, find_program("curl"), "-sf", "-o", self.directory / "response")
        fields = [
            part for name in options for part in ("-F", f"{name}={json.dumps(options[name])}")
        ]
        job = curl("-F", f"file=@{video}", *fields, "-w", "%header{location}", f"{self.url}/jobs")
        curl(f"{self.url}{job}?wait=600")
        curl(f"{self.url}{job}/masks")

    def run_client(self, video: Path | None, options: dict[str, Any]) -> None:
        for _ in self.client.masks(self.client.submit(video, **options)):
            pass

    def time_features(self, video: Path, size: tuple[int, int]) -> Iterator[str]:
        point = [round(fraction * side) for fraction, side in zip(PROMPT_POINT, size, strict=True)]
        prompts = {"prompts": [{"points": [point]}]}
        features: dict[str, dict[str, Any]] = {
            "masks": {},
            "a click": prompts,
            "objects=2": {"objects": 2},
        }
        for feature, options in features.items():
            runs = (self.run_in_process, self.run_cli, self.run_curl, self.run_client)
            times = (f"{run.__name__[4:]} {format_seconds(run, video, options)}" for run in runs)
            yield f"{feature}: {', '.join(times)}"

        job = self.client.wait(self.client.submit(video))
        child_options = {"parent_job_id": job.id, "prompt_mode": "correct", **prompts}
        yield f"child job: client {format_seconds(self.run_client, None, child_options)}"
        for name in list(FORMATS)[1:]:
            path = self.directory / FORMATS[name].file_name
            yield f"{name}: client {format_seconds(self.client.download, job, path, name)}"

        sequence = self.directory / video.stem
        sequence.mkdir()
        for index, image in enumerate(read_images(video)):
            cv2.imwrite(str(sequence / f"{index:05d}.jpg"), image[..., ::-1])
        yield f"image sequence: cli {format_seconds(self.run_cli, sequence, {})}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", default=list(INPUTS), help=f"of {', '.join(INPUTS)}")
    parser.add_argument("--clips", type=Path, required=True, help="the development clips")
    arguments = parser.parse_args()
    clip = arguments.clips / f"{CLIP_NAME}.mp4"
    print(f"--help: {measure_seconds(partial(run_command, *PRIMACUT, '--help')):.2f} s")
    with TemporaryDirectory() as name, LocalCluster(Path(name)) as cluster:
        cluster.start_redis()
        cluster.start_api()
        cluster.start_worker()
        interfaces = Interfaces(Client(cluster.url), cluster.url, Path(name))
        # Load SAM 2.1 in this process and in the worker.
        for run in (interfaces.run_in_process, interfaces.run_client):
            run(prepare_video(clip, "480p", 1, Path(name)), {"objects": 2})
        for input_name in arguments.inputs:
            size_name, frame_count = INPUTS[input_name]
            video = prepare_video(clip, size_name, frame_count, Path(name))
            print(f"\n{frame_count} frames at {size_name}, in seconds")
            for line in interfaces.time_features(video, SIZES[size_name]):
                print(line, flush=True)


if __name__ == "__main__":
    main()
