"""Draws each clip's masks on its frames, to look at: python -m benchmarks.contact_sheets --help"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np

from benchmarks.candidates import CANDIDATE_HELP, Candidate, read_labels
from primacut_core.schemas.manifest import MANIFEST_NAME
from primacut_models.ops.resize import resize_image, resize_labels
from primacut_worker.png import PALETTE
from tests.support.video_io import read_images

COLUMN_COUNT = 6
TILE_PIXEL_COUNT = 320 * 180


def draw_tile(image: np.ndarray, labels: np.ndarray, caption: str) -> np.ndarray:
    """Dim the background, and outline each object in its label's color."""
    scale = (TILE_PIXEL_COUNT / labels.size) ** 0.5
    shape = round(labels.shape[0] * scale), round(labels.shape[1] * scale)
    image, labels = resize_image(image, *shape), resize_labels(labels, *shape)
    tile = np.where(labels[..., None] > 0, image, image // 3 + np.array([60, 0, 60], np.uint8))
    for label in range(1, int(labels.max()) + 1):
        mask = (labels == label).view(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(tile, contours, -1, (255 * (PALETTE[label + 1] > 0)).tolist())
    return cv2.putText(tile, caption, (4, 14), cv2.FONT_HERSHEY_PLAIN, 1, (255, 255, 255))


def draw_contact_sheet(video: Path, directory: Path, row_count: int) -> np.ndarray:
    """Draw evenly spaced frames of a result, and the one with the smallest mask."""
    entries = json.loads((directory / MANIFEST_NAME).read_text())["frames"]
    labels = read_labels(directory)
    areas = np.array([entry["area"] for entry in entries])
    print(f"{video.name}: least area {areas.min() / (np.median(areas) + 1e-9):.2f} of the median")
    spaced = np.linspace(0, len(entries) - 1, row_count * COLUMN_COUNT - 1, dtype=int)
    positions = sorted([*spaced.tolist(), int(areas.argmin())])
    indices = {entries[position]["index"] for position in positions}
    frames = zip(range(max(indices) + 1), read_images(video), strict=False)
    images = {index: image for index, image in frames if index in indices}
    tiles = [
        draw_tile(
            images[entry["index"]], labels[position], "{index} {confidence:.2f}".format(**entry)
        )
        for position in positions
        for entry in [entries[position]]
    ]
    return np.vstack([np.hstack(list(row)) for row in np.split(np.array(tiles), row_count)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a directory of MP4 files")
    parser.add_argument("--candidate", default="standard", help=CANDIDATE_HELP)
    parser.add_argument("--options", type=json.loads, default={}, help='JSON, as {"end": 2}')
    parser.add_argument("--row-count", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("build/contact-sheets"))
    arguments = parser.parse_args()
    for video in sorted(arguments.clips.glob("*.mp4")):
        directory = arguments.output / video.stem
        Candidate.from_name(arguments.candidate).run(video, directory, **arguments.options)
        sheet = draw_contact_sheet(video, directory, arguments.row_count)
        cv2.imwrite(str(arguments.output / f"{video.stem}.jpg"), sheet[..., ::-1])


if __name__ == "__main__":
    main()
