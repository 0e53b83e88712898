"""Scores the primary object's mask on an annotated set: python -m benchmarks.accuracy --help"""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from benchmarks.candidates import (
    CANDIDATE_HELP,
    DEFAULT_PEER_PYTHON,
    Candidate,
    read_confidences,
    read_labels,
    run_rembg,
)
from benchmarks.datasets import Clip, add_dataset_arguments, select_clips
from benchmarks.temporal import compute_backward_flows, compute_swing, compute_warping_error
from primacut.evaluation.metrics import (
    Scores,
    average_scores,
    compute_iou,
    format_score_table,
    score_clip,
)
from primacut.local import get_shared_loader
from tests.support.video_io import read_images

HIGH_CONFIDENCE = 0.8


class ClipResult(NamedTuple):
    scores: Scores
    ious: list[float]
    confidences: list[float]


def generate_masks(name: str, clips: list[Clip], directory: Path, peer_python: Path) -> None:
    if name == "rembg":
        # The baseline does not change, so its masks are kept between runs.
        missing = [c for c in clips if len(read_labels(directory / c.name)) < len(c.mask_paths[0])]
        run_rembg(peer_python, [(clip.video, directory / clip.name) for clip in missing])
    else:
        for clip in clips:
            Candidate.from_name(name).run(clip.video, directory / clip.name)


def score_candidates(clip: Clip, names: list[str], directory: Path) -> list[ClipResult]:
    ground_truth = [objects.max(0) for objects in clip.read_ground_truth()]
    flows = list(compute_backward_flows(read_images(clip.video)))
    true_error = compute_warping_error(ground_truth, flows)
    results = []
    for name in names:
        result_directory = directory / name / clip.name
        masks = [labels > 0 for labels in read_labels(result_directory)]
        pairs = list(zip(ground_truth, masks, strict=True))
        scores, ious = score_clip(pairs), [compute_iou(*pair) for pair in pairs]
        scores["flicker"] = compute_warping_error(masks, flows) - true_error
        scores["swing"] = compute_swing(ious)
        confidences = [] if name == "rembg" else read_confidences(result_directory)
        results.append(ClipResult(scores, ious, confidences))
    return results


def print_report(name: str, results: dict[str, ClipResult]) -> None:
    rows = [(clip_name, result.scores) for clip_name, result in results.items()]
    mean = average_scores([scores for _, scores in rows])
    print(f"\n{name}\n{format_score_table([*rows, ('mean', mean)])}")
    confidences = np.concatenate([result.confidences for result in results.values()])
    if len(confidences):
        ious = np.concatenate([result.ious for result in results.values()])
        print(
            f"rank correlation of confidence with J: {spearmanr(confidences, ious).statistic:.3f}"
        )
        for label, is_selected in (("below .5", ious < 0.5), ("above .9", ious > 0.9)):
            count = (confidences[is_selected] >= HIGH_CONFIDENCE).sum()
            print(f"J {label}: {count} of {is_selected.sum()} frames at confidence .8 or more")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_dataset_arguments(parser)
    parser.add_argument("candidates", nargs="+", help=f"rembg, or {CANDIDATE_HELP}")
    parser.add_argument("--peer", type=Path, default=DEFAULT_PEER_PYTHON)
    parser.add_argument("--score-only", action="store_true", help="use the masks in --output")
    arguments = parser.parse_args()

    clips, directory = select_clips(arguments), arguments.output / arguments.dataset
    for name in [] if arguments.score_only else arguments.candidates:
        generate_masks(name, clips, directory / name, arguments.peer)
    score = partial(score_candidates, names=arguments.candidates, directory=directory)
    by_clip = list(get_shared_loader().threads.map(score, clips))
    for name, results in zip(arguments.candidates, zip(*by_clip, strict=True), strict=True):
        print_report(name, {clip.name: each for clip, each in zip(clips, results, strict=True)})


if __name__ == "__main__":
    main()
