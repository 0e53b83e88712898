"""The annotated clips in a data directory. docs/model-card.md gives its layout."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from primacut.evaluation.pairing import read_foreground
from primacut_core.names import list_images

DATASET_NAMES = (
    *("clips", "davis-train", "davis-val", "segtrack", "segtrack-single"),
    *("davis17-train", "davis17-val", "davis17-subset"),
)
# The ACO paper's single-object table leaves these out, and scores the rest on their first object.
MULTI_OBJECT_SEGTRACK_CLIPS = ("bmx", "drift", "hummingbird", "penguin")


@dataclass(frozen=True)
class Clip:
    name: str
    video: Path
    mask_paths: list[list[Path]]
    """For each object, its ground truth in each frame."""
    is_indexed: bool = False
    """Whether one file holds all objects, by index."""

    def read_ground_truth(self) -> Iterator[np.ndarray]:
        """Yield each frame's masks, as (objects, height, width) bool."""
        if self.is_indexed:
            labels = np.unique(np.asarray(Image.open(self.mask_paths[0][0])))
            labels = labels[(labels > 0) & (labels < 255)]
            for path in self.mask_paths[0]:
                yield np.asarray(Image.open(path)) == labels[:, None, None]
        else:
            for paths in zip(*self.mask_paths, strict=True):
                yield np.array([read_foreground(path) for path in paths])


def add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", choices=DATASET_NAMES)
    parser.add_argument("--data", type=Path, required=True, help="the data directory")
    parser.add_argument("--only", type=lambda text: text.split(","), help="clips, by name")
    parser.add_argument("--output", type=Path, default=Path("build/accuracy"), help="for masks")


def select_clips(arguments: argparse.Namespace) -> list[Clip]:
    clips = find_clips(arguments.dataset, arguments.data, arguments.output)
    return [clip for clip in clips if not arguments.only or clip.name in arguments.only]


def find_clips(dataset: str, data_directory: Path, scratch_directory: Path) -> list[Clip]:
    if dataset == "clips":
        videos = sorted(data_directory.glob("*.mp4"))
        return [Clip(video.stem, video, [list_images(video.with_suffix(""))]) for video in videos]
    if dataset == "segtrack":
        directories = sorted((data_directory / "SegTrackv2/GroundTruth").glob("*/"))
        return [_build_segtrack_clip(each, scratch_directory) for each in directories]
    if dataset == "segtrack-single":
        return [
            replace(clip, mask_paths=clip.mask_paths[:1])
            for clip in find_clips("segtrack", data_directory, scratch_directory)
            if clip.name not in MULTI_OBJECT_SEGTRACK_CLIPS
        ]
    if dataset == "davis17-subset":
        return find_clips("davis17-val", data_directory, scratch_directory)[::3]
    edition, _, split = dataset.partition("-")
    is_indexed = edition == "davis17"
    root = data_directory / ("DAVIS2017" if is_indexed else "DAVIS")
    lines = (root / f"ImageSets/{'2017' if is_indexed else '480p'}/{split}.txt").read_text().split()
    return [
        Clip(
            name,
            root / "JPEGImages/480p" / name,
            [list_images(root / "Annotations/480p" / name)],
            is_indexed,
        )
        for name in (lines if is_indexed else sorted({Path(line).parent.name for line in lines}))
    ]


def _build_segtrack_clip(truth_directory: Path, scratch_directory: Path) -> Clip:
    """Its directories hold stray files, so link the frames that have a mask into a clean one."""
    objects = [
        {path.stem: path for path in list_images(directory)}
        for directory in sorted(truth_directory.glob("*/")) or [truth_directory]
    ]
    images = list_images(truth_directory.parent.parent / "JPEGImages" / truth_directory.name)
    frames = {path.stem: path for path in images if all(path.stem in each for each in objects)}
    video = scratch_directory / "segtrack-frames" / truth_directory.name
    if not video.exists():
        video.mkdir(parents=True)
        for index, path in enumerate(frames.values()):
            (video / f"{index:05d}{path.suffix}").symlink_to(path.resolve())
    return Clip(truth_directory.name, video, [[each[stem] for stem in frames] for each in objects])
