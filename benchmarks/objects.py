"""Scores each object's mask, with and without prompts: python -m benchmarks.objects --help"""

import argparse
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

from benchmarks.candidates import CANDIDATE_HELP, Candidate, read_labels
from benchmarks.datasets import Clip, add_dataset_arguments, select_clips
from benchmarks.sam2_peer import measure_frame_seconds
from primacut.evaluation.metrics import compute_iou
from primacut_core.schemas.local_options import encode_form_fields

PROTOCOLS = {
    "unprompted": "no prompt; each true object is matched with one label for the whole clip",
    "box": "each object's true box in frame 0",
    "mask": "each object's true mask in frame 0",
    "click": "the box, and then one corrective click for each object, on its worst frame",
}
UNPROMPTED_OBJECT_COUNT = 8


def compute_object_ious(
    ground_truth: list[np.ndarray], labels: list[np.ndarray], label_count: int
) -> np.ndarray:
    """Return (frames, true objects, labels)."""
    return np.array(
        [
            [
                [compute_iou(true, each == label + 1) for label in range(label_count)]
                for true in truth
            ]
            for truth, each in zip(ground_truth, labels, strict=True)
        ]
    )


def build_click(
    label: int, frame_index: int, truth: np.ndarray, mask: np.ndarray
) -> dict[str, Any]:
    """Return a prompt at the innermost point of the largest wrong region."""
    regions = []
    for field, errors in (("points", truth & ~mask), ("negative_points", mask & ~truth)):
        count, components = cv2.connectedComponents(errors.view(np.uint8))
        regions += [(field, components == index) for index in range(1, count)]
    field, region = max(regions, key=lambda each: each[1].sum())
    distances = cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    y, x = np.unravel_index(distances.argmax(), distances.shape)
    return {"frame_index": frame_index, "label": label, field: [[int(x), int(y)]]}


def score_objects(
    clip: Clip, candidate: Candidate, protocol: str, directory: Path
) -> list[tuple[np.ndarray, float]]:
    """Return each object's J, and the seconds, for each run of the protocol."""
    ground_truth = list(clip.read_ground_truth())
    if protocol == "unprompted":
        count = UNPROMPTED_OBJECT_COUNT if clip.is_indexed else len(ground_truth[0])
        seconds = candidate.run(clip.video, directory, objects=count)
        ious = compute_object_ious(ground_truth, read_labels(directory), count).mean(0)
        return [(ious[linear_sum_assignment(ious, maximize=True)], seconds)]

    def run_prompts(prompts: list[dict[str, Any]]) -> tuple[np.ndarray, float]:
        fields = encode_form_fields({"prompts": prompts})
        seconds = candidate.run(clip.video, directory, prompts=fields["prompts"])
        ious = compute_object_ious(ground_truth, read_labels(directory), len(ground_truth[0]))
        return ious.diagonal(axis1=1, axis2=2), seconds

    prompts: list[dict[str, Any]] = [
        {"label": label, "mask": mask}
        if protocol == "mask"
        else {"label": label, "box": list(cv2.boundingRect(mask.view(np.uint8)))}
        for label, mask in enumerate(ground_truth[0], 1)
    ]
    ious, seconds = run_prompts(prompts)
    results = [(ious.mean(0), seconds)]
    if protocol == "click":
        labels = read_labels(directory)
        for position, index in enumerate(ious.argmin(0).tolist()):
            truth, mask = ground_truth[index][position], labels[index] == position + 1
            prompts.append(build_click(position + 1, index, truth, mask))
        ious, seconds = run_prompts(prompts)
        results.append((ious.mean(0), seconds))
    return results


def write_davis_layout(directory: Path, davis_directory: Path) -> None:
    """Write a result as the DAVIS toolkit reads it."""
    davis_directory.mkdir(parents=True, exist_ok=True)
    for index, labels in enumerate(read_labels(directory)):
        Image.fromarray(labels).convert("P").save(davis_directory / f"{index:05d}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_dataset_arguments(parser)
    parser.add_argument("protocol", choices=PROTOCOLS, help=str(PROTOCOLS))
    parser.add_argument("candidates", nargs="+", help=CANDIDATE_HELP)
    parser.add_argument("--peer", action="store_true", help="time SAM 2.1 tiny at 512 pixels too")
    arguments = parser.parse_args()

    clips = select_clips(arguments)
    peer_seconds = sum(
        measure_frame_seconds(clip) * len(clip.mask_paths[0]) for clip in clips if arguments.peer
    )
    for name in arguments.candidates:
        directory = arguments.output / arguments.dataset / f"{name}-{arguments.protocol}"
        runs = []
        for clip in clips:
            candidate, result_directory = Candidate.from_name(name), directory / clip.name
            runs.append(score_objects(clip, candidate, arguments.protocol, result_directory))
            write_davis_layout(result_directory, directory / "davis" / clip.name)
            print(name, clip.name, *(ious.round(3) for ious, _ in runs[-1]), flush=True)
        frame_count = sum(len(clip.mask_paths[0]) for clip in clips)
        for results in zip(*runs, strict=True):
            ious = np.concatenate([each for each, _ in results])
            milliseconds = 1000 * sum(seconds for _, seconds in results) / frame_count
            print(
                f"{name}: J {ious.mean():.3f}, {len(ious)} objects, {milliseconds:.0f} ms a frame"
            )
        if arguments.peer:
            ratio = peer_seconds / sum(results[0][1] for results in runs)
            print(f"{name}: {ratio:.1f} times as fast as SAM 2.1 tiny at 512 pixels")


if __name__ == "__main__":
    main()
