"""The annotated images in a data directory. docs/model-card.md gives its layout."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

# Part of DAVIS train, but held out for choosing models and constants.
DEVELOPMENT_CLIPS = frozenset(
    {"bus", "dance-jump", "flamingo", "horsejump-low", "mallard-fly", "rollerblade"}
    | {"boxing-fisheye", "dogs-scale", "kid-football"}
)
MAX_IMAGE_SIDE = 1200


def add_alpha(image: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return RGBA, several times faster than `cv2.merge` does."""
    return cv2.insertChannel(alpha, cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), 3)


class AnnotatedImage(NamedTuple):
    image_path: Path
    mask_path: Path

    def read_image(self) -> np.ndarray:
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        image = cv2.imread(str(self.image_path), flags)
        if image is None:
            raise FileNotFoundError(f"cannot read {self.image_path}")
        return image

    def read_labels(self) -> np.ndarray:
        """Return the object index of each pixel of a DAVIS frame; 255 is void, so background."""
        labels = np.asarray(Image.open(self.mask_path))
        return labels * (labels < 255)

    def read_rgba(self) -> np.ndarray:
        """Return a photograph with its mask as alpha, (height, width, 4) uint8."""
        image = self.read_image()
        if (scale := MAX_IMAGE_SIDE / max(image.shape)) < 1:
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        mask = np.asarray(Image.open(self.mask_path).convert("L"))
        return add_alpha(image, cv2.resize(mask, image.shape[1::-1]))


@dataclass(frozen=True)
class Datasets:
    duts: list[AnnotatedImage]
    people: list[AnnotatedImage]
    mattes: list[AnnotatedImage]
    clips: list[list[AnnotatedImage]]


def find_datasets(data_directory: Path) -> Datasets:
    def find_pairs(images: str, masks: str, pattern: str = "*.jpg") -> list[AnnotatedImage]:
        paths = sorted((data_directory / images).glob(pattern))
        if not paths:
            raise FileNotFoundError(f"no {pattern} files in {data_directory / images}")
        return [AnnotatedImage(path, data_directory / masks / f"{path.stem}.png") for path in paths]

    clip_names = (data_directory / "DAVIS2017/ImageSets/2017/train.txt").read_text().split()
    return Datasets(
        duts=find_pairs("DUTS-TR/DUTS-TR-Image", "DUTS-TR/DUTS-TR-Mask"),
        people=find_pairs("people/Training_Images", "people/Ground_Truth"),
        # The even numbers are a report set.
        mattes=find_pairs(
            "alphamatting/input_training_lowres", "alphamatting/gt_training_lowres", "*[13579].png"
        ),
        clips=[
            find_pairs(f"DAVIS2017/JPEGImages/480p/{name}", f"DAVIS2017/Annotations/480p/{name}")
            for name in sorted(set(clip_names) - DEVELOPMENT_CLIPS)
        ],
    )
