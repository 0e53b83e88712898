import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from primacut.cli import main
from primacut.evaluation.metrics import score_clip
from tests.support.clips import render_disc_frame
from tests.support.programs import run_consumer

VOS_BENCHMARK_PROGRAM = """
import json, sys
from vos_benchmark.benchmark import benchmark
_, j, f, _ = benchmark(sys.argv[1:2], sys.argv[2:], num_processes=1, verbose=False,
    skip_first_and_last=False)
print(json.dumps([j[0] / 100, f[0] / 100]))"""


def run_evaluate(capsys, truth_directory, mask_directory):
    """The mean scores, or stderr if the command fails."""
    status = main(
        ["evaluate", "--truth", str(truth_directory), "--masks", str(mask_directory), "--json"]
    )
    stdout, stderr = capsys.readouterr()
    return stderr if status else json.loads(stdout)["mean"]


def test_j_and_f_equal_vos_benchmark(tmp_path, capsys):
    truths = [render_disc_frame(index)[1] for index in range(8)]
    masks = [np.roll(truth, (3 * n, 9 * n), (0, 1)) for n, truth in enumerate(truths[::-1])]
    masks[1], masks[2], truths[3] = truths[1], truths[2] & False, truths[3] & False
    for name, arrays in ("truth", truths), ("masks", masks):
        (tmp_path / name / "clip").mkdir(parents=True)
        for index, array in enumerate(arrays):
            image = Image.fromarray(array.view(np.uint8))
            image.putpalette([0, 0, 0, 128, 0, 0])
            image.save(tmp_path / name / f"clip/{index:05d}.png")
    scores = run_evaluate(capsys, tmp_path / "truth", tmp_path / "masks")
    expected = run_consumer(VOS_BENCHMARK_PROGRAM, tmp_path / "truth", tmp_path / "masks")
    assert [scores["J"], scores["F"]] == pytest.approx(expected)


def test_precision_recall_and_f_beta():
    truth, mask = np.arange(10).reshape(2, 5) < 4, np.arange(10).reshape(2, 5) < 8
    scores = score_clip([(truth, mask)])
    assert (scores["mAP"], scores["mAR"]) == (0.5, 1)
    assert scores["Fbeta"] == pytest.approx(1.3 * 0.5 / (0.3 * 0.5 + 1))


def test_masks_are_paired_by_source_name_and_a_missing_one_is_an_error(run_segment, capsys):
    for name in ("frames", "truth"):
        Path(name).mkdir()
    for index in (1, 2):
        image, truth = render_disc_frame(10 * index)
        Image.fromarray(image).save(f"frames/f{index}.jpg")
        Image.fromarray(truth).save(f"truth/f{index}.png")
    run_segment("frames")
    assert run_evaluate(capsys, "truth", "out/frames/masks")["J"] > 0.8
    Image.fromarray(truth).save("truth/f3.png")
    assert "no mask for" in run_evaluate(capsys, "truth", "out/frames")
