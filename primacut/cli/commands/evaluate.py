"""`primacut evaluate`."""

import json
from pathlib import Path

from primacut.evaluation.metrics import average_scores, format_score_table, score_clip
from primacut.evaluation.pairing import find_clips, read_pairs


def run_command(*, truth: Path, masks: Path, as_json: bool) -> None:
    clip_scores = {
        name: score_clip(read_pairs(*directories))
        for name, directories in find_clips(truth, masks).items()
    }
    mean = average_scores(list(clip_scores.values()))
    if as_json:
        print(json.dumps({"mean": mean, "clips": clip_scores}, indent=2))
    else:
        print(format_score_table([*clip_scores.items(), ("mean", mean)]))
