"""Pairing each ground-truth mask with its predicted mask."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from primacut_core.errors import PrimacutError
from primacut_core.names import list_images
from primacut_core.schemas.manifest import (
    MANIFEST_NAME,
    MASKS_DIRECTORY,
    Manifest,
    format_mask_name,
)


def find_clips(truth_directory: Path, mask_directory: Path) -> dict[str, tuple[Path, Path]]:
    """Each clip's ground-truth and mask directories, by clip name.

    The arguments are one clip's directories, or hold a subdirectory for each clip.
    """
    if list_images(truth_directory):
        return {truth_directory.resolve().name: (truth_directory, mask_directory)}
    clips = sorted(
        path for path in truth_directory.iterdir() if path.is_dir() and list_images(path)
    )
    if not clips:
        raise PrimacutError("no_images", f"{truth_directory} contains no ground-truth masks")
    return {clip.name: (clip, mask_directory / clip.name) for clip in clips}


def read_pairs(
    truth_directory: Path, mask_directory: Path
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (ground truth, mask) as (height, width) bool arrays, paired by stem or by number."""
    paths_by_stem = _index_masks(mask_directory)
    paths_by_number = {_parse_frame_number(stem): path for stem, path in paths_by_stem.items()}
    paths_by_number.pop(None, None)
    for truth_path in list_images(truth_directory):
        stem = truth_path.stem
        mask_path = paths_by_stem.get(stem) or paths_by_number.get(_parse_frame_number(stem))
        if mask_path is None:
            raise PrimacutError("missing_mask", f"{mask_directory} has no mask for {truth_path}")
        ground_truth, mask = read_foreground(truth_path), read_foreground(mask_path)
        if ground_truth.shape != mask.shape:
            raise PrimacutError(
                "wrong_size",
                f"mask {mask_path} is {mask.shape[1]}x{mask.shape[0]}, but ground truth "
                f"{truth_path} is {ground_truth.shape[1]}x{ground_truth.shape[0]}",
            )
        yield ground_truth, mask


def read_foreground(path: Path) -> np.ndarray:
    """A (height, width) bool array: any label of a label map, or values above 127 of an image."""
    with Image.open(path) as image:
        if image.mode == "P":
            return np.asarray(image.convert("RGB")).any(2) & (np.asarray(image) > 0)
        if image.mode.startswith("I"):
            return np.asarray(image) > 0
        rgba = np.asarray(image.convert("RGBA"))
        is_lossy = image.format in ("JPEG", "WEBP")
    brightness = rgba[..., :3].max(2) * (rgba[..., 3] > 127)
    return brightness > (127 if is_lossy or brightness.max() > 127 else 0)


def _index_masks(directory: Path) -> dict[str, Path]:
    """Mask paths by frame name, in an output directory, its `masks`, or any image directory."""
    if not directory.is_dir():
        raise PrimacutError("missing_mask", f"{directory} is not a directory")
    resolved = directory.resolve()
    output_directory = resolved.parent if resolved.name == MASKS_DIRECTORY else directory
    if (output_directory / MANIFEST_NAME).exists():
        manifest = Manifest.model_validate_json((output_directory / MANIFEST_NAME).read_bytes())
        return {
            Path(entry.source_name or format_mask_name(entry.index)).stem: output_directory
            / format_mask_name(entry.index)
            for entry in manifest.frames
        }
    if (directory / MASKS_DIRECTORY).is_dir():
        directory /= MASKS_DIRECTORY
    return {path.stem: path for path in list_images(directory)}


def _parse_frame_number(stem: str) -> int | None:
    numbers = re.findall(r"\d+", stem)
    return int(numbers[-1]) if numbers else None
