"""The ProRes export's alpha error on alphamatting.com's even-numbered photographs."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation

from benchmarks.candidates import CANDIDATE_HELP, Candidate

BAND_ITERATION_COUNT = 10


def compute_alpha_error(candidate: Candidate, image_path: Path, truth_path: Path) -> float:
    """Return the mean absolute error near the pixels whose true alpha is between .02 and .98."""
    with TemporaryDirectory() as name:
        candidate.run(image_path, Path(name), formats="prores")
        with av.open(f"{name}/prores.mov") as container:
            alpha = next(container.decode(video=0)).to_ndarray(format="rgba")[..., 3] / 255
    truth = np.asarray(Image.open(truth_path).convert("L")) / 255
    band = binary_dilation((truth > 0.02) & (truth < 0.98), iterations=BAND_ITERATION_COUNT)
    return float(np.abs(alpha - truth)[band].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", nargs="+", help=CANDIDATE_HELP)
    parser.add_argument("--data", type=Path, required=True, help="the data directory")
    arguments = parser.parse_args()
    root = arguments.data / "alphamatting"
    paths = sorted((root / "input_training_lowres").glob("*[02468].png"))
    for name in arguments.candidates:
        candidate, truths = Candidate.from_name(name), root / "gt_training_lowres"
        errors = [compute_alpha_error(candidate, path, truths / path.name) for path in paths]
        print(f"{name}: {np.mean(errors):.3f} over {len(errors)} photographs")


if __name__ == "__main__":
    main()
